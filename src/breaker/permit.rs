//! The admission of a call, and the permit that it holds.

use std::cell::LazyCell;
use std::rc::Rc;

use super::places::Standing;
use super::scope::{Denied, Pass, Scope};
use super::target_handle::TargetHandle;
use super::types::{CallResult, Circuit};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::reason::{Reason, Unavailable};

pub enum Admission {
    Granted(Permit),
    Unavailable(Unavailable),
    Full,
    /// It has only just recovered, and this request should prefer another.
    Ramping,
}

/// A slot, and perhaps a probe. `release` consumes it, so a slot is given back at most once.
#[must_use]
pub struct Permit {
    target: TargetHandle,
    /// The scope of its model, where the target passes that through.
    model: Option<Rc<Scope>>,
    /// `None` once it has reported to the breakers.
    leave: Option<Leave>,
    began: Millis,
    publish_at_once: bool,
    /// The worst state among the breakers when it was granted.
    pub(crate) circuit: Circuit,
}

#[derive(Clone, Copy)]
pub(super) enum Leave {
    OfBreakers {
        whole: Pass,
        model: Option<Pass>,
    },
    /// The breakers would not admit it, but its request had nowhere else to go.
    OfGate,
}

impl TargetHandle {
    /// `ramp_draw` is from 0 to 1, and `None` for a request that cannot yield. `waiting_ahead` counts the requests
    /// with a better claim to a slot. `publish_now` makes the slot visible to other workers at once.
    pub fn admit(
        &self,
        ramp_draw: Option<f64>,
        is_last_resort: impl FnOnce() -> bool,
        waiting_ahead: impl FnOnce() -> u64,
        publish_now: bool,
        now: Now,
    ) -> Admission {
        if let Some(unavailable) = self.out_for_maintenance(now) {
            return Admission::Unavailable(unavailable);
        }
        let is_last_resort = LazyCell::new(is_last_resort);
        let admit = |scope: &Scope| scope.admit(ramp_draw, &|| *is_last_resort, now);
        let model_scope = self.model_scope(now.ms);
        let passes = admit(&self.state.whole).and_then(|whole| {
            let model = model_scope.as_deref().map(admit).transpose();
            Ok((whole, model.inspect_err(|_| self.state.whole.give_back(whole, now))?))
        });
        let (whole, model) = match passes {
            Ok(passes) => passes,
            Err(Denied::Unavailable(unavailable)) => return Admission::Unavailable(unavailable),
            Err(Denied::Ramping) => return Admission::Ramping,
        };
        if !self.state.slots.take(waiting_ahead, publish_now, now) {
            self.state.whole.give_back(whole, now);
            if let Some((scope, pass)) = model_scope.zip(model) {
                scope.give_back(pass, now);
            }
            return Admission::Full;
        }
        let circuit = model.map_or(whole.circuit, |model| model.circuit.max(whole.circuit));
        Admission::Granted(self.permit(model_scope, (Leave::OfBreakers { whole, model }, circuit), publish_now, now))
    }

    /// The slot has been taken.
    pub(super) fn permit(
        &self,
        model: Option<Rc<Scope>>,
        (leave, circuit): (Leave, Circuit),
        publish_now: bool,
        now: Now,
    ) -> Permit {
        let publish_at_once = publish_now || self.state.slots.cap().is_some();
        Permit { target: self.clone(), model, leave: Some(leave), began: now.ms, publish_at_once, circuit }
    }
}

impl Permit {
    /// Comes after `report`, so that nobody takes the slot of a target that has just tripped.
    pub fn release(self, now: Now) {
        self.target.state.slots.release(self.publish_at_once, now);
    }

    pub fn end(mut self, result: CallResult, rng: &mut fastrand::Rng, now: Now) {
        self.report(result, rng, now);
        self.release(now);
    }

    pub(crate) fn note_first_output(&mut self, now: Now) {
        self.place_model(Standing::Known, now);
        self.note_output(now);
    }

    pub(crate) fn note_output(&self, now: Now) {
        self.scopes().for_each(|scope| scope.note_output(now));
    }

    /// A real request's answer is well under way, or whole.
    pub(crate) fn note_progress(&self, is_stream: bool, now: Now) {
        self.model.as_ref().unwrap_or(&self.target.state.whole).stalls.note_progress(is_stream, now);
    }

    /// Tells the breakers and gives back the probe, but keeps the slot. Only the first report counts.
    pub fn report(&mut self, result: CallResult, rng: &mut fastrand::Rng, now: Now) {
        let is_of_model = self.model.is_some() && !matches!(result, CallResult::Bad(Reason::Connect));
        match result {
            _ if self.leave.is_none() => return,
            CallResult::Good => self.note_first_output(now),
            CallResult::Bad(_) | CallResult::SilentSince(_) if is_of_model => self.place_model(Standing::Troubled, now),
            _ => {}
        }
        let (of_whole, of_model) = match result {
            CallResult::Good => (result, result),
            _ if is_of_model => (CallResult::Unknown, result),
            _ => (result, CallResult::Unknown),
        };
        match self.leave.take() {
            Some(Leave::OfBreakers { whole, model }) => {
                self.target.state.whole.report(whole, of_whole, self.began, rng, now);
                if let Some((scope, pass)) = self.model.as_ref().zip(model) {
                    scope.report(pass, of_model, self.began, rng, now);
                }
            }
            Some(Leave::OfGate) if result == CallResult::Good => self.target.note_recovery(self.began, now),
            _ => {}
        }
    }

    fn scopes(&self) -> impl Iterator<Item = &Rc<Scope>> {
        [&self.target.state.whole].into_iter().chain(&self.model)
    }

    /// A model gets its scope only once there is something to say about it, which may be after its call began.
    fn place_model(&mut self, standing: Standing, now: Now) {
        let Some(admitted_by) = &self.model else { return };
        let scope = self.target.scope_for(standing, now);
        if !Rc::ptr_eq(admitted_by, &self.target.state.models.blank) {
            return;
        }
        if let Some(Leave::OfBreakers { model, .. }) = &mut self.leave {
            let breaker = scope.breaker();
            let pass = Pass { circuit: Circuit::Closed, generation: breaker.generation() };
            *model = Some(pass).filter(|_| breaker.circuit(now.ms) == Circuit::Closed);
        }
        self.model = Some(scope);
    }
}
