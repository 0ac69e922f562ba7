//! Targets: a model at a provider, with its prices, limits, breaker and timeouts.

pub(super) mod breaker;
mod limits;
mod passing;
pub(super) mod prices;
pub(super) mod timeouts;

use std::sync::Arc;

use self::breaker::BreakerSettings;
use self::prices::{ModelPrices, Price, PriceList};
use self::timeouts::Timeouts;
use crate::config::document::{Document, Params, Resume};
use crate::config::error::{ConfigError, require};
use crate::config::providers::clouds;
use crate::config::values::checks::{count, positive, positive_span};
use crate::config::values::names::{ByName, WILDCARD, each};
use crate::config::{Millis, Provider, Tenant};

const MOST_RETRIES: u64 = 10;

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub provider: Arc<Provider>,
    pub model: String,
    /// Its `model` is written as `*`. Each request gets a copy of it that names the model.
    pub passes_model: bool,
    /// `None` means that its cost is unknown, not that it is free.
    pub price: Option<Price>,
    /// That price and the baseline, in full.
    pub(crate) prices: Option<PriceList>,
    pub(crate) baseline_prices: Option<PriceList>,
    /// Where it passes the model through, and those prices are `"list"`.
    pub(crate) price_list: Option<Arc<ModelPrices>>,
    pub(crate) baseline_list: Option<Arc<ModelPrices>>,
    /// For the other models that a caller can get the provider to use.
    pub(crate) model_prices: Arc<ModelPrices>,
    pub(crate) max_output_tokens: u64,
    pub(crate) output_limit: Option<u64>,
    pub embedding_space: String,
    pub(crate) max_concurrency: Option<u64>,
    /// Its own rates and budget, under the name of the account that counts them.
    pub(crate) limits: Option<Arc<Tenant>>,
    pub(crate) retries: Option<u64>,
    pub(crate) check_every: Option<Millis>,
    pub resume: Resume,
    pub(crate) params: Params,
    pub breaker: BreakerSettings,
    pub timeouts: Timeouts,
}

pub(crate) fn resolve(document: &Document, providers: &ByName<Provider>) -> Result<ByName<Target>, ConfigError> {
    let shared_breaker = breaker::resolve("breaker", &document.breaker, BreakerSettings::default())?;
    let shared_timeouts = timeouts::resolve("timeouts", &document.timeouts, Timeouts::default())?;
    prices::check_shared(document)?;
    let lists = prices::Lists::of(document)?;
    let model_prices = lists.with_targets(document)?;
    each("targets", &document.targets.0, |at, name, written| {
        let provider = providers.get(&written.provider).ok_or_else(|| {
            ConfigError::unknown(format!("{at}.provider"), "provider", &written.provider, providers.keys())
        })?;
        let written_model = written.model.as_deref().unwrap_or(name).trim();
        let model = clouds::model_name(provider.kind, written_model);
        let passes_model = written_model == WILDCARD;
        let check_every = written.check_every.and_then(|every| every.0);
        let problem = "a check needs a model to ask for, and this target has none of its own; name one in `model`";
        require(!passes_model || check_every.is_none(), &format!("{at}.check_every"), problem)?;
        let problem = "a body is read before its target is known, so set it in the top-level timeouts";
        require(written.timeouts.upload.is_none(), &format!("{at}.timeouts.upload"), problem)?;
        require(!model.is_empty(), &format!("{at}.model"), "cannot be empty")?;
        check_params(at, &written.params)?;
        let price = |key, own: &Option<_>, shared: &Option<_>| {
            lists.for_target(&format!("{at}.{key}"), own.as_ref().or(shared.as_ref()), (&provider.name, written_model))
        };
        let (prices, price_list) = price("price", &written.price, &document.default_price)?;
        let (baseline_prices, baseline_list) =
            price("baseline_price", &written.baseline_price, &document.baseline_price)?;
        Ok(Target {
            name: name.to_owned(),
            provider: Arc::clone(provider),
            price: prices.map(|prices| prices.tokens.usual),
            prices,
            baseline_prices,
            model_prices: model_prices.get(written.provider.as_str()).cloned().unwrap_or_default(),
            max_output_tokens: positive(&format!("{at}.max_output_tokens"), written.max_output_tokens)?.unwrap_or(4096),
            output_limit: positive(&format!("{at}.output_limit"), written.output_limit)?,
            embedding_space: written.embedding_space.clone().unwrap_or_else(|| model.clone()),
            max_concurrency: positive(&format!("{at}.max_concurrency"), written.max_concurrency)?,
            limits: limits::resolve(at, name, written, prices.is_some() || price_list.is_some())?,
            retries: count(&format!("{at}.retries"), written.retries, 0..=MOST_RETRIES)?,
            check_every: positive_span(&format!("{at}.check_every"), check_every)?,
            resume: written.resume,
            params: written.params.clone(),
            breaker: breaker::resolve(&format!("{at}.breaker"), &written.breaker, shared_breaker)?,
            timeouts: timeouts::resolve(&format!("{at}.timeouts"), &written.timeouts, shared_timeouts)?,
            model,
            passes_model,
            price_list,
            baseline_list,
        })
    })
}

fn check_params(at: &str, params: &Params) -> Result<(), ConfigError> {
    let mut touched = params.set.keys().chain(&params.drop).chain(params.rename.keys()).chain(params.rename.values());
    let reserved = touched.any(|field| field == "model" || field == "stream");
    require(!reserved, &format!("{at}.params"), "cannot change \"model\" or \"stream\"")
}
