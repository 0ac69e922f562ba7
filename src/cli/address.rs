//! Addresses to listen on.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Result, anyhow};

/// Reads `HOST:PORT`. A port alone means loopback, and a name gives its IPv4 address if it has one.
pub fn parse(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok_or_else(|| "write HOST:PORT, such as 127.0.0.1:10000 or [::1]:10000".to_owned())
}

/// `setting` names what the user would change.
pub fn bind(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!("{address} is in use; stop what listens there, or change {setting}"),
        _ => anyhow!("cannot listen on {address}: {error}; change {setting}"),
    })
}

/// Where a client on this machine reaches a listener.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        specific => specific,
    }
}

/// A free port on loopback.
pub fn any_port() -> Result<TcpListener> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)
}
