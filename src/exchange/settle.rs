//! How a call ends: what its failure means, and what that does to the breaker, the stats and the bill.

use super::action::{Action, Carrier, Turn};
use super::plan::{Candidate, Note};
use super::receipt::Attempt;
use super::transport::Transport;
use super::{Call, Exchange};
use crate::config::{Fault, Millis, Nanos, Target};
use crate::policy::breaker::{Access, LONGEST_REST};
use crate::policy::{Reason, cost};
use crate::state::{Health, TargetHandle};
use crate::wire::{Failure, Usage};

/// For a bad key, an empty account or a missing model, which somebody has to mend.
const LONG_REST: Millis = 60_000;
/// Envoy's timers count from the start of its event loop's round, so they can fire a little before the filter's.
pub(super) const TIMER_SLACK: Millis = 50;

/// A call's failure, and what follows from it.
pub(super) struct Setback {
    pub reason: Reason,
    pub consequence: Consequence,
    /// For the client, should no target answer.
    pub detail: Option<String>,
    /// What the provider produced before it failed.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consequence {
    CountsAgainstIt,
    /// For as long as the provider asked.
    Hinted(Millis),
    RestsTarget,
    RestsProvider,
    Nothing,
}

impl Setback {
    pub fn of(reason: Reason) -> Self {
        Self { reason, consequence: Consequence::CountsAgainstIt, detail: None, usage: None }
    }

    pub fn from(failure: Failure, status: u16) -> Self {
        // A hint of zero would spare a target both the rest and the count.
        let hinted =
            failure.retry_after.filter(|wait| *wait > 0).map(|wait| Consequence::Hinted(wait.min(LONGEST_REST)));
        let hinted_or_counted = hinted.unwrap_or(Consequence::CountsAgainstIt);
        let (reason, consequence) = match (failure.fault, status) {
            (Fault::ProviderError, 503 | 529) => (Reason::ProviderError, hinted_or_counted),
            (Fault::ProviderError, 408 | 504) => (Reason::Timeout, Consequence::CountsAgainstIt),
            (Fault::ProviderError, _) => (Reason::ProviderError, Consequence::CountsAgainstIt),
            (Fault::RateLimit, _) => (Reason::RateLimit, hinted_or_counted),
            (Fault::OverRateLimit, _) => (Reason::RateLimit, Consequence::Nothing),
            (Fault::Quota, _) => (Reason::Quota, Consequence::RestsProvider),
            (Fault::Auth, _) => (Reason::Auth, Consequence::RestsProvider),
            (Fault::UnknownModel, _) => (Reason::UnknownModel, Consequence::RestsTarget),
            (Fault::ContextWindow, _) => (Reason::ContextWindow, Consequence::Nothing),
            (Fault::ContentFilter | Fault::CallerError | Fault::UnservedApi, _) => {
                (Reason::CallerError, Consequence::Nothing)
            }
        };
        Self { reason, consequence, detail: (status != 200).then(|| format!("HTTP {status}")), usage: None }
    }

    /// Envoy reports a connection's failure as a response of its own, in plain text.
    pub fn of_envoy(status: u16, body: &[u8]) -> Option<Self> {
        const NOT_CONNECTED: [&str; 4] =
            ["connection failure", "connection timeout", "no healthy upstream", "overflow"];
        let text = str::from_utf8(body).ok().filter(|_| matches!(status, 502 | 503))?;
        let is_envoys = text.starts_with("upstream connect error") || text == "no healthy upstream";
        let not_connected = NOT_CONNECTED.iter().any(|sign| text.contains(sign));
        is_envoys.then(|| Self::of(if not_connected { Reason::Connect } else { Reason::Reset }))
    }

    /// Why Envoy ended a request by itself, if the provider was the cause.
    pub fn behind_details(details: &[u8]) -> Option<Reason> {
        match details {
            b"response_timeout" | b"upstream_per_try_timeout" => Some(Reason::Timeout),
            _ => details.starts_with(b"upstream_reset_").then_some(Reason::Reset),
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self.consequence, Consequence::CountsAgainstIt | Consequence::Hinted(_))
            && self.reason != Reason::Timeout
    }
}

/// What a client's leaving says about a target that has given it nothing since `start`.
pub(super) fn health_after_silence(target: &Target, start: Millis, now: Millis) -> Health {
    if now.saturating_sub(start) >= target.breaker.stall_after { Health::SilentSince(start) } else { Health::Unknown }
}

impl Exchange {
    /// Ends a call that gave no output, and schedules another try of its target where one is due.
    pub(super) fn fail(&mut self, call: Call, setback: Setback, turn: &mut Turn) {
        if let (Some(Carrier::Lane(lane)), Transport::Relay { .. }) = (call.carrier, &self.transport) {
            turn.actions.push(Action::AbandonLane(lane));
        }
        let (transient, consequence) = (setback.is_transient(), setback.consequence);
        let candidate = self.record_failure(call, setback, turn);
        if transient {
            let hint = if let Consequence::Hinted(wait) = consequence { Some(wait) } else { None };
            self.plan.retry(candidate, hint, self.deadline, turn);
        }
    }

    pub(super) fn record_failure(&mut self, call: Call, setback: Setback, turn: &mut Turn) -> Candidate {
        let Setback { reason, mut consequence, detail, usage } = setback;
        let target = call.candidate.target.clone();
        // A fallback that was left only the last moments of the deadline is not to blame, and neither is a call
        // for which the relay never opened a lane.
        let hurried = call.gives_up_at == self.deadline && self.deadline - call.began < self.route.config.deadline / 2;
        let out_of_time = reason == Reason::Timeout && turn.now.ms + TIMER_SLACK >= self.deadline;
        if out_of_time {
            self.deadline = self.deadline.min(turn.now.ms);
        }
        if (out_of_time && hurried)
            || call.carrier.is_none()
            || (reason == Reason::Timeout && self.hides_progress(&call))
        {
            consequence = Consequence::Nothing;
        }
        match consequence {
            Consequence::Hinted(wait) => drop(target.state.rest(reason, wait, turn.now)),
            Consequence::RestsTarget => drop(target.state.rest(reason, LONG_REST, turn.now)),
            Consequence::RestsProvider => self.rest_provider(&target, reason, turn),
            Consequence::CountsAgainstIt | Consequence::Nothing => {}
        }
        if let Some(usage) = usage {
            self.charge(&target, &usage, turn);
        }
        let health = if consequence == Consequence::CountsAgainstIt { Health::Bad(reason) } else { Health::Unknown };
        let candidate = self.settle(call, reason.label(), health, turn);
        let until = match target.state.breaker().access(turn.now.ms) {
            Access::Barred(bar) => bar.until,
            Access::Free | Access::Probe => None,
        };
        let mut note = Note::new(&target, reason);
        (note.until, note.detail) = (until, detail);
        self.plan.note(note);
        candidate
    }

    /// A callout shows nothing until it is complete, so a stream on one may be long and not slow.
    pub(super) fn hides_progress(&self, call: &Call) -> bool {
        self.request.is_stream() && matches!(call.carrier, Some(Carrier::Callout(_)))
    }

    /// Returns its cost, if the target has a price.
    pub(super) fn succeed(&mut self, call: Call, usage: &Usage, turn: &mut Turn) -> Option<Nanos> {
        let target = call.candidate.target.clone();
        let took = turn.now.ms.saturating_sub(call.began);
        target.state.stats.latency.record(took);
        target.state.stats.answer_ms.add(took);
        self.receipt.target = Some(target.config.name.clone());
        self.settle(call, "ok", Health::Good, turn);
        self.charge(&target, usage, turn)
    }

    /// Ends a call that is no longer wanted. Its provider has read the prompt, and bills for it.
    pub(super) fn cancel(&mut self, mut call: Call, health: Health, turn: &mut Turn) {
        if let Some(Carrier::Callout(_)) = call.carrier {
            self.log_attempt(&call, "cancelled", turn);
            call.permit.report(health, &mut turn.worker.rng, turn.now);
            return self.orphans.push(call);
        }
        if call.carrier.is_some() {
            self.charge(&call.candidate.target.clone(), &cost::prompt_usage(&self.request), turn);
        }
        let candidate = self.settle(call, "cancelled", health, turn);
        self.plan.put_back(candidate);
    }

    pub(super) fn end_orphan(&mut self, orphan: Call, usage: Option<Usage>, turn: &mut Turn) {
        if let Some(usage) = usage {
            self.charge(&orphan.candidate.target, &usage, turn);
        }
        orphan.permit.release(turn.now);
    }

    pub(super) fn settle(
        &mut self,
        mut call: Call,
        outcome: &'static str,
        health: Health,
        turn: &mut Turn,
    ) -> Candidate {
        self.log_attempt(&call, outcome, turn);
        call.permit.report(health, &mut turn.worker.rng, turn.now);
        match self.stream_mut().filter(|stream| Some(stream.carrier) == call.carrier) {
            Some(stream) => stream.slot = Some(call.permit),
            None => call.permit.release(turn.now),
        }
        call.candidate
    }

    pub(super) fn charge(&mut self, target: &TargetHandle, usage: &Usage, turn: &Turn) -> Option<Nanos> {
        let cost = target.state.stats.charge(&turn.worker.summary, &target.config, usage);
        self.receipt.add_usage(usage, cost);
        if let Some(spent) = self.client.tenant.as_ref().and_then(|tenant| self.gateway.tenant_costs.get(&tenant.name))
        {
            spent.add(cost.unwrap_or(0));
        }
        cost
    }

    /// Replaces the tenant's estimate with what was really used, once nothing more can be.
    pub(super) fn close_account(&mut self, turn: &Turn) {
        let is_idle =
            !self.is_searching() && self.orphans.is_empty() && self.stream().is_none_or(|stream| !stream.is_flowing());
        if let Some(reservation) = self.reservation.take_if(|_| is_idle) {
            reservation.settle(self.receipt.usage.total(), self.receipt.cost, turn.now);
        }
    }

    fn log_attempt(&mut self, call: &Call, outcome: &'static str, turn: &Turn) {
        call.candidate.target.state.stats.attempts.add(outcome, 1);
        self.receipt.attempts.push(Attempt {
            target: call.target().name.clone(),
            outcome,
            status: call.head.as_ref().map(|head| head.status),
            duration_ms: turn.now.ms.saturating_sub(call.began),
        });
    }

    fn rest_provider(&self, failed: &TargetHandle, reason: Reason, turn: &Turn) {
        let Target { provider, .. } = &*failed.config;
        let siblings = self.gateway.targets.values().filter(|target| target.config.provider.name == provider.name);
        if siblings.filter(|target| target.state.rest(reason, LONG_REST, turn.now)).count() > 0 {
            let trouble = if reason == Reason::Auth { "refuses the gateway's key" } else { "is out of money or quota" };
            log::error!("provider {} {trouble}; its targets rest for {}s", provider.name, LONG_REST / 1000);
        }
    }
}
