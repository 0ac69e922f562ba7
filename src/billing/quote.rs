//! The most that one call can cost, and the output limit that a sum of money pays for.
//!
//! No estimate bounds an answer, so the reservation becomes the limit: a call reserves a part of what is free, and its
//! provider is told to write no more than that pays for.

use super::cost::{self, TOKENS_PER_PRICE};
use crate::api::request::Request;
use crate::config::{NanoUsd, Target};
use crate::provider::usage::Usage;

/// A call's output takes one of this many parts of what is free, which leaves room for the calls that follow.
const PARTS: u64 = 4;
/// The smallest limit that every API takes.
const LEAST_OUTPUT: u64 = 16;

/// A limit may be passed by one of this many parts.
const TOLERANCE: u64 = 20;

pub(super) fn tolerance_of(limit: NanoUsd) -> NanoUsd {
    limit / TOLERANCE
}

/// The output is in tokens for each answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quote {
    /// The prompt's cost by a high estimate.
    prompt: NanoUsd,
    /// The part of that which is above the likely cost.
    pub(crate) doubt: NanoUsd,
    /// What may come on top of `prompt`. Only a call that runs alone goes without it.
    margin: NanoUsd,
    /// For a million tokens in each answer.
    output_price: NanoUsd,
    /// With less than this, the call is not worth making.
    least: u64,
    /// The call would rather wait than have less than this.
    usual: u64,
    highest: u64,
    most: u64,
    is_limit_stated: bool,
}

/// What a limit has left for one call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    /// The call's output takes a part of this.
    pub shared: NanoUsd,
    /// It may take all of this to reach its usual output.
    pub free: NanoUsd,
    /// `None` while other calls hold a part. A call that is alone may pass the limit by this much if its prompt is dense.
    pub tolerance: Option<NanoUsd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub reserved: NanoUsd,
    /// `None` where the request can go as it stands.
    pub output_limit: Option<u64>,
}

/// How much output a call must be granted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Floor {
    Usual,
    Least,
}

impl Quote {
    /// `written` is the text that a continuation is sent, as input, and need not write again, as output. A target without a
    /// price gets no quote.
    pub(crate) fn of(request: &Request, target: &Target, written: &Usage) -> Option<Self> {
        // Its provider takes no output limit.
        if request.task_api().is_some() {
            return cost::worst_case(request, target).map(Self::fixed);
        }
        let bounds = request.prompt_bounds();
        let likely_input = request.estimated_input_tokens().saturating_add(written.input);
        // The written text was estimated at four bytes a token.
        let high_input = bounds.high.saturating_add(written.input.saturating_mul(4) / 3).max(likely_input);
        let window = target.context_window.or(target.catalog.context_window).unwrap_or(u64::MAX);
        let most_input = bounds.most.saturating_add(written.input.saturating_mul(4)).min(window).max(high_input);
        let likely = cost::estimate(request, target, &Usage { input: likely_input, ..Usage::default() })?;
        let ceiling = |input, output| cost::ceiling(request, target, input, output);
        let prompt = ceiling(high_input, 0)?;
        let dearest_prompt = ceiling(most_input, 0)?;
        // A long prompt can raise the price of the output.
        let per_answer = ceiling(most_input, TOKENS_PER_PRICE as u64)?.saturating_sub(dearest_prompt);
        let output = request.output_bounds(target);
        let highest = output.highest.saturating_sub(written.output);
        let usual = highest.min(target.max_output_tokens());
        let mut quote = Self {
            prompt,
            doubt: prompt.saturating_sub(likely),
            margin: dearest_prompt.saturating_sub(prompt),
            output_price: per_answer.saturating_mul(output.answers),
            least: usual.min(target.max_output_tokens.unwrap_or(LEAST_OUTPUT)),
            usual,
            highest,
            most: output.most.saturating_sub(written.output),
            is_limit_stated: output.stated.is_some(),
        };
        if output.can_be_capped {
            // To pay for a long prompt and then cut its answer short would waste the money.
            quote.usual = usual.max(quote.output_for(prompt)).min(highest);
        } else {
            quote.margin = quote.margin.saturating_add(quote.of_output(quote.most - usual));
            quote = Self { least: usual, highest: usual, most: usual, ..quote };
        }
        Some(quote)
    }

    /// For a call whose cost is known ahead.
    pub fn fixed(cost: NanoUsd) -> Self {
        Self { prompt: cost, ..Self::default() }
    }

    pub(crate) fn is_free(&self) -> bool {
        (self.prompt, self.margin, self.output_price) == (0, 0, 0)
    }

    fn of_output(&self, tokens: u64) -> NanoUsd {
        let cost = (u128::from(tokens) * u128::from(self.output_price)).div_ceil(TOKENS_PER_PRICE);
        NanoUsd::try_from(cost).unwrap_or(NanoUsd::MAX)
    }

    fn output_for(&self, money: NanoUsd) -> u64 {
        let tokens = (u128::from(money) * TOKENS_PER_PRICE).checked_div(self.output_price.into());
        tokens.and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(u64::MAX)
    }

    /// What the call needs if its output is this short.
    pub(crate) fn needs(&self, floor: Floor) -> NanoUsd {
        self.prompt.saturating_add(self.of_output(self.output_at(floor)))
    }

    /// The most that it costs under its present limit, without the margin.
    pub(crate) fn at_limit(&self) -> NanoUsd {
        self.prompt.saturating_add(self.of_output(self.most))
    }

    fn output_at(&self, floor: Floor) -> u64 {
        if floor == Floor::Usual { self.usual } else { self.least }
    }

    /// The same call, under a limit that some other sum has set.
    pub(crate) fn limited_to(self, tokens: u64) -> Self {
        let [least, usual, highest, most] = [self.least, self.usual, self.highest, self.most].map(|it| it.min(tokens));
        Self { least, usual, highest, most, ..self }
    }

    /// Whether a limit with this much left, and no other call, can pay for it.
    pub(crate) fn fits(&self, left: NanoUsd, limit: NanoUsd) -> bool {
        self.needs(Floor::Least) <= left.saturating_add(self.doubt.min(tolerance_of(limit)))
    }

    /// The call's part of a budget that other calls share.
    pub(crate) fn part_of(&self, room: Room, floor: Floor) -> Option<Grant> {
        let part = room.shared.saturating_sub(self.prompt.saturating_add(self.margin)) / PARTS;
        self.grant(part, room, self.usual, self.output_at(floor))
    }

    /// What is `left` of a `limit` that is the request's own. A stated output limit is lowered only if it has to be.
    pub(crate) fn all_of(&self, left: NanoUsd, limit: NanoUsd, floor: Floor) -> Option<Grant> {
        let wanted = if self.is_limit_stated { self.highest } else { self.usual };
        let room = Room { shared: left, free: left, tolerance: Some(tolerance_of(limit)) };
        let beside_prompt = left.saturating_sub(self.prompt.saturating_add(self.margin));
        self.grant(beside_prompt, room, wanted, if floor == Floor::Usual { wanted } else { self.least })
    }

    /// The output is what `part` pays for, or else as much of `wanted` as the room allows.
    fn grant(&self, part: NanoUsd, room: Room, wanted: u64, least: u64) -> Option<Grant> {
        let with_margin = self.prompt.saturating_add(self.margin);
        let beside_prompt = match room.tolerance {
            Some(tolerance) => room.free.saturating_add(self.doubt.min(tolerance)).checked_sub(self.prompt)?,
            None => room.free.checked_sub(with_margin)?,
        };
        let paid = self.output_for(part).max(self.output_for(beside_prompt).min(wanted));
        if paid < least {
            return None;
        }
        let output_limit = (paid < self.most).then(|| paid.min(self.highest));
        let output = self.of_output(output_limit.unwrap_or(self.most));
        Some(Grant { reserved: with_margin.saturating_add(output), output_limit })
    }
}
