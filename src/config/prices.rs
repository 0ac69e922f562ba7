//! What a target's tokens, and the other things that its provider bills for, cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::document::{Document, LongContextSpec, PriceSpec};
use super::error::{ConfigError, require};
use super::units::{NanoUsd, Share, Usd};

/// Per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Price {
    pub input: NanoUsd,
    pub cached_input: NanoUsd,
    pub cache_write: NanoUsd,
    pub output: NanoUsd,
}

/// The same, with the one kind of token that `Price` lacks.
#[derive(Clone, Copy, Debug)]
pub struct TokenPrices {
    pub usual: Price,
    pub cache_write_1h: NanoUsd,
}

/// All that a configuration's `price` says.
#[derive(Clone, Copy, Debug)]
pub struct PriceList {
    pub tokens: TokenPrices,
    /// The prices of a call whose prompt has more than this many tokens.
    pub long_context: Option<(u64, TokenPrices)>,
    /// For one search.
    pub web_search: NanoUsd,
    /// In parts per million. `None` leaves it to the mode.
    pub fast_multiplier: Option<u64>,
}

/// By model, the prices of one provider's targets.
pub type ModelPrices = BTreeMap<String, PriceList>;

/// By provider.
pub(super) fn of_models(document: &Document) -> Result<BTreeMap<&str, Arc<ModelPrices>>, ConfigError> {
    let mut providers: BTreeMap<&str, ModelPrices> = BTreeMap::new();
    for (name, target) in &document.targets.0 {
        let model = target.model.as_deref().unwrap_or(name).trim();
        let prices = list(&format!("targets.{name}.price"), &target.price)?;
        providers.entry(&target.provider).or_default().extend(prices.map(|prices| (model.to_owned(), prices)));
    }
    Ok(providers.into_iter().map(|(provider, models)| (provider, Arc::new(models))).collect())
}

pub(super) fn list(field: &str, written: &Option<PriceSpec>) -> Result<Option<PriceList>, ConfigError> {
    let Some(written) = written else { return Ok(None) };
    require(written.input.is_some() || written.output.is_some(), field, "needs input, output or both")?;
    let input = or(written.input, 0);
    let usual = Price {
        input,
        cached_input: or(written.cached_input, input),
        cache_write: or(written.cache_write, input),
        output: or(written.output, 0),
    };
    let tokens = TokenPrices { usual, cache_write_1h: or(written.cache_write_1h, input.saturating_mul(2)) };
    let multiplier = written.fast_multiplier.map(|multiplier| multiplier.0);
    let is_sane = multiplier.is_none_or(|multiplier| (1.0..=100.0).contains(&multiplier));
    require(is_sane, &format!("{field}.fast_multiplier"), "must be from 1 to 100")?;
    Ok(Some(PriceList {
        tokens,
        long_context: written.long_context.as_ref().map(|long| long_context(field, long, tokens)).transpose()?,
        web_search: or(written.web_search, 0),
        fast_multiplier: multiplier.map(|multiplier| (multiplier * Share::WHOLE as f64).round() as u64),
    }))
}

/// Vendors price the cache as a multiple of the input, so a cache price that is left out rises with the input's.
fn long_context(at: &str, written: &LongContextSpec, base: TokenPrices) -> Result<(u64, TokenPrices), ConfigError> {
    let has_price = written.input.is_some() || written.output.is_some();
    require(has_price, &format!("{at}.long_context"), "needs input, output or both")?;
    let input = or(written.input, base.usual.input);
    let raised = |price: NanoUsd| {
        let scaled = (u128::from(price) * u128::from(input)).checked_div(base.usual.input.into());
        scaled.map_or(price.max(input), |scaled| NanoUsd::try_from(scaled).unwrap_or(NanoUsd::MAX))
    };
    let usual = Price {
        input,
        cached_input: or(written.cached_input, raised(base.usual.cached_input)),
        cache_write: or(written.cache_write, raised(base.usual.cache_write)),
        output: or(written.output, base.usual.output),
    };
    Ok((
        written.above.0,
        TokenPrices { usual, cache_write_1h: or(written.cache_write_1h, raised(base.cache_write_1h)) },
    ))
}

fn or(written: Option<Usd>, default: NanoUsd) -> NanoUsd {
    written.map_or(default, |usd| usd.0)
}
