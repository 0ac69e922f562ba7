//! What a target's tokens, and the other things that its provider bills for, cost.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::config::WILDCARD;
use crate::config::document::{Document, LongContextSpec, PriceSpec};
use crate::config::error::{ConfigError, nearest, require};
use crate::config::values::units::{Named, NanoUsd, Share, Usd};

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
pub(crate) struct TokenPrices {
    pub usual: Price,
    pub cache_write_1h: NanoUsd,
}

/// All that a configuration's `price` says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PriceList {
    pub tokens: TokenPrices,
    /// The prices of a call whose prompt has more than this many tokens.
    pub long_context: Option<(u64, TokenPrices)>,
    /// For one search.
    pub web_search: NanoUsd,
    /// In parts per million. `None` leaves it to the mode.
    pub fast_multiplier: Option<u64>,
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
    /// The provider's list price, from a dated table in the command.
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

/// A model's entry in a list, under its own name or else under that name without a date or a revision.
pub fn find<'l, T>(list: &'l BTreeMap<String, T>, model: &str) -> Option<(&'l String, &'l T)> {
    let lower = model.to_ascii_lowercase();
    let mut names = std::iter::successors(Some(lower.as_str()), |name| without_version(name));
    list.get_key_value(model).or_else(|| names.find_map(|name| list.get_key_value(name)))
}

/// `9` stands for any digit. A plain number is no version: `claude-opus-4-1` is not `claude-opus-4`.
fn without_version(name: &str) -> Option<&str> {
    ["-latest", "-9999-99-99", "-99999999", "@99999999", ":9", "-v1"].into_iter().find_map(|form| {
        let (rest, end) = name.split_at_checked(name.len().checked_sub(form.len())?)?;
        let fits = |(wanted, found): (u8, u8)| if wanted == b'9' { found.is_ascii_digit() } else { wanted == found };
        form.bytes().zip(end.bytes()).all(fits).then_some(rest)
    })
}

/// By provider, what `"list"` stands for.
pub(crate) struct Lists<'d>(BTreeMap<&'d str, Arc<ModelPrices>>);

/// A target's one price, or its list where it passes the model through.
type TargetPrices = (Option<PriceList>, Option<Arc<ModelPrices>>);

impl<'d> Lists<'d> {
    pub(crate) fn of(document: &'d Document) -> Result<Self, ConfigError> {
        let list = |(provider, models): (&'d String, &Named<PriceSpec>)| {
            let at = format!("price_lists.{provider}");
            if !document.providers.0.contains_key(provider) {
                return Err(ConfigError::unknown(at, "provider", provider, document.providers.0.keys()));
            }
            let entry = |(model, price): (&String, _)| Ok((model.clone(), resolve(&format!("{at}.{model}"), price)?));
            Ok((provider.as_str(), Arc::new(models.0.iter().map(entry).collect::<Result<_, _>>()?)))
        };
        document.price_lists.0.iter().map(list).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn for_target(
        &self,
        field: &str,
        written: Option<&PriceSpec>,
        (provider, model): (&str, &str),
    ) -> Result<TargetPrices, ConfigError> {
        let Some(written) = written else { return Ok((None, None)) };
        if !written.is_list {
            return Ok((Some(resolve(field, written)?), None));
        }
        let list = self.0.get(provider);
        if model == WILDCARD && list.is_some() {
            return Ok((None, list.cloned()));
        }
        let found = list.and_then(|list| find(list, model)).map(|(_, prices)| (Some(*prices), None));
        found.ok_or_else(|| {
            let known = list.into_iter().flat_map(|list| list.keys().map(String::as_str));
            let advice = nearest(model, known).map(|name| format!("did you mean {name:?}? Or ")).unwrap_or_default();
            let problem = format!("provider {provider:?} has no list price for the model {model:?}");
            ConfigError::new(field, format!("{problem}; {advice}write its price, or add it to price_lists"))
        })
    }

    /// By provider, the listed prices and those of its targets.
    pub(crate) fn with_targets(
        &self,
        document: &'d Document,
    ) -> Result<BTreeMap<&'d str, Arc<ModelPrices>>, ConfigError> {
        let mut providers = self.0.clone();
        for (name, target) in &document.targets.0 {
            if let Some(written) = target.price.as_ref().filter(|written| !written.is_list) {
                let model = target.model.as_deref().unwrap_or(name).trim().to_owned();
                let prices = resolve(&format!("targets.{name}.price"), written)?;
                Arc::make_mut(providers.entry(&target.provider).or_default()).insert(model, prices);
            }
        }
        Ok(providers)
    }
}

/// Checks the top-level prices, which may apply to no target.
pub(crate) fn check_shared(document: &Document) -> Result<(), ConfigError> {
    for (field, written) in [("default_price", &document.default_price), ("baseline_price", &document.baseline_price)] {
        written.iter().filter(|written| !written.is_list).try_for_each(|written| resolve(field, written).map(drop))?;
    }
    Ok(())
}

fn resolve(field: &str, written: &PriceSpec) -> Result<PriceList, ConfigError> {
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
    Ok(PriceList {
        tokens,
        long_context: written.long_context.as_ref().map(|long| long_context(field, long, tokens)).transpose()?,
        web_search: or(written.web_search, 0),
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
