//! How much of a token rate a call needs, and how much of it the call holds while it runs.
//!
//! Agents ask for far more output than they use. A call therefore holds its whole output limit only up to a part of the rate.

use crate::api::request::Request;
use crate::config::{Target, Tenant};
use crate::provider::usage::Usage;

/// An outsize call holds one of this many parts of a rate.
const PARTS: u64 = 4;

/// Of one call, or the sum of several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub input_tokens: u64,
    /// If no answer is longer than the target's `max_output_tokens`.
    likely_tokens: u64,
    worst_tokens: u64,
}

impl Demand {
    /// `written` is the text that a continuation is sent, as input, and need not write again, as output.
    pub(crate) fn of(request: &Request, target: &Target, written: &Usage) -> Self {
        let input = request.estimated_input_tokens().saturating_add(written.input);
        let worst = request.assumed_output_tokens(target).saturating_sub(written.output);
        let likely = worst.min(target.max_output_tokens().saturating_mul(request.output_bounds(target).answers));
        Self {
            input_tokens: input,
            likely_tokens: input.saturating_add(likely),
            worst_tokens: input.saturating_add(worst),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub(crate) fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: with(self.input_tokens, other.input_tokens),
            likely_tokens: with(self.likely_tokens, other.likely_tokens),
            worst_tokens: with(self.worst_tokens, other.worst_tokens),
        }
    }

    pub(crate) fn tokens_to_hold(self, limits: &Tenant) -> u64 {
        let hold = |rate: u64| self.worst_tokens.min(rate.div_ceil(PARTS)).max(self.likely_tokens);
        limits.tokens_per_minute.map_or(0, hold)
    }
}
