//! The Redis through which instances share their state.

use percent_encoding::percent_decode_str;

use super::error::{ConfigError, require};
use super::units::Millis;
use super::{Config, Endpoint, checks, document};

const DEFAULT_PORT: u16 = 6379;

#[derive(Debug)]
pub struct Fleet {
    /// Always present.
    pub redis_url_env: Option<String>,
    pub sync_interval: Millis,
    pub prefix: String,
    pub ca_file: Option<String>,
}

impl Fleet {
    /// For one call to Redis.
    pub const TIMEOUT: Millis = 2_000;
    /// The key in `rendered.settings` for the server that Envoy's cluster leads to.
    pub const RENDERED_SERVER: &str = "fleet: server";

    /// How long an instance goes without a sync before it counts as being on its own.
    pub fn patience(&self) -> Millis {
        Self::TIMEOUT + 4 * self.sync_interval
    }

    pub(super) fn resolve(written: &document::Fleet) -> Result<Self, ConfigError> {
        let sync_interval = written.sync_interval.map_or(250, |span| span.0);
        require((50..=10_000).contains(&sync_interval), "fleet.sync_interval", "must be from 50ms to 10s")?;
        let prefix = written.prefix.as_deref().unwrap_or("fusebox").trim().trim_end_matches(':');
        let plain = (1..=128).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_graphic());
        require(plain, "fleet.prefix", "write 1 to 128 ASCII characters with no space, such as fusebox-staging")?;
        Ok(Self {
            redis_url_env: checks::variable("fleet.redis_url_env", &Some(written.redis_url_env.clone()))?,
            sync_interval,
            prefix: prefix.to_owned(),
            ca_file: written.ca_file.clone(),
        })
    }
}

/// It holds a password, so it has no `Debug`.
pub struct RedisUrl {
    pub endpoint: Endpoint,
    /// The arguments of `AUTH`: none, a password, or a user and a password.
    pub credentials: Vec<Vec<u8>>,
    pub database: u32,
}

impl RedisUrl {
    /// The error never repeats the URL.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "the variable must hold a URL such as redis://HOST:6379 or rediss://USER:PASSWORD@HOST/0";
        let (scheme, rest) = url.trim().split_once("://").ok_or(FORM)?;
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => "http",
            "rediss" | "valkeys" => "https",
            _ => return Err(FORM),
        };
        // Generated passwords hold `/`, `#` and `@`, and are seldom escaped.
        let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
        let credentials = match login.split_once(':').unwrap_or(("", login)) {
            ("", "") => vec![],
            ("", password) => vec![password],
            (user, password) => vec![user, password],
        };
        if server.contains(['?', '#', ',']) {
            return Err("the URL names one server and takes no options; for TLS write rediss://");
        }
        let (authority, database) = server.split_once('/').unwrap_or((server, ""));
        let has_port = authority.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
        let port = if has_port { String::new() } else { format!(":{DEFAULT_PORT}") };
        Ok(Self {
            endpoint: Endpoint::parse(&format!("{scheme}://{authority}{port}")).map_err(|_| FORM)?,
            credentials: credentials.into_iter().map(|part| percent_decode_str(part).collect()).collect(),
            database: match database.trim_end_matches('/') {
                "" => 0,
                number => number.parse().map_err(|_| "the URL's path must be a database number, such as /0")?,
            },
        })
    }

    /// The part that Envoy's cluster is made from.
    pub fn server(&self) -> String {
        format!("{}://{}", if self.endpoint.tls { "rediss" } else { "redis" }, self.endpoint.authority)
    }

    /// Parses the URL, and holds it against the rest of the configuration.
    pub fn for_config(url: &str, config: &Config) -> Result<Self, ConfigError> {
        const FIELD: &str = "fleet.redis_url_env";
        let url = Self::parse(url).map_err(|problem| ConfigError::new(FIELD, problem))?;
        let has_ca = config.fleet.as_ref().is_some_and(|fleet| fleet.ca_file.is_some());
        require(url.endpoint.tls || !has_ca, "fleet.ca_file", "needs a URL that starts with rediss://")?;
        match config.rendered.as_ref().and_then(|rendered| rendered.settings.get(Fleet::RENDERED_SERVER)) {
            Some(server) if *server != url.server() => Err(ConfigError::new(
                FIELD,
                format!("Envoy's settings were made for another server, {server}; run `fusebox render` again"),
            )),
            _ => Ok(url),
        }
    }
}
