//! One Wasm VM. The roles that Envoy runs in it share this.

use std::cell::RefCell;
use std::rc::Rc;

use super::host::Host;
use super::registry::Registry;
use crate::exchange::Exchange;
use crate::state::Worker;

pub struct Vm {
    pub(super) host: Rc<dyn Host>,
    /// Made on first use, since a VM with only helper roles needs none.
    registry: RefCell<Option<Registry>>,
}

impl Vm {
    pub fn new(host: Rc<dyn Host>) -> Rc<Self> {
        Rc::new(Self { host, registry: RefCell::default() })
    }

    /// `None` only if the VM cannot be seeded, or was re-entered.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Registry) -> T) -> Option<T> {
        let mut registry = self.registry.try_borrow_mut().ok()?;
        if registry.is_none() {
            *registry = Some(Registry::new(&self.host, self.host.random()?));
        }
        registry.as_mut().map(work)
    }

    /// The reply to a callout that a stream or a connection made, which can only be a lane's.
    pub fn lane_callout_ended(&self, token: u32) {
        self.with(|registry| registry.lane_callout_ended(token));
    }

    /// Shows a test the worker's state and the exchanges that are not over.
    pub fn inspect<T>(&self, look: impl FnOnce(&Worker, Vec<&Exchange>) -> T) -> Option<T> {
        self.with(|registry| look(&registry.worker, registry.exchanges().collect()))
    }
}
