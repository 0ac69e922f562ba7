//! A target under one configuration, and all that decides whether it can be called.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::circuit::Breaker;
use super::maintenance::Maintenance;
use super::places::Standing;
use super::scope::Scope;
use super::target::TargetState;
use super::types::{Access, Circuit, Force};
use crate::billing::{Account, AccountState, Denial, Estimate};
use crate::clock::Now;
use crate::config::{Millis, Target, WILDCARD};
use crate::provider::key_ring::{Key, KeyId, KeyRing};
use crate::provider::reason::{Reason, Unavailable};

/// A target as one configuration describes it, with the state that all configurations share. Where it passes the model
/// through and its `config` names one, it stands for that model too.
#[derive(Clone)]
pub struct TargetHandle {
    pub(crate) config: Arc<Target>,
    pub state: Rc<TargetState>,
    /// Its provider's, unless that has one key in a variable, or none.
    pub(crate) keys: Option<Rc<KeyRing>>,
    /// For checks and reports, which must not get or keep a place for a model.
    pinned: Option<Rc<Scope>>,
}

/// By name.
pub(crate) type Targets = BTreeMap<String, TargetHandle>;

impl TargetHandle {
    pub(crate) fn new(config: &Arc<Target>, state: &Rc<TargetState>) -> Self {
        Self { config: Arc::clone(config), state: Rc::clone(state), keys: None, pinned: None }
    }

    /// As a route lists it for one request.
    pub(crate) fn with_config(&self, config: &Arc<Target>) -> Self {
        Self { config: Arc::clone(config), ..self.clone() }
    }

    pub(crate) fn for_model(&self, model: &str) -> Self {
        self.with_config(&Arc::new(self.config.for_model(model)))
    }

    pub(super) fn pinned_to(&self, scope: &Rc<Scope>) -> Self {
        Self { pinned: Some(Rc::clone(scope)), ..self.clone() }
    }

    pub(super) fn unpinned(&self) -> Self {
        Self { pinned: None, ..self.clone() }
    }

    /// Each model that has a breaker of its own, by name.
    pub(crate) fn models(&self, now: Now) -> Vec<Self> {
        if !self.config.passes_model {
            return Vec::new();
        }
        self.state.models.refresh(now);
        self.state.models.placed().iter().map(|model| self.pinned_to(&model.scope)).collect()
    }

    /// Itself, and then those models.
    pub(crate) fn with_its_models(&self, now: Now) -> impl Iterator<Item = Self> + use<> {
        [self.clone()].into_iter().chain(self.models(now))
    }

    /// The models that share one breaker, while the table is full.
    pub(crate) fn other_models(&self, now: Now) -> Option<Self> {
        let is_full = self.config.passes_model && !self.state.models.has_room(Standing::Troubled, now.ms);
        is_full.then(|| self.pinned_to(&self.state.models.overflow))
    }

    /// The model that it stands for, where it passes that through.
    pub(crate) fn model(&self) -> Option<&str> {
        match &self.pinned {
            Some(scope) => scope.model(),
            None => Some(self.config.model.as_str()).filter(|model| self.config.passes_model && *model != WILDCARD),
        }
    }

    pub(super) fn model_scope(&self, now: Millis) -> Option<Rc<Scope>> {
        let model = self.model()?;
        Some(self.pinned.clone().unwrap_or_else(|| self.state.models.find(model, now)))
    }

    /// Its model's, or else the whole target's. It is only for reading.
    pub(crate) fn scope(&self, now: Millis) -> Rc<Scope> {
        self.model_scope(now).unwrap_or_else(|| Rc::clone(&self.state.whole))
    }

    /// The same for writing, which gives its model a place.
    pub(crate) fn scope_for(&self, standing: Standing, now: Now) -> Rc<Scope> {
        match self.model().filter(|_| self.pinned.is_none()) {
            Some(model) => self.state.models.keep(model, standing, now),
            None => self.scope(now.ms),
        }
    }

    /// Gives its model a place if it has none. Other instances' checks must not keep a made-up name alive here.
    pub(crate) fn place_for_fleet(&self, standing: Standing, now: Now) {
        if self.model().is_some_and(|model| self.state.models.get(model).is_none()) {
            self.scope_for(standing, now);
        }
    }

    /// All whose breakers must admit a call.
    pub(super) fn scopes(&self, now: Millis) -> impl Iterator<Item = Rc<Scope>> + use<> {
        [Rc::clone(&self.state.whole)].into_iter().chain(self.model_scope(now))
    }

    /// That of `scope`.
    pub(crate) fn breaker(&self, now: Millis) -> Breaker {
        self.scope(now).breaker()
    }

    /// The worst among its breakers.
    pub(crate) fn circuit(&self, now: Millis) -> Circuit {
        self.scopes(now).map(|scope| scope.breaker().circuit(now)).max().unwrap_or(Circuit::Closed)
    }

    /// False if the table has no place for its model, or the write was lost.
    pub fn force(&self, force: Option<Force>, now: Now) -> bool {
        let scope = self.scope_for(Standing::Known, now);
        if scope.model() != self.model() {
            return false;
        }
        scope.force(force, now);
        if force == Some(Force::Closed) {
            scope.stalls.forget(now);
        }
        scope.breaker().forced() == force
    }

    /// True if this began a cooldown, rather than lengthening one.
    pub fn start_cooldown(&self, reason: Reason, length: Millis, now: Now) -> bool {
        self.scope_for(Standing::Troubled, now).start_cooldown(reason, length, now)
    }

    pub(crate) fn maintenance(&self, now: Now) -> Option<Maintenance> {
        self.state.maintenance.covering(&self.config.provider.name, &self.config.name, self.model(), now)
    }

    pub(super) fn out_for_maintenance(&self, now: Now) -> Option<Unavailable> {
        let until = self.maintenance(now)?.until.map(|until| now.ms + until.saturating_sub(now.unix_ms));
        Some(Unavailable { reason: Reason::Maintenance, cause: None, until })
    }

    /// Whether its breakers, its keys and its own limits would admit a call.
    pub(crate) fn is_usable(&self, now: Now) -> bool {
        self.unavailable(now).is_none() && self.limit_reached(now).is_none()
    }

    /// Why maintenance, a breaker or its keys keep calls from it.
    pub(crate) fn unavailable(&self, now: Now) -> Option<Unavailable> {
        let barred = |scope: Rc<Scope>| match scope.breaker().access(now.ms) {
            Access::Unavailable(unavailable) => Some(unavailable),
            Access::Free | Access::Probe => None,
        };
        let by_breaker = || self.scopes(now.ms).find_map(barred);
        self.out_for_maintenance(now).or_else(by_breaker).or_else(|| self.choose_key(0, &[], now.ms).err())
    }

    /// `None` where it has no ring.
    pub(crate) fn choose_key(&self, draw: u64, tried: &[KeyId], now: Millis) -> Result<Option<Key>, Unavailable> {
        self.keys.as_ref().map(|ring| ring.choose(self.scope(now).tag, draw, tried, now)).transpose()
    }

    pub(crate) fn note_answer_with(&self, key: Option<&Key>, now: Millis) {
        if let Some((ring, key)) = self.keys.as_ref().zip(key) {
            ring.note_answer(key, self.scope(now).tag, now);
        }
    }

    /// What its own limits have counted, if it has any.
    pub(crate) fn account(&self) -> Option<Account> {
        Some(AccountState::read_listed(self.state.shared(), &self.config.limits.as_ref()?.name))
    }

    /// The limit that would refuse even the smallest request.
    pub(crate) fn limit_reached(&self, now: Now) -> Option<Denial> {
        self.account()?.admit(self.config.limits.as_ref()?, Estimate::default(), now).err()
    }
}
