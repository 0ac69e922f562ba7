//! What tokens cost, in integers.

use crate::config::{NanoUsd, Price, Target};
use crate::wire::{Request, Usage};

const TOKENS_PER_PRICE: u128 = 1_000_000;

/// Rounded to the nearest nanodollar, once.
pub fn of(price: &Price, usage: &Usage) -> NanoUsd {
    let parts = [
        (usage.input, price.input),
        (usage.cached_input, price.cached_input),
        (usage.cache_write, price.cache_write),
        (usage.output, price.output),
    ];
    let scaled = parts.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price));
    let scaled = scaled.fold(TOKENS_PER_PRICE / 2, u128::saturating_add);
    NanoUsd::try_from(scaled / TOKENS_PER_PRICE).unwrap_or(NanoUsd::MAX)
}

/// `None` where the target has no price.
pub fn at(target: &Target, usage: &Usage) -> Option<NanoUsd> {
    target.price.as_ref().map(|price| of(price, usage))
}

/// The usage if nothing is cached and the answer runs to its limit.
pub fn worst_usage(request: &Request, target: &Target) -> Usage {
    Usage { output: request.most_output_tokens(target), ..prompt_usage(request) }
}

pub fn worst_case(request: &Request, target: &Target) -> Option<NanoUsd> {
    at(target, &worst_usage(request, target))
}

/// What a call that was cancelled before any output is taken to have used.
pub fn prompt_usage(request: &Request) -> Usage {
    Usage { input: request.estimated_input_tokens(), estimated: true, ..Usage::default() }
}
