//! An `http` or `https` URL, split the way Envoy needs it.

use std::net::IpAddr;

/// No public name ends in one of these.
const PRIVATE_DOMAINS: [&str; 10] =
    [".local", ".internal", ".svc", ".consul", ".lan", ".home", ".corp", ".home.arpa", ".localdomain", ".test"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    /// A name or an address; an IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// As it goes in the `host` header.
    pub(crate) authority: String,
    pub path: String,
    pub query: Option<String>,
}

impl Endpoint {
    /// The error never repeats the URL, which may hold a secret.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write a whole URL, such as https://api.openai.com/v1";
        let uri: http::Uri = url.trim().parse().map_err(|_| FORM)?;
        let (tls, default_port) = match uri.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => return Err(FORM),
        };
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(FORM)?;
        if authority.as_str().contains('@') {
            return Err("a URL cannot hold a user or a password; keys go in environment variables");
        }
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            None if authority.as_str() == authority.host() => default_port,
            _ => return Err("the port must be from 1 to 65535"),
        };
        Ok(Self {
            tls,
            host: authority.host().trim_matches(['[', ']']).to_ascii_lowercase(),
            port,
            authority: authority.as_str().to_ascii_lowercase(),
            path: uri.path().to_owned(),
            query: uri.query().map(str::to_owned),
        })
    }

    /// Whether a request to it may cross the internet in clear.
    pub(crate) fn is_exposed(&self) -> bool {
        let host = self.host.trim_end_matches('.');
        let is_private = match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
            _ if self.is_loopback() => true,
            // 100.64.0.0/10 is the range of carriers' and overlay networks.
            Ok(IpAddr::V4(v4)) => v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..128, ..]),
            Ok(IpAddr::V6(v6)) => v6.is_unique_local() || v6.is_unicast_link_local(),
            // A resolver reads a lone number as an address.
            Err(_) if host.starts_with("0x") || host.parse::<u64>().is_ok() => false,
            Err(_) => !host.contains('.') || PRIVATE_DOMAINS.iter().any(|domain| host.ends_with(domain)),
        };
        !self.tls && !is_private
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host.trim_end_matches('.');
        match host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => host == "localhost" || host.ends_with(".localhost"),
        }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// The part that an Envoy cluster is made from.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.authority)
    }

    pub fn url(&self) -> String {
        self.origin() + &self.path_and_query()
    }

    pub(crate) fn path_and_query(&self) -> String {
        self.query.as_ref().map_or_else(|| self.path.clone(), |query| format!("{}?{query}", self.path))
    }
}
