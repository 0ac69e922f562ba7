//! How much of a tenant's limits a request needs, and how much of them it holds while it runs.
//!
//! Agents ask for far more output than they use. A request is therefore admitted if its likely use fits, and holds its
//! worst case only up to a part of the limit. The smaller that part, the more such requests run at once, and the further
//! they can overshoot.

use super::account::Estimate;
use super::cost;
use crate::api::request::Request;
use crate::config::{NanoUsd, Target, Tenant};
use crate::provider::usage::Usage;

/// An outsize request holds one of this many parts of a limit.
const PARTS: u64 = 4;

/// Of one call, or the sum of several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// If no answer is longer than the target's `max_output_tokens`.
    pub likely_cost: NanoUsd,
    /// If the answer runs to the request's limit, at the target's own prices.
    pub worst_cost: NanoUsd,
    /// The same on the dearest model that the request allows the provider.
    ceiling_cost: NanoUsd,
    pub input_tokens: u64,
    likely_tokens: u64,
    worst_tokens: u64,
}

impl Demand {
    /// `written` is the text that a continuation is sent, as input, and need not write again, as output.
    pub(crate) fn of(request: &Request, target: &Target, written: &Usage) -> Self {
        let input = request.estimated_input_tokens().saturating_add(written.input);
        let worst = Usage {
            input,
            output: request.most_output_tokens(target).saturating_sub(written.output),
            ..Usage::default()
        };
        let likely = Usage { output: request.likely_output_tokens(target).min(worst.output), ..worst };
        Self {
            likely_cost: cost::estimate(request, target, &likely).unwrap_or(0),
            worst_cost: cost::estimate(request, target, &worst).unwrap_or(0),
            ceiling_cost: cost::ceiling(request, target, &worst).unwrap_or(0),
            input_tokens: input,
            likely_tokens: likely.total(),
            worst_tokens: worst.total(),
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
            likely_cost: with(self.likely_cost, other.likely_cost),
            worst_cost: with(self.worst_cost, other.worst_cost),
            ceiling_cost: with(self.ceiling_cost, other.ceiling_cost),
            input_tokens: with(self.input_tokens, other.input_tokens),
            likely_tokens: with(self.likely_tokens, other.likely_tokens),
            worst_tokens: with(self.worst_tokens, other.worst_tokens),
        }
    }

    /// What to hold of the limits that the tenant has.
    pub(crate) fn to_hold(self, tenant: &Tenant) -> Estimate {
        let hold = |likely: u64, worst: u64, limit: u64| worst.min(limit.div_ceil(PARTS)).max(likely);
        Estimate {
            input_tokens: self.input_tokens,
            tokens: tenant.tokens_per_minute.map_or(0, |limit| hold(self.likely_tokens, self.worst_tokens, limit)),
            cost: tenant.budget.map_or(0, |budget| hold(self.likely_cost, self.ceiling_cost, budget.limit)),
        }
    }
}
