//! The URL of the fleet's Redis.

use percent_encoding::percent_decode_str;

use crate::config::error::{ConfigError, require};
use crate::config::rendered::RENDER_AGAIN;
use crate::config::resolved::Config;
use crate::config::values::endpoint::Endpoint;

const DEFAULT_PORT: u16 = 6379;

/// It holds a password, so it has no `Debug`.
pub struct RedisUrl {
    pub endpoint: Endpoint,
    /// The arguments of `AUTH`: none, a password, or a user and a password.
    pub(crate) credentials: Vec<Vec<u8>>,
    pub(crate) database: u32,
}

impl RedisUrl {
    /// The error never repeats the URL.
    pub(crate) fn parse(url: &str) -> Result<Self, &'static str> {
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
        let rendered = config.rendered.as_ref().and_then(|rendered| rendered.redis.as_ref());
        if let Some(other) = rendered.filter(|rendered| rendered.server != url.server()) {
            let problem = format!("Envoy's settings were made for another server, {}; {RENDER_AGAIN}", other.server);
            return Err(ConfigError::new(FIELD, problem));
        }
        Ok(url)
    }
}
