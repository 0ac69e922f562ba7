//! One Wasm VM. The roles that Envoy runs in it share this.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::host::Host;
use super::registry::Registry;
use crate::exchange::Exchange;
use crate::gateway::Worker;

pub struct Vm {
    pub(super) host: Rc<dyn Host>,
    /// Made on first use, since a VM with only helper roles needs none.
    registry: RefCell<Option<Registry>>,
    namespace: Option<String>,
    /// A gateway with a namespace has a part of the VM to itself, with its own exchanges and state.
    parts: RefCell<BTreeMap<String, Rc<Self>>>,
}

impl Vm {
    pub fn new(host: Rc<dyn Host>) -> Rc<Self> {
        Self::named(host, None)
    }

    fn named(host: Rc<dyn Host>, namespace: Option<String>) -> Rc<Self> {
        Rc::new(Self { host, namespace, registry: RefCell::default(), parts: RefCell::default() })
    }

    pub(super) fn part_for(self: &Rc<Self>, namespace: Option<&String>) -> Rc<Self> {
        let (Some(name), Ok(mut parts)) = (namespace, self.parts.try_borrow_mut()) else { return Rc::clone(self) };
        Rc::clone(parts.entry(name.clone()).or_insert_with(|| Self::named(Rc::clone(&self.host), Some(name.clone()))))
    }

    /// The part that has this exchange. The internal listeners serve every namespace.
    pub(super) fn part_with(self: &Rc<Self>, exchange: Option<u64>) -> Rc<Self> {
        let has_it =
            |part: &&Rc<Self>| part.with(|registry| registry.exchange(exchange?).map(drop)).flatten().is_some();
        let part = self.parts.try_borrow().ok().and_then(|parts| parts.values().find(has_it).cloned());
        part.unwrap_or_else(|| Rc::clone(self))
    }

    /// `None` only if the VM cannot be seeded, or was re-entered.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Registry) -> T) -> Option<T> {
        let mut registry = self.registry.try_borrow_mut().ok()?;
        if registry.is_none() {
            *registry = Some(Registry::new(&self.host, self.namespace.as_deref(), self.host.random()?));
        }
        registry.as_mut().map(work)
    }

    /// The reply to a callout that a stream or a connection made, which can only be a lane's.
    pub fn lane_callout_ended(&self, token: u32) {
        self.with(|registry| registry.lane_callout_ended(token));
        if let Ok(parts) = self.parts.try_borrow() {
            parts.values().for_each(|part| part.lane_callout_ended(token));
        }
    }

    /// Shows a test the worker's state and the exchanges that are not over.
    pub fn inspect<T>(&self, look: impl FnOnce(&Worker, Vec<&Exchange>) -> T) -> Option<T> {
        self.with(|registry| look(&registry.worker, registry.exchanges().collect()))
    }
}
