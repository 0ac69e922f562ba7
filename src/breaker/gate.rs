//! The way past a breaker or a rest, for requests that have nowhere else to go.
//!
//! Without a gateway they would find the target again the moment that it is back. So they go on probing it, at a rate
//! that does not grow with their number. A whole reply may take minutes to prove a recovery, so the gate opens to all
//! once a probe has outlasted the usual failure.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::calls::OUTPUT_COUNTS_FOR;
use super::circuit::Breaker;
use super::permit::{Leave, Permit};
use super::scope::Scope;
use super::target_handle::TargetHandle;
use super::types::{Access, Circuit, Force};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::key_ring::{Key, KeyId};

pub(crate) const PROBE_EVERY: Millis = 200;
/// During a rest, which the provider has asked for or a person has to end.
const PROBE_REST_EVERY: Millis = 1_000;
/// The official SDKs sleep at most this long between their three tries.
const SDK_BACK_OFF: Millis = 1_500;
/// A request waits its turn in a rest that ends this soon. In a longer one, its client is told when to come back.
const SHORT_REST: Millis = 5_000;
const LONGEST_WAIT: Millis = 10_000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Gate {
    /// When a call last failed, and how long it had taken.
    failed_at: Millis,
    failure_took: Millis,
    /// The first probe since then.
    first_probe_at: Option<Millis>,
    last_call_at: Millis,
}

impl Gate {
    /// How long a probe must last for its target to be taken as back.
    fn grace(self) -> Millis {
        self.failure_took.saturating_mul(2).clamp(250, 1_000)
    }

    /// Long enough to get through if the target is back for an SDK's last try.
    fn longest_wait(self, probe_every: Millis) -> Millis {
        (SDK_BACK_OFF + 3 * self.failure_took + probe_every + 2 * PROBE_EVERY + self.grace()).min(LONGEST_WAIT)
    }

    fn is_open(self, now: Millis) -> bool {
        self.first_probe_at.is_some_and(|at| now >= at + self.grace())
    }

    fn take_probe(&mut self, every: Millis, now: Millis) -> bool {
        let is_due = now >= self.last_call_at + every;
        if is_due {
            self.last_call_at = now;
            self.first_probe_at.get_or_insert(now);
        }
        is_due
    }
}

pub(crate) enum LastResort {
    Granted(Permit, Option<Key>),
    /// The request should ask again, for so long in all.
    Wait(Millis),
    /// The gate is open, but no slot is free.
    Full,
    Refused,
}

impl TargetHandle {
    /// For a target that `admit` has found unavailable. `tried` are the keys that have failed this request.
    pub(crate) fn admit_as_last_resort(&self, draw: u64, tried: &[KeyId], now: Now) -> LastResort {
        let breakers: Vec<_> = self.scopes(now.ms).map(|scope| scope.breaker()).collect();
        let is_taken_out = breakers.iter().any(|breaker| breaker.forced() == Some(Force::Open));
        if is_taken_out || self.out_for_maintenance(now).is_some() {
            return LastResort::Refused;
        }
        let ready_key = self.choose_key(draw, tried, now.ms);
        let is_resting = ready_key.is_err() || breakers.iter().any(|it| it.active_cooldown(now.ms).is_some());
        let resting_key = || self.keys.as_ref()?.choose_resting(self.scope(now.ms).tag, tried, now.ms).map(Some);
        let Some(key) = ready_key.ok().or_else(resting_key) else { return LastResort::Refused };
        let scope = self.gated_scope(now.ms);
        let gate = scope.gate.read();
        let every = if is_resting { PROBE_REST_EVERY } else { PROBE_EVERY };
        let is_answering = !is_resting && scope.gave_output_since(now.ms.saturating_sub(OUTPUT_COUNTS_FOR));
        let take_probe = || scope.gate.update(|gate| gate.take_probe(every, now.ms)) != Some(false);
        if self.state.slots.free(now) == Some(0) {
            return LastResort::Full;
        }
        // Calls are probes while it answers too, so that the gate is open by the time that its output is old.
        if !(gate.is_open(now.ms) || take_probe() || is_answering) {
            let ends_soon = |until: Millis| until <= now.ms + SHORT_REST;
            let is_long_rest = is_resting && !self.rest_ends_at(&breakers, now.ms).is_some_and(ends_soon);
            return if is_long_rest { LastResort::Refused } else { LastResort::Wait(gate.longest_wait(every)) };
        }
        if !self.state.slots.take(|| 0, false, now) {
            return LastResort::Full;
        }
        let circuit = breakers.iter().map(|breaker| breaker.circuit(now.ms)).max().unwrap_or(Circuit::Open);
        LastResort::Granted(self.permit(self.model_scope(now.ms), (Leave::OfGate, circuit), false, now), key)
    }

    /// A call that began then has failed. Call it after the breakers have heard of that.
    pub(crate) fn shut_gate(&self, began: Millis, now: Now) {
        let is_barred = |scope: Rc<Scope>| scope.breaker().access(now.ms) != Access::Free;
        if self.scopes(now.ms).any(is_barred) || self.choose_key(0, &[], now.ms).is_err() {
            self.gated_scope(now.ms).gate.update(|gate| {
                let last_call_at = gate.last_call_at.max(began);
                let failure_took = now.ms.saturating_sub(began);
                *gate = Gate { failed_at: now.ms, failure_took, first_probe_at: None, last_call_at };
            });
        }
    }

    /// A call that began then, and that no breaker had admitted, has been answered.
    pub(super) fn note_recovery(&self, began: Millis, now: Now) {
        if self.gated_scope(now.ms).gate.read().failed_at <= began {
            self.scopes(now.ms).for_each(|scope| scope.end_wait(now));
        }
    }

    fn rest_ends_at(&self, breakers: &[Breaker], now: Millis) -> Option<Millis> {
        let of_keys = self.choose_key(0, &[], now).err().and_then(|unavailable| unavailable.until);
        breakers.iter().filter_map(|it| it.active_cooldown(now)).map(|cooldown| cooldown.until).chain(of_keys).max()
    }

    /// What keeps calls from all models has one gate for them all.
    fn gated_scope(&self, now: Millis) -> Rc<Scope> {
        let whole = &self.state.whole;
        let lacks_key = || self.keys.as_ref().is_some_and(|ring| ring.is_spent(whole.tag, now));
        let is_own = |scope: &Rc<Scope>| {
            !Rc::ptr_eq(scope, &self.state.models.blank) && whole.breaker().access(now) == Access::Free && !lacks_key()
        };
        self.model_scope(now).filter(is_own).unwrap_or_else(|| Rc::clone(whole))
    }
}
