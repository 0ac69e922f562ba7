//! One configured filter, which is a root context to Envoy. Its `root_id` picks the role.

use std::rc::Rc;

use super::aws_events::AwsEventsRole;
use super::edge::Edge;
use super::hold::Hold;
use super::host::{Buffer, HeaderMap};
use super::lane::Lane;
use super::pipe::Pipe;
use super::proxy_login::ProxyLogin;
use super::redis::Redis;
use super::role::{HttpRole, NetworkRole};
use super::vm::Vm;
use crate::config::{Config, ConfigError, Secrets};
use crate::gateway::{Gateway, is_second_gateway};
use crate::syntax::message::{Reply, status_of};

pub struct Plugin {
    vm: Rc<Vm>,
    id: u32,
    role: FilterRole,
    /// Envoy has replaced the plugin, and waits to be told that it may go.
    retiring: bool,
}

enum FilterRole {
    Edge(Rc<Gateway>),
    /// Also the role of a plugin whose configuration was refused, since a lane that finds no exchange answers with an error.
    Lane,
    Pipe,
    /// With the most that it holds.
    Hold(usize),
    AwsEvents,
    Redis,
    ProxyLogin,
}

impl Plugin {
    pub fn new(vm: Rc<Vm>, id: u32) -> Self {
        Self { vm, id, role: FilterRole::Lane, retiring: false }
    }

    /// False if the configuration is refused.
    pub fn configure(&mut self, size: usize) -> bool {
        let name = self.vm.host.property(vec!["plugin_root_id"]).unwrap_or_default();
        let role = match name.as_slice() {
            b"lane" => Ok(FilterRole::Lane),
            b"pipe" => Ok(FilterRole::Pipe),
            b"hold" => Ok(FilterRole::Hold(Hold::limit_in(&self.vm.host.bytes(Buffer::Configuration, 0, size)))),
            b"aws-events" => Ok(FilterRole::AwsEvents),
            b"redis" => Ok(FilterRole::Redis),
            b"proxy-login" => Ok(FilterRole::ProxyLogin),
            _ => self.configure_edge(&self.vm.host.bytes(Buffer::Configuration, 0, size)),
        };
        role.map(|role| self.role = role).inspect_err(|error| log::error!("configuration refused: {error}")).is_ok()
    }

    fn configure_edge(&mut self, json: &[u8]) -> Result<FilterRole, ConfigError> {
        let config = Config::from_envoy(json)?;
        config.check_unrendered()?;
        config.check_spend_is_kept()?;
        let secrets = Secrets::read(&config, |name| self.vm.host.variable(name)).map_err(|error| ConfigError {
            problem: format!("{}; it must also be listed in vm_config.environment_variables", error.problem),
            ..error
        })?;
        self.vm = self.vm.part_for(config.namespace.as_ref());
        let gateway = self.vm.with(|registry| {
            let gateway = registry.add_root(self.id, config, secrets);
            let cx = registry.context();
            if gateway.topology().shares_listener && is_second_gateway(json, &gateway.config.mount, cx.worker, cx.now) {
                log::warn!(
                    "this Envoy seems to have two gateways, which now share the breakers, budgets and stats of all that \
                     they name alike; unless one replaces the other, give each its own \"namespace\""
                );
            }
            gateway
        });
        gateway.map(FilterRole::Edge).ok_or_else(|| ConfigError::new("", "the VM has no source of random numbers"))
    }

    #[cfg(target_os = "wasi")]
    pub(crate) fn is_network_filter(&self) -> bool {
        matches!(self.role, FilterRole::Pipe | FilterRole::Redis | FilterRole::ProxyLogin)
    }

    pub fn new_stream(&self, id: u32) -> Box<dyn HttpRole> {
        let vm = Rc::clone(&self.vm);
        match &self.role {
            FilterRole::Edge(gateway) => {
                vm.with(|registry| registry.serve_from(self.id, gateway));
                Box::new(Edge::new(vm, id, self.id, Rc::clone(gateway)))
            }
            FilterRole::Hold(limit) => Box::new(Hold::new(Rc::clone(&vm.host), *limit)),
            FilterRole::AwsEvents => Box::new(AwsEventsRole::new(Rc::clone(&vm.host))),
            FilterRole::Lane | FilterRole::Pipe | FilterRole::Redis | FilterRole::ProxyLogin => {
                Box::new(Lane::new(vm, id))
            }
        }
    }

    pub fn new_connection(&self, id: u32) -> Box<dyn NetworkRole> {
        let host = Rc::clone(&self.vm.host);
        match self.role {
            FilterRole::Redis => Box::new(Redis::new(host)),
            FilterRole::ProxyLogin => Box::new(ProxyLogin(host)),
            _ => Box::new(Pipe::new(Rc::clone(&self.vm), id)),
        }
    }

    pub fn tick(&mut self) {
        self.vm.with(|registry| registry.tick(self.id));
        if self.retiring && self.retire() {
            self.vm.host.done();
        }
    }

    pub fn callout_ended(&mut self, token: u32, header_count: usize, size: usize) {
        let host = &self.vm.host;
        // A reset arrives with no headers at all.
        let reply = (header_count > 0).then(|| {
            let headers = host.headers(HeaderMap::CalloutResponse);
            Reply { status: status_of(&headers), headers, body: host.bytes(Buffer::CalloutResponse, 0, size) }
        });
        self.vm.with(|registry| registry.callout_ended(self.id, token, reply));
    }

    /// Envoy is done with the plugin. False if it has to stay for now, in which case it will call `Host::done`.
    pub fn retire(&mut self) -> bool {
        if let FilterRole::Edge(_) = self.role {
            self.retiring = self.vm.with(|registry| registry.remove_root(self.id)) == Some(false);
            if !self.retiring {
                self.vm.host.tick_in(0);
            }
        }
        !self.retiring
    }
}
