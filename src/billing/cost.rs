//! What a call costs, and what it may cost, in integers.

use crate::api::params::decides;
use crate::api::request::Request;
use crate::config::{Kind, NanoUsd, Price, PriceList, Share, Target, TokenPrices};
use crate::provider::extras::{Extras, FastMode};
use crate::provider::usage::Usage;

const TOKENS_PER_PRICE: u128 = 1_000_000;
const DOLLAR: NanoUsd = 1_000_000_000;
/// Stands in for a model that a caller has named to OpenRouter, whose price is only known afterwards.
const DEAREST_PRICE: Price =
    Price { input: 150 * DOLLAR, cached_input: 150 * DOLLAR, cache_write: 150 * DOLLAR, output: 600 * DOLLAR };

/// In millionths of a nanodollar, so that a call is rounded only once.
type Unrounded = u128;

fn round(cost: Unrounded) -> NanoUsd {
    NanoUsd::try_from(cost.saturating_add(TOKENS_PER_PRICE / 2) / TOKENS_PER_PRICE).unwrap_or(NanoUsd::MAX)
}

/// `one_hour` counts the cache writes that last for an hour.
fn of_tokens(TokenPrices { usual, cache_write_1h }: TokenPrices, usage: &Usage, one_hour: u64) -> Unrounded {
    let one_hour = one_hour.min(usage.cache_write);
    let parts = [
        (usage.input, usual.input),
        (usage.cached_input, usual.cached_input),
        (usage.cache_write - one_hour, usual.cache_write),
        (one_hour, cache_write_1h),
        (usage.output, usual.output),
    ];
    parts.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price)).fold(0, u128::saturating_add)
}

fn of_one_prompt(prices: &PriceList, usage: &Usage, one_hour: u64) -> Unrounded {
    let long = prices.long_context.filter(|(above, _)| usage.all_input() > *above);
    of_tokens(long.map_or(prices.tokens, |(_, long)| long), usage, one_hour)
}

/// For a model of the provider that no target names.
fn at_dearest_model(target: &Target, prices: &PriceList, usage: &Usage, one_hour: u64) -> Unrounded {
    let models = target.model_prices.values().chain([prices]);
    models.map(|prices| of_one_prompt(prices, usage, one_hour)).max().unwrap_or(0)
}

/// An operator who sets the mode in `params` has priced the target for it.
fn in_mode(cost: Unrounded, mode: Option<FastMode>, target: &Target, prices: &PriceList) -> Unrounded {
    let Some(mode) = mode.filter(|mode| !decides(&target.params, mode.field())) else { return cost };
    let usual = if mode == FastMode::Speed { 6 * Share::WHOLE } else { 2 * Share::WHOLE };
    cost.saturating_mul(prices.fast_multiplier.unwrap_or(usual).into()) / u128::from(Share::WHOLE)
}

/// Each iteration has its own prompt, and perhaps its own model. `usage` includes them all.
fn of_call(target: &Target, prices: &PriceList, usage: &Usage, extras: &Extras) -> NanoUsd {
    let mut unlisted = *usage;
    let mut cost = 0;
    for iteration in &extras.iterations {
        let used = &iteration.usage;
        let one_hour = iteration.cache_write_1h;
        unlisted = unlisted.less(used);
        cost = u128::saturating_add(
            cost,
            match target.model_prices.get(&iteration.model) {
                _ if iteration.model == target.model => of_one_prompt(prices, used, one_hour),
                Some(other) => of_one_prompt(other, used, one_hour),
                None if iteration.is_other_model => at_dearest_model(target, prices, used, one_hour),
                None => of_one_prompt(prices, used, one_hour),
            },
        );
    }
    let tokens = cost.saturating_add(of_one_prompt(prices, &unlisted, extras.cache_write_1h));
    let searches = extras.searches.saturating_mul(prices.web_search);
    round(in_mode(tokens, extras.fast_mode, target, prices)).saturating_add(searches)
}

/// Rounded to the nearest nanodollar, once.
pub fn of(price: &Price, usage: &Usage) -> NanoUsd {
    round(of_tokens(TokenPrices { usual: *price, cache_write_1h: 0 }, usage, 0))
}

/// The cost by the target's prices, or the provider's own figure if that is higher or they are only estimated.
/// `None` where there is neither.
pub fn billed(target: &Target, usage: &Usage, extras: &Extras) -> Option<NanoUsd> {
    let prices = target.prices.as_ref().filter(|_| !target.is_price_estimated || extras.reported_cost.is_none());
    prices.map(|prices| of_call(target, prices, usage, extras)).max(extras.reported_cost)
}

pub(crate) fn baseline(target: &Target, usage: &Usage, extras: &Extras) -> Option<NanoUsd> {
    target.baseline_prices.as_ref().map(|prices| of_call(target, prices, usage, extras))
}

/// The usage if nothing is cached and the answer runs to its limit.
pub(crate) fn worst_usage(request: &Request, target: &Target) -> Usage {
    Usage { output: request.most_output_tokens(target), ..prompt_usage(request) }
}

pub fn worst_case(request: &Request, target: &Target) -> Option<NanoUsd> {
    estimate(request, target, &worst_usage(request, target))
}

/// What this usage would cost in the mode that the request asks for.
pub(crate) fn estimate(request: &Request, target: &Target, usage: &Usage) -> Option<NanoUsd> {
    let fast_mode = request.fast_mode().filter(|mode| request.passes_field(mode.field(), target));
    billed(target, usage, &Extras { fast_mode, ..Extras::default() })
}

/// The same, if the provider goes over to the dearest model that the request allows it.
pub(crate) fn ceiling(request: &Request, target: &Target, usage: &Usage) -> Option<NanoUsd> {
    let prices = target.prices.as_ref()?;
    let own = estimate(request, target, usage)?;
    let may_be_openrouter = matches!(target.provider.kind, Kind::Openrouter | Kind::Compatible);
    Some(if may_be_openrouter && request.passes_field("models", target) {
        own.max(of(&DEAREST_PRICE, usage))
    } else if request.passes_field("fallbacks", target) {
        own.saturating_add(round(at_dearest_model(target, prices, usage, 0)))
    } else {
        own
    })
}

/// What a call that was cancelled before any output is taken to have used.
pub(crate) fn prompt_usage(request: &Request) -> Usage {
    Usage { input: request.estimated_input_tokens(), estimated: true, ..Usage::default() }
}
