//! The copy of a request that tries whether a target's stalls are over, while another target answers the client.

use super::{Choice, Selection};
use crate::breaker::{Admission, CallResult};
use crate::exchange::context::EventContext;
use crate::exchange::failover::funding::{Payer, Terms};

impl Selection {
    /// A copy of the request for the target that has just been deferred from this position, if that is due a trial.
    pub(super) fn next_trial(
        &mut self,
        position: usize,
        payer: &mut Payer,
        cx: &mut EventContext,
    ) -> Option<Box<Choice>> {
        let request = payer.request;
        let is_first_search = payer.rival.is_none() && payer.written.is_none();
        let is_cheap = request.head.max_cost.is_none() && !request.body.runs_in_background() && !request.body.is_dear();
        let may_be_copied = request.shows_health() && is_cheap;
        let (last, others) = self.candidates.split_last().filter(|_| is_first_search && may_be_copied)?;
        // Another target has to answer the client.
        others.iter().skip(position).find(|it| self.may_try(it) && it.target.is_usable(cx.now))?;
        let timeout = last.target.claim_trial(self.source, request.body.is_stream(), cx.now)?;
        let (Admission::Granted(permit), key) = self.admit(last, others.len(), cx) else { return None };
        let Ok(funding) = payer.fund(&last.target, Terms { may_wait: false, turn: None, is_last_target: false }, cx)
        else {
            permit.end(CallResult::Unknown, &mut cx.worker.rng, cx.now);
            return None;
        };
        let mut choice = self.take(others.len(), (permit, funding, key), &request.body, cx)?;
        choice.trial = Some(timeout);
        Some(choice)
    }
}
