//! The check of a target whose smallest request is dear, or needs a voice: its provider is asked for the list of models.
//!
//! That shows whether the provider is there and takes the key. It says nothing about the model.

use super::Check;
use crate::api::headers::upstream_headers;
use crate::breaker::{AttemptError, CheckResult};
use crate::clock::Now;
use crate::config::{Api, Millis, Target};
use crate::exchange::carrier::get;
use crate::fit::path::models_path;
use crate::gateway::Gateway;
use crate::provider::failure::Failure;
use crate::provider::key_ring::Key;
use crate::provider::reason::Reason;
use crate::syntax::http::Headers;
use crate::syntax::message::{Outbound, Reply};

const ANSWER_OUTWEIGHS_FOR: Millis = 600_000;

pub(super) fn request(target: &Target, api: Api, key: Option<&Key>, gateway: &Gateway) -> Outbound {
    let provider = &target.provider;
    let mut headers = upstream_headers(&Headers::new(), api, provider, gateway.key_text(provider, key));
    headers.retain(|(name, _)| name != "content-type");
    gateway.add_secret_headers(provider, &mut headers);
    get(provider, models_path(target), headers)
}

impl Check {
    /// For a reply of the provider's own.
    pub(super) fn judge_listing(&self, reply: &Reply, gateway: &Gateway, now: Now) -> CheckResult {
        let target = &self.target;
        let Reply { status, headers, body } = reply;
        let failure = Failure::read(&target.config.provider, true, *status, headers, body, now.unix_ms);
        let error = AttemptError::from_refusal(failure, &target.config, *status, headers, body);
        // A key may be barred from the list alone, so its refusal rests no other target and yields to a real answer.
        if *status >= 400 && error.reason == Reason::Auth && !error.is_doubtful && target.answered_api().is_none() {
            return self.judge(AttemptError { is_doubtful: true, ..error }, Some(reply), gateway, now);
        }
        // Any server may lack the list or fail at it, but these say that the provider itself is away. Real calls say more.
        let breaker = target.breaker(now.ms);
        let has_answered = breaker.gave_output_since(now.ms.saturating_sub(ANSWER_OUTWEIGHS_FOR));
        if matches!(status, 502..=504)
            && !has_answered
            && matches!(breaker.last_failure(), None | Some(Reason::Connect))
        {
            return self.judge(AttemptError { reason: Reason::Connect, ..error }, Some(reply), gateway, now);
        }
        let settles_it = match breaker.last_failure() {
            _ if self.ticket.is_for_silence => false,
            Some(Reason::Connect) => *status < 500,
            None | Some(Reason::Auth) => *status == 200,
            Some(_) => false,
        };
        if !settles_it {
            return CheckResult::Rejected { is_last_form: true };
        }
        target.note_answer_with(self.key.as_ref(), now.ms);
        target.note_answer(now);
        CheckResult::Answered(0)
    }
}
