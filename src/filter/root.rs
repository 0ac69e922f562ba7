//! A plugin's root context: picks the role, and for the edge takes the configuration, the ticks and the callouts.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};

use super::attempt::Attempt;
use super::edge::Edge;
use super::hold::Hold;
use super::redis::Redis;
use super::unchunk::Unchunk;
use super::{host, switchboard};
use crate::config::{Config, ConfigError, Secrets};
use crate::exchange::Gateway;

pub struct Root {
    id: u32,
    role: Role,
    /// Envoy has replaced it, and waits to be told that it may go.
    retiring: bool,
}

enum Role {
    /// Until it is configured.
    Unknown,
    Edge(Rc<Gateway>),
    Attempt,
    Hold,
    Unchunk,
    Redis,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, role: Role::Unknown, retiring: false }
    }

    fn edge(&self, json: &[u8]) -> Result<Role, ConfigError> {
        let config = Config::from_envoy(json)?;
        let secrets = Secrets::read(&config, |name| std::env::var(name).ok()).map_err(|error| ConfigError {
            problem: format!("{}; it must also be listed in vm_config.environment_variables", error.problem),
            ..error
        })?;
        let gateway = switchboard::with(|board| board.add_root(self.id, config, secrets));
        gateway.map(Role::Edge).ok_or_else(|| ConfigError::new("", "the VM has no source of random numbers"))
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, header_count: usize, size: usize, _: usize) {
        // A reset arrives with no headers at all.
        let response = (header_count > 0).then(|| {
            (host::headers(MapType::HttpCallResponseHeaders), host::bytes(BufferType::HttpCallResponseBody, 0, size))
        });
        switchboard::with(|board| board.callout_ended(self.id, token, response));
    }

    fn on_done(&mut self) -> bool {
        if let Role::Edge(_) = self.role {
            self.retiring = switchboard::with(|board| board.remove_root(self.id)) == Some(false);
            if !self.retiring {
                host::tick_in(0);
            }
        }
        !self.retiring
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let name = host::property(vec!["plugin_root_id"]).unwrap_or_default();
        let role = match name.as_slice() {
            b"attempt" => Ok(Role::Attempt),
            b"hold" => Ok(Role::Hold),
            b"redis" => Ok(Role::Redis),
            b"unchunk" => Ok(Role::Unchunk),
            _ => self.edge(&host::bytes(BufferType::PluginConfiguration, 0, size)),
        };
        role.map(|role| self.role = role).inspect_err(|error| log::error!("configuration refused: {error}")).is_ok()
    }

    fn on_tick(&mut self) {
        switchboard::with(|board| board.tick(self.id));
        if self.retiring && self.on_done() {
            host::done();
        }
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if let Role::Unchunk | Role::Redis = self.role {
            ContextType::StreamContext
        } else {
            ContextType::HttpContext
        })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(match &self.role {
            Role::Edge(gateway) => {
                switchboard::with(|board| board.serve_from(self.id, gateway));
                Box::new(Edge::new(id, self.id, Rc::clone(gateway)))
            }
            Role::Hold => Box::new(Hold::default()),
            // An attempt that finds no exchange answers with an error, which also suits a root that was refused.
            Role::Attempt | Role::Unchunk | Role::Redis | Role::Unknown => Box::new(Attempt::new(id)),
        })
    }

    fn create_stream_context(&self, _: u32) -> Option<Box<dyn StreamContext>> {
        Some(if let Role::Redis = self.role { Box::new(Redis::default()) } else { Box::new(Unchunk::default()) })
    }
}
