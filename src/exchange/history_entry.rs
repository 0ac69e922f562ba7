//! A request's part in the history. It comes from the record that makes its access-log line, so the two always agree.

use super::charges::{extra_cost, position_of_answer};
use super::request_log::RequestLog;
use crate::clock::Now;
use crate::gateway::NO_ROUTE;
use crate::history::{AffectedRequest, HistoryLog, Minute, Spend};
use crate::provider::usage::Usage;
use crate::routing::{Outcome, RequestResult};

impl RequestLog {
    /// Call it once for each line, whether or not that is written.
    pub(crate) fn add_to_history(&self, history: &mut HistoryLog, now: Now) {
        let Some(ending) = self.ending else { return };
        let requests = u64::from(ending.outcome.is_some());
        self.add_spend(history, requests);
        let is_lost = self.result.is_some_and(RequestResult::is_lost);
        let has_failed_over = self.result == Some(RequestResult::FailedOver);
        // A whole reply is its own first output.
        let whole_ms = (!is_lost).then(|| now.ms.saturating_sub(self.began.ms));
        let first_token_ms = self.result.and(self.first_token_ms.or(whole_ms));
        let minute = Minute {
            requests,
            lost: is_lost.into(),
            failed_over: has_failed_over.into(),
            with_output: first_token_ms.is_some().into(),
            first_token_ms: first_token_ms.unwrap_or(0),
            cost: self.cost,
        };
        history.add_minute(now.unix_ms, minute);
        if let Some(result) = self.result.filter(|_| is_lost || has_failed_over) {
            history.add_affected(self.affected(result, ending.outcome == Some(Outcome::Resumed), now));
        }
    }

    fn route_name(&self) -> Option<&str> {
        self.route.as_ref().map(|route| route.config.name.as_str())
    }

    /// Each call's cost goes to its own target. The request counts once, for the target that answered it.
    fn add_spend(&self, history: &mut HistoryLog, requests: u64) {
        let team = self.team.as_deref().unwrap_or_default();
        let tenant = self.tenant.as_deref().unwrap_or_default();
        let route = self.route_name().unwrap_or_default();
        let mut add =
            |target, model, spend| history.add_spend(self.began.unix_ms, [team, tenant, route, target, model], spend);
        let answer = position_of_answer(&self.charges, self.target.as_deref());
        for (position, charge) in self.charges.iter().enumerate() {
            let requests = if answer == Some(position) { requests } else { 0 };
            add(
                &charge.target.name,
                &charge.target.model,
                Spend::new(requests, &charge.usage, charge.cost.unwrap_or(0)),
            );
        }
        if answer.is_none() {
            add(self.target.as_deref().unwrap_or_default(), "", Spend::new(requests, &Usage::default(), 0));
        }
    }

    fn affected(&self, result: RequestResult, is_resumed: bool, now: Now) -> AffectedRequest {
        let answerer = self.target.as_deref().filter(|_| !result.is_lost());
        let passed = self.passed_over.iter().map(|target| &target.name);
        // A request whose client gave up has left no target, but was waiting for one.
        let awaited = self.attempts.iter().filter(|_| result.is_lost()).map(|attempt| &attempt.target);
        let answer = position_of_answer(&self.charges, answerer).and_then(|position| self.charges.get(position));
        let extra = answer.zip(self.passed_over.first());
        AffectedRequest {
            began: self.began.unix_ms,
            ended: now.unix_ms,
            result,
            route: self.route_name().unwrap_or(NO_ROUTE).to_owned(),
            tenant: self.tenant.clone(),
            left: passed.chain(awaited).cloned().collect(),
            answerer: answerer.map(str::to_owned),
            extra_cost: extra.and_then(|(answer, first)| extra_cost(&self.charges, answer, first, is_resumed)),
        }
    }
}
