//! A request with nowhere else to go calls a target whose breaker is open, or waits a moment for its turn to.

use super::{Next, Selection};
use crate::breaker::{CallResult, LastResort, PROBE_EVERY};
use crate::config::Millis;
use crate::exchange::context::EventContext;
use crate::exchange::failover::Payer;
use crate::store::Tag;

impl Selection {
    /// After a search that found nothing. False unless a target that is shut now is still worth waiting for.
    pub(crate) fn wait_for_gate(&mut self, deadline: Millis, now: Millis) -> bool {
        let Some(longest) = self.shut_out_for else { return false };
        let is_over = now >= *self.shut_out_at.get_or_insert(now) + longest || now + PROBE_EVERY >= deadline;
        self.retries.have_failed |= is_over;
        self.retry_at = (!is_over).then_some(now + PROBE_EVERY);
        self.wake_at = self.retry_at;
        !is_over
    }

    /// For a target that is unavailable, once no other is left. `None` moves on to the next such one.
    pub(super) fn next_past_breaker(
        &mut self,
        tag: Tag,
        payer: &mut Payer,
        deadline: Millis,
        cx: &mut EventContext,
    ) -> Option<Next> {
        let (position, candidate) =
            self.candidates.iter_mut().enumerate().find(|(_, it)| it.target.state.tag == tag)?;
        let target = candidate.target.clone();
        let (permit, key) = match target.admit_as_last_resort(self.draw, &candidate.tried_keys, cx.now) {
            LastResort::Granted(permit, key) => (permit, key),
            LastResort::Refused => return None,
            shut => {
                let longest = if let LastResort::Wait(longest) = shut { longest } else { self.route.queue_timeout };
                self.shut_out_for = self.shut_out_for.max(Some(longest));
                return None;
            }
        };
        candidate.deferred = true;
        match self.fund(position, &target, payer, cx) {
            Ok(funding) => {
                let choice = self.take(position, (permit, funding, key), &payer.request.body, cx)?;
                Some(self.begin(choice, cx))
            }
            Err(unfunded) => {
                permit.end(CallResult::Unknown, &mut cx.worker.rng, cx.now);
                self.go_without(unfunded, payer, deadline, cx)
            }
        }
    }
}
