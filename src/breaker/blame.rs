//! Why an attempt failed, and what that does to its target.

use std::rc::Rc;

use super::call_log::FailureWeight;
use super::circuit::LONGEST_COOLDOWN;
use super::evidence::{Blame, RequestKey};
use super::target_handle::{TargetHandle, Targets};
use super::types::CallResult;
use crate::clock::Now;
use crate::config::{Fault, Millis, Target};
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::syntax::http::Headers;

/// The cooldown for a bad key, an empty account or a missing model, which a person has to fix.
pub(crate) const LONG_COOLDOWN: Millis = 60_000;

pub(crate) struct AttemptError {
    pub reason: Reason,
    pub penalty: Penalty,
    /// The request itself may be the cause, so the penalty needs other requests to confirm it.
    pub is_doubtful: bool,
    /// For the client, should no target answer.
    pub detail: Option<String>,
    /// What the provider produced before it failed.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Penalty {
    /// The failure counts towards opening the target's breaker.
    Count,
    /// The target cools down for as long as the provider asked.
    Wait(Millis),
    CoolDownTarget,
    CoolDownProvider,
    None,
}

impl AttemptError {
    pub(crate) fn new(reason: Reason) -> Self {
        Self { reason, penalty: Penalty::Count, is_doubtful: reason != Reason::Connect, detail: None, usage: None }
    }

    /// `said` is the provider's error. A wait that it asks for is taken at its word.
    pub(crate) fn from_refusal(failure: Failure, target: &Target, status: u16, headers: &Headers, said: &[u8]) -> Self {
        let error = Self::from_failure(failure, status);
        let is_doubtful = error.is_doubtful && !Failure::is_unmistakable(&target.provider, status, headers, said);
        // The client chose the model. A 403 is about the gateway's rights, which are no business of the client's.
        if target.passes_model && error.reason == Reason::UnknownModel && status != 403 {
            return Self { reason: Reason::CallerError, penalty: Penalty::None, ..error };
        }
        Self { is_doubtful, ..error }
    }

    /// The one table from what a provider's error means to what the gateway does about it.
    fn from_failure(failure: Failure, status: u16) -> Self {
        // A hint of zero would spare a target both the cooldown and the count.
        let hint = failure.retry_after.filter(|wait| *wait > 0);
        let wait_or_count = hint.map_or(Penalty::Count, |wait| Penalty::Wait(wait.min(LONGEST_COOLDOWN)));
        let (reason, penalty) = match (failure.fault, status) {
            (Fault::ProviderError, 503 | 529) => (Reason::ProviderError, wait_or_count),
            (Fault::ProviderError, 408 | 504) => (Reason::Timeout, Penalty::Count),
            (Fault::ProviderError, _) => (Reason::ProviderError, Penalty::Count),
            (Fault::RateLimit, _) => (Reason::RateLimit, wait_or_count),
            (Fault::OverRateLimit, _) => (Reason::RateLimit, Penalty::None),
            (Fault::Quota, _) => (Reason::Quota, Penalty::CoolDownProvider),
            (Fault::Auth, _) => (Reason::Auth, Penalty::CoolDownProvider),
            (Fault::UnknownModel, _) => (Reason::UnknownModel, Penalty::CoolDownTarget),
            (Fault::ContextWindow, _) => (Reason::ContextWindow, Penalty::None),
            (Fault::ContentFilter | Fault::CallerError | Fault::UnservedApi, _) => (Reason::CallerError, Penalty::None),
        };
        let is_doubtful = !matches!(penalty, Penalty::Wait(_));
        let detail = (status != 200).then(|| format!("HTTP {status}"));
        Self { reason, penalty, is_doubtful, detail, usage: None }
    }

    pub(crate) fn from_broken_stream(failure: Failure, target: &Target, said: &[u8], usage: Usage) -> Self {
        let error = Self::from_refusal(failure, target, 200, &Headers::new(), said);
        let reason = if error.reason == Reason::ProviderError { Reason::BrokenStream } else { error.reason };
        Self { reason, usage: Some(usage), ..error }
    }

    /// Reads a response that this Envoy made itself, to report a connection's failure. A provider's Envoy has the same
    /// words.
    pub(crate) fn from_envoy_reply(status: u16, body: &[u8]) -> Option<Self> {
        const NOT_CONNECTED: [&str; 4] =
            ["connection failure", "connection timeout", "no healthy upstream", "overflow"];
        if !matches!(status, 502 | 503) {
            return None;
        }
        let text = str::from_utf8(body).ok()?;
        let is_envoys = text.starts_with("upstream connect error") || text == "no healthy upstream";
        let not_connected = NOT_CONNECTED.iter().any(|sign| text.contains(sign));
        // An overflow is a limit of this Envoy's.
        let penalty = if text.contains("overflow") { Penalty::None } else { Penalty::Count };
        is_envoys.then(|| Self { penalty, ..Self::new(if not_connected { Reason::Connect } else { Reason::Reset }) })
    }

    /// Reads the details of a request that Envoy ended by itself. `None` unless the provider was the cause.
    pub(crate) fn from_envoy_details(details: &[u8]) -> Option<Self> {
        match details {
            b"response_timeout" | b"upstream_per_try_timeout" => Some(Self::new(Reason::Timeout)),
            _ => details.starts_with(b"upstream_reset_").then(|| Self::new(Reason::Reset)),
        }
    }

    /// Whether the same target may well succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.penalty, Penalty::Count | Penalty::Wait(_)) && self.reason != Reason::Timeout
    }

    /// Whether it is a failure of the connection, the key or the account, and so of every model.
    pub(crate) fn covers_provider(&self) -> bool {
        self.reason == Reason::Connect || self.reason.is_of_key()
    }

    /// The wait that the provider asked for.
    pub(crate) fn hint(&self) -> Option<Millis> {
        if let Penalty::Wait(wait) = self.penalty { Some(wait) } else { None }
    }

    /// Lifts the penalty of a doubtful failure, unless other requests confirm it. A cooldown needs a whole run of them.
    /// `source` gives `None` if this request has been weighed at this target before, since it cannot confirm itself.
    pub(crate) fn weigh(
        &mut self,
        target: &TargetHandle,
        source: impl FnOnce() -> Option<RequestKey>,
        now: Now,
    ) -> FailureWeight {
        if self.penalty == Penalty::None {
            return FailureWeight::None;
        }
        let settings = &target.config.breaker;
        let scope = target.scope_of(self, now);
        // Where models share a breaker, the others may be well.
        let is_shared = Rc::ptr_eq(&scope, &target.state.models.overflow);
        if !(self.is_doubtful || is_shared) || !settings.confirms_failures {
            return FailureWeight::Confirmed;
        }
        let judge = |source| scope.observations.judge(source, self.reason, settings, now);
        let blame = source().map_or(Blame::Request, judge);
        match blame {
            Blame::Target { in_a_row } if self.penalty == Penalty::Count || in_a_row >= settings.failure_threshold => {}
            _ => self.penalty = Penalty::None,
        }
        if blame == Blame::Request { FailureWeight::Doubtful } else { FailureWeight::Confirmed }
    }

    /// A check is a plain request, so its failure counts. A doubtful one still rests no other target.
    pub(crate) fn of_a_check(self) -> Self {
        if self.is_doubtful { Self { penalty: Penalty::Count, ..self } } else { self }
    }

    /// Starts any cooldown, and returns what to tell the target's breaker.
    pub(crate) fn penalize(&self, target: &TargetHandle, all_targets: &Targets, now: Now) -> CallResult {
        match self.penalty {
            Penalty::Count => return CallResult::Bad(self.reason),
            Penalty::Wait(wait) => drop(target.start_cooldown(self.reason, wait, now)),
            Penalty::CoolDownTarget => drop(target.start_cooldown(self.reason, LONG_COOLDOWN, now)),
            Penalty::CoolDownProvider => self.cool_down_provider(&target.config, all_targets, now),
            Penalty::None => {}
        }
        CallResult::Unknown
    }

    fn cool_down_provider(&self, Target { provider, .. }: &Target, all_targets: &Targets, now: Now) {
        let siblings = all_targets.values().filter(|target| target.config.provider.name == provider.name);
        if siblings.filter(|target| target.start_cooldown(self.reason, LONG_COOLDOWN, now)).count() > 0 {
            let problem =
                if self.reason == Reason::Auth { "refuses the gateway's key" } else { "is out of money or quota" };
            log::error!("provider {} {problem}; its targets rest for {}s", provider.name, LONG_COOLDOWN / 1000);
        }
    }
}
