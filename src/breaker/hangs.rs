//! What a waiting call tells its target, and which requests avoid a target for what has been seen of it.

use super::circuit::Breaker;
use super::evidence::RequestKey;
use super::places::Standing;
use super::scope::Scope;
use super::silence::{Silence, Waits};
use super::target_handle::TargetHandle;
use super::types::{Circuit, Force};
use crate::clock::Now;
use crate::config::Millis;
use crate::provider::reason::Reason;

/// A hang that has been found, with its start.
#[derive(Clone, Copy)]
pub(crate) enum Hang {
    /// Nobody gets output, and a check gets none either.
    Silence(Millis),
    /// Requests of one kind stall, though the target is not silent.
    Stalls { is_stream: bool, since: Millis },
}

impl Hang {
    pub(crate) fn since(self) -> Millis {
        let (Self::Silence(since) | Self::Stalls { since, .. }) = self;
        since
    }
}

impl Scope {
    pub(super) fn silence(&self, now: Now) -> Option<Silence> {
        self.observations.read(now).silence.filter(|silence| !self.gave_output_since(silence.since))
    }

    /// For a request, with whether it is a stream, or with `None` for the operator. It is no fault yet: the target may
    /// only be busy. One tenant's stalls move only that tenant, and are no news while others are answered.
    pub(crate) fn hang(&self, request: Option<(RequestKey, bool)>, now: Now) -> Option<Hang> {
        let silence = self.silence(now).filter(|silence| silence.is_avoided(now.ms));
        let concerns = |tenant: u32| match request {
            Some((source, _)) => source.caller.tenant == tenant,
            None => !self.observations.read(now).evidence.has_answered_other_than(tenant, now.ms),
        };
        let stalls = |is_stream| {
            let stalled = self.stalls.stalled(is_stream, now).filter(|it| it.only_tenant.is_none_or(concerns))?;
            Some(Hang::Stalls { is_stream, since: stalled.since })
        };
        let mut kinds = [false, true].into_iter().filter(|kind| request.is_none_or(|(_, wanted)| wanted == *kind));
        let hang = silence.map(|silence| Hang::Silence(silence.since)).or_else(|| kinds.find_map(stalls));
        hang.filter(|_| self.settings.get().detects_hangs && self.breaker().forced() != Some(Force::Closed))
    }

    /// Begins a silence, unless one has begun already.
    pub(super) fn note_silence(&self, since: Millis, is_stream: bool, waits: Waits, now: Now) {
        let breaker = self.breaker();
        self.look_at.set(now.ms);
        self.observations.update(now, |observed| {
            let known = observed.silence.filter(|silence| !breaker.gave_output_since(silence.since));
            observed.silence = Some(Silence::add_overdue_call(known, since, is_stream, waits));
        });
    }
}

impl TargetHandle {
    pub(crate) fn waits(&self, is_stream: bool, size: usize, now: Now) -> Waits {
        let latency = self.scope(now.ms).observations.read(now).latency(is_stream);
        Waits::new(latency.map(|latency| latency.slow(size)), self.config.timeouts.first_output())
    }

    /// 0 while it is unknown, so that such a target is tried and measured.
    pub(crate) fn usual_time(&self, is_stream: bool, size: usize, now: Now) -> Millis {
        self.scope(now.ms).observations.read(now).latency(is_stream).map_or(0, |latency| latency.usual(size))
    }

    /// A call has had no output since then, which is longer than is usual.
    pub(crate) fn note_overdue(&self, since: Millis, is_stream: bool, waits: Waits, now: Now) {
        if !self.scope(now.ms).gave_output_since(since) {
            self.scope_for(Standing::Troubled, now).note_silence(since, is_stream, waits, now);
        }
    }

    /// A request has had no output since then, which is far longer than is usual. False while the target is silent
    /// for everyone, since a check decides about that.
    pub(crate) fn note_stall(&self, source: RequestKey, since: Millis, is_stream: bool, now: Now) -> bool {
        let scope = self.scope(now.ms);
        let checks = scope.observations.read(now).checks;
        let has_rejected_check = checks.last_was_rejected && checks.busy_until >= since;
        let is_there = has_rejected_check || scope.gave_output_since(since.saturating_sub(1));
        let counts = is_there && scope.silence(now).is_none_or(|silence| now.ms < silence.check_at());
        if counts {
            self.scope_for(Standing::Troubled, now).stalls.note_stall(is_stream, source, since, now);
        }
        counts
    }

    /// The timeout for a copy of this request, if one should try whether the stalls are over.
    pub(crate) fn claim_trial(&self, source: RequestKey, is_stream: bool, now: Now) -> Option<Millis> {
        let scope = self.scope(now.ms);
        let is_stalled = matches!(scope.hang(Some((source, is_stream)), now), Some(Hang::Stalls { .. }));
        is_stalled.then(|| scope.stalls.claim_trial(is_stream, now))?
    }

    /// Why a request that has another target should try that first.
    pub(crate) fn reason_to_avoid(&self, source: RequestKey, is_stream: bool, now: Now) -> Option<Reason> {
        let of_scope = |scope: &Scope| {
            let hang = scope.hang(Some((source, is_stream)), now).map(|_| Reason::Timeout);
            let trouble = hang.or_else(|| scope.observations.keeps_failing(source, &self.config.breaker, now));
            let is_probed = || self.is_probed_by_checks(scope, now).then_some(Reason::Open);
            // A breaker that refuses the call says more.
            let decides = |breaker: Breaker| breaker.forced().is_some() || breaker.circuit(now.ms) == Circuit::Open;
            trouble.or_else(is_probed).filter(|_| !decides(scope.breaker()))
        };
        self.scopes(now.ms).find_map(|scope| of_scope(&scope)).filter(|_| self.out_for_maintenance(now).is_none())
    }
}
