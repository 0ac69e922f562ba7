//! What an attempt has used if it is cancelled or breaks, and its provider never gets to say.

use super::state::{Attempt, AttemptState};
use crate::billing::cost;
use crate::clock::Now;
use crate::config::Millis;
use crate::exchange::carrier::{Cancel, Carrier};
use crate::exchange::request::ClientRequest;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;

/// How long a model may take to read its prompt. After that it is taken to be reasoning, or writing a whole reply.
const READS_PROMPT_WITHIN: Millis = 5_000;
/// A large model's usual pace.
const TOKENS_PER_SECOND: u64 = 50;

impl Attempt {
    /// Whether it has failed only on the way back, so that its provider has done the work.
    pub(crate) fn has_broken_in_its_reply(&self, reason: Reason) -> bool {
        let is_opening = matches!(self.state(), AttemptState::Opening);
        let is_break = matches!(reason, Reason::Reset | Reason::Timeout | Reason::BrokenStream);
        let is_cut = self.decoder.is_cut_short() || (is_break && !is_opening);
        matches!(self.status, Some(200..300)) && is_cut && self.decoder.error_body().is_empty()
    }

    /// Whether only its usage is still to come, on a carrier that outlives the client.
    pub(crate) fn lacks_only_usage(&self, request: &ClientRequest) -> bool {
        let is_finished = matches!(self.state(), AttemptState::Streaming(_)) && self.decoder.all_finished();
        is_finished && self.carrier().and_then(Carrier::lane).is_some() && self.decoder.usage(&request.body).estimated
    }

    /// `None` for an attempt that was never sent, or that runs on and will report its own.
    pub(crate) fn usage_if_cancelled(&self, request: &ClientRequest, now: Now) -> Option<Usage> {
        let seen = self.decoder.usage(&request.body);
        let unseen_until = match self.state() {
            AttemptState::Streaming(_) if !seen.estimated => return Some(seen),
            AttemptState::Streaming(progress) => progress.first_output_at,
            _ if !self.carrier_can(|carrier| carrier.cancel != Cancel::Never) => return None,
            // As for a call that has timed out.
            _ if self.is_in_a_silence(now) => return self.decoder.usage_before_output(&request.body),
            _ => now.ms,
        };
        let unseen = unseen_until.saturating_sub(self.began + READS_PROMPT_WITHIN) * TOKENS_PER_SECOND / 1_000;
        let room =
            || cost::worst_usage(&request.body, self.target(), self.plan.cap()).output.saturating_sub(seen.output);
        let output = seen.output.saturating_add(if unseen > 0 { unseen.min(room()) } else { 0 });
        Some(Usage { output, estimated: true, ..seen })
    }
}
