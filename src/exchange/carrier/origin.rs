//! Whether a reply is a provider's or this Envoy's own. Its text cannot tell, since many providers run Envoy too.

use crate::syntax::http::{Headers, header};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Provider,
    Envoy,
}

impl Origin {
    /// For a reply that came through the router. `details` gives its response code details, which costs a call to
    /// Envoy.
    pub(crate) fn of_routed(status: u16, details: impl FnOnce() -> Vec<u8>) -> Self {
        const FAILURES: [&[u8]; 4] =
            [b"upstream_reset_", b"no_healthy_upstream", b"upstream_per_try_timeout", b"response_timeout"];
        let is_failure = |details: &[u8]| FAILURES.iter().any(|failure| details.starts_with(failure));
        if status >= 500 && is_failure(&details()) { Self::Envoy } else { Self::Provider }
    }

    /// A callout has no details, but Envoy adds this header to each reply that it has received.
    pub(crate) fn of_callout(headers: &Headers) -> Self {
        if header(headers, "x-envoy-upstream-service-time").is_some() { Self::Provider } else { Self::Envoy }
    }
}
