//! Targets: a model at a provider, with its prices, limits, breaker and timeouts.

pub(super) mod breaker;
mod checks;
mod limits;
mod listed_prices;
mod model;
pub(super) mod passing;
pub(super) mod prices;
pub(super) mod timeouts;
pub(super) mod unit_prices;

use std::sync::Arc;

use self::breaker::BreakerSettings;
use self::checks::CheckSettings;
use self::listed_prices::{ListedPrices, Lists, TargetPrices};
use self::model::Listing;
use self::prices::{ModelPrices, Price, PriceList};
use self::timeouts::Timeouts;
use crate::catalog::{Abilities, Model};
use crate::config::document::{Document, Params, Resume};
use crate::config::error::{ConfigError, require};
use crate::config::providers::clouds;
use crate::config::values::checks::{count, positive};
use crate::config::values::names::{ByName, WILDCARD, each};
use crate::config::{Provider, Tenant};

const MOST_RETRIES: u64 = 10;

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub provider: Arc<Provider>,
    pub model: String,
    /// Its `model` is written as `*`. Each request gets a copy of it that names the model.
    pub passes_model: bool,
    pub base_model: Option<String>,
    /// What the catalog says of the model.
    pub catalog: Model,
    /// These three are the configuration's own, which override the catalog.
    pub output_limit: Option<u64>,
    pub context_window: Option<u64>,
    pub(crate) lacks: Option<Abilities>,
    /// `None` means that its cost is unknown, not that it is free.
    pub price: Option<Price>,
    /// The price is a relative's, since the catalog has none for the model itself.
    pub is_price_estimated: bool,
    /// That price and the baseline, in full.
    pub(crate) prices: Option<PriceList>,
    pub(crate) baseline_prices: Option<PriceList>,
    /// Where it passes the model through, and those prices are listed ones.
    pub(crate) price_list: Option<ListedPrices>,
    pub(crate) baseline_list: Option<ListedPrices>,
    /// For the other models that a caller can get the provider to use.
    pub(crate) model_prices: Arc<ModelPrices>,
    /// As it is written.
    pub(crate) max_output_tokens: Option<u64>,
    pub embedding_space: String,
    pub(crate) max_concurrency: Option<u64>,
    /// Its own rates and budget, under the name of the account that counts them.
    pub(crate) limits: Option<Arc<Tenant>>,
    pub(crate) retries: Option<u64>,
    pub(crate) checks: Option<CheckSettings>,
    /// `None` leaves it to what is known of the model.
    pub resume: Option<Resume>,
    pub(crate) params: Params,
    pub breaker: BreakerSettings,
    pub timeouts: Timeouts,
}

impl Target {
    /// The output that estimates assume.
    pub(crate) fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens.unwrap_or(4096)
    }
}

pub(crate) fn resolve(document: &Document, providers: &ByName<Provider>) -> Result<ByName<Target>, ConfigError> {
    let shared_breaker = breaker::resolve("breaker", &document.breaker, BreakerSettings::default())?;
    let shared_timeouts = timeouts::resolve("timeouts", &document.timeouts, Timeouts::default())?;
    prices::check_shared(document)?;
    let lists = Lists::of(document, providers)?;
    let model_prices = lists.with_targets(document, providers)?;
    let routed = checks::routed_targets(document);
    each("targets", &document.targets.0, |at, name, written| {
        let provider = providers.get(&written.provider).ok_or_else(|| {
            ConfigError::unknown(format!("{at}.provider"), "provider", &written.provider, providers.keys())
        })?;
        let written_model = written.model.as_deref().unwrap_or(name).trim();
        let model = clouds::model_name(provider.kind, written_model);
        let passes_model = written_model == WILDCARD;
        let problem = "a body is read before its target is known, so set it in the top-level timeouts";
        require(written.timeouts.upload.is_none(), &format!("{at}.timeouts.upload"), problem)?;
        require(!model.is_empty(), &format!("{at}.model"), "cannot be empty")?;
        check_params(at, &written.params)?;
        let problem = "describes one model, and this target passes each client's own";
        require(!passes_model || written.base_model.is_none(), &format!("{at}.base_model"), problem)?;
        let listing = Listing::of(at, written, provider, written_model)?;
        let price = |key, price| {
            lists.for_target(
                &format!("{at}.{key}"),
                price,
                &provider.name,
                (listing, listing.known_model(written, provider)),
            )
        };
        let own = match written.price.as_ref().or(document.default_price.as_ref()) {
            _ if provider.takes_clients_key() => {
                let problem = "the client pays this provider itself, so a call costs the gateway nothing";
                require(written.price.is_none(), &format!("{at}.price"), problem)?;
                TargetPrices::free()
            }
            Some(written) => price("price", written)?,
            None => lists.by_default(&provider.name, listing),
        };
        let baseline = written.baseline_price.as_ref().or(document.baseline_price.as_ref());
        let baseline = baseline.map(|written| price("baseline_price", written)).transpose()?.unwrap_or_default();
        Ok(Target {
            name: name.to_owned(),
            provider: Arc::clone(provider),
            base_model: written.base_model.as_ref().map(|_| listing.name.to_owned()),
            catalog: if passes_model { Model::default() } else { listing.describe() },
            context_window: positive(&format!("{at}.context_window"), written.context_window)?,
            lacks: written.lacks.as_deref().map(model::abilities),
            price: own.prices.map(|prices| prices.tokens.usual),
            is_price_estimated: own.is_estimated,
            prices: own.prices,
            baseline_prices: baseline.prices,
            model_prices: model_prices.get(written.provider.as_str()).cloned().unwrap_or_default(),
            max_output_tokens: positive(&format!("{at}.max_output_tokens"), written.max_output_tokens)?,
            output_limit: positive(&format!("{at}.output_limit"), written.output_limit)?,
            embedding_space: written.embedding_space.clone().unwrap_or_else(|| model.clone()),
            max_concurrency: positive(&format!("{at}.max_concurrency"), written.max_concurrency)?,
            limits: limits::resolve(at, name, written, own.prices.is_some() || own.by_model.is_some())?,
            retries: count(&format!("{at}.retries"), written.retries, 0..=MOST_RETRIES)?,
            checks: checks::resolve(at, written, provider, routed.contains(name))?,
            resume: written.resume,
            params: written.params.clone(),
            breaker: breaker::resolve(&format!("{at}.breaker"), &written.breaker, shared_breaker)?,
            timeouts: timeouts::resolve(&format!("{at}.timeouts"), &written.timeouts, shared_timeouts)?,
            model,
            passes_model,
            price_list: own.by_model,
            baseline_list: baseline.by_model,
        })
    })
}

impl Params {
    /// The fields that it may put into a request.
    pub(crate) fn given_names(&self) -> impl Iterator<Item = &String> {
        self.set.keys().chain(self.default.keys()).chain(self.rename.values())
    }
}

fn check_params(at: &str, params: &Params) -> Result<(), ConfigError> {
    let mut touched = params.given_names().chain(&params.drop).chain(params.rename.keys());
    let reserved = touched.any(|field| field == "model" || field == "stream");
    require(!reserved, &format!("{at}.params"), "cannot change \"model\" or \"stream\"")
}
