//! A target under one configuration, and all that decides whether it can be called.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::circuit::Breaker;
use super::target::TargetState;
use super::types::Access;
use crate::billing::{Account, AccountState, Denial, Estimate};
use crate::clock::Now;
use crate::config::{Millis, Target};
use crate::provider::key_ring::{Key, KeyId, KeyRing};
use crate::provider::reason::Unavailable;

/// A target as one configuration describes it, with the state that all configurations share.
#[derive(Clone)]
pub struct TargetHandle {
    pub(crate) config: Arc<Target>,
    pub state: Rc<TargetState>,
    /// Its provider's, unless that has one key in a variable, or none.
    pub(crate) keys: Option<Rc<KeyRing>>,
}

/// By name.
pub(crate) type Targets = BTreeMap<String, TargetHandle>;

impl TargetHandle {
    /// Whether its breaker, its keys and its own limits would admit a call.
    pub(crate) fn is_usable(&self, now: Now) -> bool {
        self.unavailable(now.ms).is_none() && self.limit_reached(now).is_none()
    }

    /// Why its breaker or its keys keep calls from it.
    pub(crate) fn unavailable(&self, now: Millis) -> Option<Unavailable> {
        self.unavailable_with(&self.state.breaker(), now)
    }

    /// The same, where its breaker has been read already.
    pub(crate) fn unavailable_with(&self, breaker: &Breaker, now: Millis) -> Option<Unavailable> {
        match breaker.access(now) {
            Access::Unavailable(unavailable) => Some(unavailable),
            Access::Free | Access::Probe => self.choose_key(0, &[], now).err(),
        }
    }

    /// `None` where it has no ring.
    pub(crate) fn choose_key(&self, draw: u64, tried: &[KeyId], now: Millis) -> Result<Option<Key>, Unavailable> {
        self.keys.as_ref().map(|ring| ring.choose(self.state.tag, draw, tried, now)).transpose()
    }

    pub(crate) fn note_answer_with(&self, key: Option<&Key>, now: Millis) {
        if let Some((ring, key)) = self.keys.as_ref().zip(key) {
            ring.note_answer(key, now);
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
