//! Whole replies past `limits.max_reply_bytes`. The provider did as it was asked, and another would do the same.

use super::Exchange;
use crate::billing::cost;
use crate::breaker::{AttemptError, Penalty};
use crate::config::Limits;
use crate::exchange::attempt::Attempt;
use crate::exchange::carrier::{Carrier, Reading};
use crate::exchange::context::EventContext;
use crate::exchange::request::ClientRequest;
use crate::exchange::response::Answerer;
use crate::gateway::Refusal;
use crate::provider::reason::Reason;
use crate::routing::Outcome;

/// No more than this is read in search of the usage.
const LONGEST: usize = 1 << 30;

/// It is read to its end and thrown away, all but its last bytes, where providers put the usage.
#[derive(Default)]
pub(crate) struct OversizedReply {
    size: usize,
    tail: Vec<u8>,
}

impl OversizedReply {
    pub(crate) const TAIL: usize = 16 << 10;

    /// Another `size` bytes have come, which end in `last`.
    pub(crate) fn add(&mut self, size: usize, last: &[u8]) {
        self.size = self.size.saturating_add(size);
        self.tail.extend(last.rchunks(Self::TAIL).next().unwrap_or_default());
        self.tail.drain(..self.tail.len().saturating_sub(Self::TAIL));
    }

    pub(crate) fn is_endless(&self) -> bool {
        self.size > LONGEST
    }
}

/// Envoy turns a reply that is too large for a callout into a reset, which looks like any other.
pub(super) fn excuse_reset(attempt: &Attempt, request: &ClientRequest, error: AttemptError) -> AttemptError {
    let is_possible = error.reason == Reason::Reset
        && attempt.carrier_can(|carrier| !carrier.streams_live)
        && request.body.expected_reply_bytes() > Limits::MAX_REPLY_BYTES as u64;
    if !is_possible {
        return error;
    }
    let detail = Some("the reply is probably over the 32 MiB that Envoy allows a callout".to_owned());
    AttemptError { penalty: Penalty::None, detail, usage: Some(cost::prompt_usage(&request.body)), ..error }
}

impl Exchange {
    /// A reply that has arrived in one piece.
    pub(crate) fn whole_body(&mut self, carrier: Carrier, body: &[u8], cx: &mut EventContext) {
        if body.len() <= self.request.gateway.config.limits.max_reply_bytes || self.reading(carrier) != Reading::Whole {
            return self.body(carrier, body, true, cx);
        }
        let mut reply = OversizedReply::default();
        reply.add(body.len(), body);
        self.reply_too_large(carrier, &reply, cx);
    }

    pub(crate) fn reply_too_large(&mut self, carrier: Carrier, reply: &OversizedReply, cx: &mut EventContext) {
        let is_answer = |attempt: &&mut Attempt| attempt.is_pending() && matches!(attempt.status, Some(200..300));
        let Some(attempt) = self.attempts.on_carrier(carrier).filter(is_answer) else {
            return self.carrier_failed(carrier, Reason::ProviderError, cx);
        };
        let id = attempt.id;
        let body = &self.request.body;
        let answerer = Answerer::of(attempt);
        let usage = attempt
            .decoder
            .usage_in_tail(body, &reply.tail)
            .unwrap_or_else(|| cost::worst_usage(body, attempt.target(), attempt.plan.cap()));
        self.cancel_rivals(id, cx);
        self.succeed(id, &usage, cx);
        let answerer = Answerer { cost: self.bill.whole_cost(), ..answerer };
        let message = format!(
            "The provider's reply of {} bytes is over the gateway's limit of {} (limits.max_reply_bytes). Ask for less at once.",
            reply.size, self.request.gateway.config.limits.max_reply_bytes
        );
        let refusal = Refusal { is_final: true, ..Refusal::new(413, "reply_too_large", message) };
        self.reply(Outcome::Rejected, refusal.reply(self.log.api), Some(refusal.code), Some(&answerer), cx);
        self.advance(cx);
    }
}
