//! A target under one configuration, and all that decides whether it can be called.

use std::rc::Rc;
use std::sync::Arc;

use super::accounts::AccountState;
use super::target::TargetState;
use crate::config::Target;
use crate::policy::Now;
use crate::policy::account::{Account, Denial, Estimate};

/// A target as one configuration describes it, with the state that all configurations share.
#[derive(Clone)]
pub struct TargetHandle {
    pub config: Arc<Target>,
    pub state: Rc<TargetState>,
}

impl TargetHandle {
    /// Whether its breaker and its own limits would admit a call.
    pub(crate) fn is_usable(&self, now: Now) -> bool {
        self.state.is_usable(now) && self.limit_reached(now).is_none()
    }

    /// What its own limits have counted, if it has any.
    pub(crate) fn account(&self) -> Option<Account> {
        Some(AccountState::read_listed(self.state.shared(), &self.config.limits.as_ref()?.name))
    }

    /// The limit that would refuse even the smallest request.
    pub(crate) fn limit_reached(&self, now: Now) -> Option<Denial> {
        let worker = self.state.shared().worker;
        self.account()?.admit(self.config.limits.as_ref()?, Estimate::default(), (worker, 0), now).err()
    }
}
