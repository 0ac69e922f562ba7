//! The proxy-login role, a network filter before the `tcp_proxy` that sends CONNECT.
//!
//! Envoy can put a variable in a header, but cannot encode it. This role does, so the login stays out of the configuration.

use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::host::Host;
use super::role::{NetworkRole, Proceed};

pub(crate) struct ProxyLogin(pub Rc<dyn Host>);

impl NetworkRole for ProxyLogin {
    fn on_open(&mut self) {
        let variable = self.0.property(vec!["metadata", "filter_metadata", "fusebox_tunnel", "login_env"]);
        if let Some(login) = variable.and_then(|name| self.0.variable(str::from_utf8(&name).ok()?)) {
            self.0
                .set_filter_state("fusebox_proxy_login", format!("Basic {}", STANDARD.encode(login.trim())).as_bytes());
        }
    }

    fn on_downstream_data(&mut self, _: usize) -> Proceed {
        Proceed::Continue
    }
}
