//! What a target's tokens, and the other things that its provider bills for, cost.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::unit_prices::UnitPrices;
use crate::config::document::{Document, LongContextSpec, PriceSpec};
use crate::config::error::{ConfigError, require};
use crate::config::values::units::{NanoUsd, Share, Usd};

/// What both OpenAI and Anthropic ask for one search.
const USUAL_SEARCH_PRICE: NanoUsd = 10_000_000;
/// A tenth of the cheapest price for a million tokens, and above the dearest for one token.
const LOWEST_PRICE: NanoUsd = 1_000_000;
/// No discount makes a price this many times lower than the catalog's.
const DEEPEST_DISCOUNT: u64 = 500;

/// Per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub input: NanoUsd,
    pub cached_input: NanoUsd,
    pub cache_write: NanoUsd,
    pub output: NanoUsd,
}

/// The same, with the one kind of token that `Price` lacks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TokenPrices {
    pub usual: Price,
    pub cache_write_1h: NanoUsd,
}

/// All that a configuration's `price` says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PriceList {
    pub tokens: TokenPrices,
    /// It names no price for tokens, so a call that none of `units` covers has an unknown cost.
    pub has_only_units: bool,
    pub units: UnitPrices,
    /// For a million tokens of audio or images, where those differ from text.
    pub media_input: Option<NanoUsd>,
    pub media_output: Option<NanoUsd>,
    /// The prices of a call whose prompt has more than this many tokens.
    pub long_context: Option<(u64, TokenPrices)>,
    /// For one search.
    pub web_search: NanoUsd,
    /// In parts per million. `None` leaves it to the mode.
    pub fast_multiplier: Option<u64>,
    /// The operator wrote it for this target, and not for the model.
    pub is_targets_own: bool,
}

/// What stands in for the keys that a written price leaves out.
#[derive(Clone, Copy, Default)]
pub(super) struct KnownModel {
    pub listed: Option<PriceList>,
    pub has_no_output: bool,
}

/// By model, the prices of one provider's targets.
pub(crate) type ModelPrices = BTreeMap<String, PriceList>;

/// The written form of a price, for the schema.
#[cfg(not(target_family = "wasm"))]
#[derive(schemars::JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code)]
pub(crate) enum PriceOrList {
    Price(Box<PriceSpec>),
    /// The provider's list price, from the catalog.
    List(#[schemars(extend("const" = "list"))] String),
}

/// Not an untagged enum, which would hide the field and the cause of an error inside a price.
pub(crate) fn price_or_list<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PriceSpec>, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = Option<PriceSpec>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object of prices, or \"list\"")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_str<E: Error>(self, word: &str) -> Result<Self::Value, E> {
            let list = (word == "list").then(|| PriceSpec { is_list: true, ..PriceSpec::default() });
            list.map(Some).ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
        }

        fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
            PriceSpec::deserialize(MapAccessDeserializer::new(entries)).map(Some)
        }
    }

    input.deserialize_any(Either)
}

/// Checks the top-level prices, which may apply to no target.
pub(crate) fn check_shared(document: &Document) -> Result<(), ConfigError> {
    for (field, written) in [("default_price", &document.default_price), ("baseline_price", &document.baseline_price)] {
        written.iter().filter(|written| !written.is_list).try_for_each(|written| resolve(field, written).map(drop))?;
    }
    Ok(())
}

/// A price that an operator wrote. Nothing in it is free unless it says so.
pub(super) fn resolve_written(field: &str, written: &PriceSpec, model: KnownModel) -> Result<PriceList, ConfigError> {
    let model = KnownModel { listed: model.listed.filter(|listed| !listed.has_only_units), ..model };
    let listed = model.listed.map(|listed| listed.tokens.usual);
    let long = written.long_context.as_ref();
    for (key, price, listed) in [
        ("input", written.input, listed.map(|listed| listed.input)),
        ("output", written.output, listed.map(|listed| listed.output)),
        ("cache_write", written.cache_write, None),
        ("cache_write_1h", written.cache_write_1h, None),
        ("cached_input", written.cached_input, None),
        ("media_input", written.media_input, None),
        ("media_output", written.media_output, None),
        ("long_context.input", long.and_then(|long| long.input), None),
        ("long_context.output", long.and_then(|long| long.output), None),
    ] {
        let lowest = LOWEST_PRICE.max(listed.unwrap_or(0) / DEEPEST_DISCOUNT);
        let problem = "is too low for a million tokens; multiply a price for one token by 1,000,000, \
                       and one for a thousand by 1,000";
        require(price.is_none_or(|price| price.0 == 0 || price.0 >= lowest), &format!("{field}.{key}"), problem)?;
    }
    let is_for_million = written.per_million_characters.is_none_or(|price| price.0 == 0 || price.0 >= LOWEST_PRICE);
    let problem = "is too low; multiply a price for one character by 1,000,000";
    require(is_for_million, &format!("{field}.per_million_characters"), problem)?;
    if written.input.is_none() && written.output.is_none() {
        let problem = "needs input and output, or per_image, per_minute, per_million_characters or per_request";
        require(UnitPrices::of(written).first().is_some(), field, problem)?;
        return resolve(field, written);
    }
    let or_listed = |key: &str, price: Option<Usd>, listed: Option<NanoUsd>| {
        let problem =
            format!("needs {key} too, since the catalog has no price for this model; write 0 if that is free");
        price.or(listed.map(Usd)).map(Some).ok_or_else(|| ConfigError::new(field, problem))
    };
    let is_free = listed.is_none() && written.input.is_some_and(|input| input.0 == 0);
    let has_no_output = model.has_no_output || is_free;
    let input = or_listed("input", written.input, listed.map(|listed| listed.input))?;
    let output = or_listed("output", written.output, if has_no_output { Some(0) } else { listed.map(|it| it.output) })?;
    let own = resolve(field, &PriceSpec { input, output, ..written.clone() })?;
    let is_half = written.input.is_none() || written.output.is_none();
    let Some(listed) = model.listed.filter(|_| is_half) else { return Ok(own) };
    let complete = |listed| with_other_half(written, own.tokens, listed);
    let long_context = own.long_context.or(listed.long_context.map(|(above, listed)| (above, complete(listed))));
    let media_input = own.media_input.or(listed.media_input.filter(|_| written.input.is_none()));
    let media_output = own.media_output.or(listed.media_output.filter(|_| written.output.is_none()));
    Ok(PriceList { tokens: complete(listed.tokens), long_context, media_input, media_output, ..own })
}

/// The cache's prices go with the input's.
fn with_other_half(written: &PriceSpec, own: TokenPrices, listed: TokenPrices) -> TokenPrices {
    if written.input.is_some() {
        return TokenPrices { usual: Price { output: listed.usual.output, ..own.usual }, ..own };
    }
    let usual = Price {
        input: listed.usual.input,
        cached_input: or(written.cached_input, listed.usual.cached_input),
        cache_write: or(written.cache_write, listed.usual.cache_write),
        output: own.usual.output,
    };
    TokenPrices { usual, cache_write_1h: or(written.cache_write_1h, listed.cache_write_1h) }
}

pub(super) fn resolve(field: &str, written: &PriceSpec) -> Result<PriceList, ConfigError> {
    let units = UnitPrices::of(written);
    let has_tokens = written.input.is_some() || written.output.is_some();
    let has_media = written.media_input.is_some() || written.media_output.is_some();
    require(has_tokens || (units.first().is_some() && !has_media), field, "needs input, output or both")?;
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
    Ok(PriceList {
        tokens,
        has_only_units: !has_tokens,
        units,
        media_input: written.media_input.map(|price| price.0),
        media_output: written.media_output.map(|price| price.0),
        long_context: written.long_context.as_ref().map(|long| long_context(field, long, tokens)).transpose()?,
        web_search: or(written.web_search, USUAL_SEARCH_PRICE),
        is_targets_own: false,
        fast_multiplier: multiplier.map(|multiplier| (multiplier * Share::WHOLE as f64).round() as u64),
    })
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
