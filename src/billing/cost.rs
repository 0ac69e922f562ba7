//! What a call costs, and what it may cost, in integers.

use crate::api::request::Request;
use crate::config::{Kind, NanoUsd, Price, PriceList, Share, Target, TokenPrices, Unit};
use crate::fit::output::OutputCap;
use crate::provider::extras::Extras;
use crate::provider::tier::Tier;
use crate::provider::units::Units;
use crate::provider::usage::Usage;
use crate::syntax::json::Json;

pub(super) const TOKENS_PER_PRICE: u128 = 1_000_000;
const DOLLAR: NanoUsd = 1_000_000_000;
/// Stands in for a model that a caller has named to OpenRouter, and that has no listed price.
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

/// In parts per million of the usual price.
fn multiplier(tier: Tier, target: &Target, prices: &PriceList) -> u128 {
    u128::from(match tier {
        // At Groq, flex only raises the rate limits.
        Tier::Flex if target.provider.kind != Kind::Groq => Share::WHOLE / 2,
        Tier::Usual | Tier::Flex => Share::WHOLE,
        Tier::Priority => prices.fast_multiplier.unwrap_or(2 * Share::WHOLE),
        Tier::FastSpeed => prices.fast_multiplier.unwrap_or(6 * Share::WHOLE),
        Tier::Ultrafast => 6 * Share::WHOLE,
    })
}

/// An operator who sets a tier in `params`, and writes the target's price, has priced it for that tier.
fn in_tier(cost: Unrounded, named: Option<Tier>, target: &Target, prices: &PriceList) -> Unrounded {
    let operators = Tier::set_in(&target.params);
    let Some(served) = named.or(operators) else { return cost };
    let priced = operators.filter(|_| prices.is_targets_own).unwrap_or(Tier::Usual);
    cost.saturating_mul(multiplier(served, target, prices)) / multiplier(priced, target, prices)
}

/// `None` where no price covers the call, or where what its price goes by is unknown.
fn of_call(target: &Target, prices: &PriceList, usage: &Usage, extras: &Extras) -> Option<NanoUsd> {
    let per_request = prices.units.get(Unit::Request);
    let Some(units) = &extras.units else {
        let is_priced = !prices.has_only_units || per_request.is_some();
        return is_priced.then(|| of_text(target, prices, usage, extras).saturating_add(per_request.unwrap_or(0)));
    };
    let of_units = |unit: Unit, price: NanoUsd, count: u64| {
        (u128::from(price) * u128::from(count)).saturating_mul(TOKENS_PER_PRICE) / u128::from(unit.size())
    };
    let of_amount = match Unit::of(units.task).and_then(|unit| Some((unit, prices.units.get(unit)?))) {
        Some((_, 0)) => 0,
        Some((unit, price)) => of_units(unit, price, units.amount?),
        None if per_request.is_some() => 0,
        None if !prices.has_only_units && (units.has_tokens || prices.tokens.usual == Price::default()) => 0,
        None => return None,
    };
    let of_requests = of_units(Unit::Request, per_request.unwrap_or(0), units.requests);
    Some(round(of_amount.saturating_add(of_requests).saturating_add(of_mixed_tokens(prices, usage, units))))
}

/// Text, audio and images may each have their own price.
fn of_mixed_tokens(prices: &PriceList, usage: &Usage, units: &Units) -> Unrounded {
    let (input, output) = units.media_among(usage.input, usage.output);
    let media = Usage { input, output, ..Usage::default() };
    let text = prices.tokens.usual;
    let usual = Price {
        input: prices.media_input.unwrap_or(text.input),
        output: prices.media_output.unwrap_or(text.output),
        ..text
    };
    of_one_prompt(prices, &usage.less(&media), 0).saturating_add(of_tokens(
        TokenPrices { usual, ..prices.tokens },
        &media,
        0,
    ))
}

/// Each iteration has its own prompt, and perhaps its own model. `usage` includes them all.
fn of_text(target: &Target, prices: &PriceList, usage: &Usage, extras: &Extras) -> NanoUsd {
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
    round(in_tier(tokens, extras.tier, target, prices)).saturating_add(searches)
}

/// Rounded to the nearest nanodollar, once.
pub fn of(price: &Price, usage: &Usage) -> NanoUsd {
    round(of_tokens(TokenPrices { usual: *price, cache_write_1h: 0 }, usage, 0))
}

/// The cost by the target's prices, or the provider's own figure if that is higher or they are only estimated.
/// `None` where there is neither.
pub fn billed(target: &Target, usage: &Usage, extras: &Extras) -> Option<NanoUsd> {
    if target.provider.takes_clients_key() {
        return Some(0);
    }
    let prices = target.prices.as_ref().filter(|_| !target.is_price_estimated || extras.reported_cost.is_none());
    prices.and_then(|prices| of_call(target, prices, usage, extras)).max(extras.reported_cost)
}

pub(crate) fn baseline(target: &Target, usage: &Usage, extras: &Extras) -> Option<NanoUsd> {
    target.baseline_prices.as_ref().and_then(|prices| of_call(target, prices, usage, extras))
}

/// For a call whose usage will never be known: nothing is cached, and the answer runs to its limit.
pub(crate) fn worst_usage(request: &Request, target: &Target, cap: Option<OutputCap>) -> Usage {
    let output = request.output_bounds(target);
    let limit = cap.map_or(output.highest, |cap| cap.tokens);
    Usage { output: limit.saturating_mul(output.answers), ..prompt_usage(request) }
}

/// The cost of the estimated prompt and the request's whole output limit, by which targets are compared.
pub fn worst_case(request: &Request, target: &Target) -> Option<NanoUsd> {
    if let Some((usage, units)) = request.expected_use() {
        return billed(target, &usage, &Extras { units: Some(units), ..Extras::default() });
    }
    estimate(request, target, &Usage { output: request.assumed_output_tokens(target), ..prompt_usage(request) })
}

/// What this usage would cost in the tier that the request asks for. A cheaper tier may not be granted.
pub(super) fn estimate(request: &Request, target: &Target, usage: &Usage) -> Option<NanoUsd> {
    let tier = request.tier_at(target).map(|tier| if tier == Tier::Flex { Tier::Usual } else { tier });
    billed(target, usage, &Extras { tier, ..Extras::default() })
}

/// The same, if the provider goes over to the dearest model that the request allows it.
fn on_dearest_model(request: &Request, target: &Target, usage: &Usage) -> Option<NanoUsd> {
    let prices = target.prices.as_ref()?;
    let mut cost = estimate(request, target, usage)?;
    if let Some(models) = request.passed_field("models", target).filter(|_| may_be_openrouter(target)) {
        let of_model = |model: Json| match target.model_prices.get(model.escaped()) {
            Some(listed) => round(of_one_prompt(listed, usage, 0)),
            None => of(&DEAREST_PRICE, usage),
        };
        models.each(|model| cost = cost.max(of_model(model)));
    } else if request.passed_field("fallbacks", target).is_some() {
        cost = cost.saturating_add(round(at_dearest_model(target, prices, usage, 0)));
    }
    Some(cost)
}

fn may_be_openrouter(target: &Target) -> bool {
    matches!(target.provider.kind, Kind::Openrouter | Kind::Compatible)
}

/// The most that a call with this many tokens can cost, whether or not its prompt is written to the provider's cache.
pub(super) fn ceiling(request: &Request, target: &Target, input: u64, output: u64) -> Option<NanoUsd> {
    let uncached = on_dearest_model(request, target, &Usage { input, output, ..Usage::default() })?;
    let written = on_dearest_model(request, target, &Usage { cache_write: input, output, ..Usage::default() })?;
    let TokenPrices { usual, cache_write_1h } = target.prices.as_ref()?.tokens;
    let per_token = if request.prompt_bounds().is_cached_for_an_hour { cache_write_1h } else { 0 };
    let for_an_hour = round(u128::from(per_token.saturating_sub(usual.cache_write)) * u128::from(input));
    Some(uncached.max(written.saturating_add(for_an_hour)))
}

/// What a call that was cancelled before any output is taken to have used.
pub(crate) fn prompt_usage(request: &Request) -> Usage {
    Usage { input: request.estimated_input_tokens(), estimated: true, ..Usage::default() }
}
