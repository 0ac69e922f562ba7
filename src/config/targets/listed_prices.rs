//! The prices that are looked up by a model's name: those of `price_lists`, and then the catalog's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model::Listing;
use super::prices::{KnownModel, ModelPrices, PriceList, resolve, resolve_written};
use crate::catalog::{Entry, List, Task, names};
use crate::collect::InsertEach;
use crate::config::document::{Document, PriceSpec, TargetSpec};
use crate::config::error::{ConfigError, nearest};
use crate::config::values::names::ByName;
use crate::config::{Api, Provider, WILDCARD};

/// One provider's listed prices.
#[derive(Clone, Debug)]
pub(crate) struct ListedPrices {
    prices: Arc<ModelPrices>,
    models: Option<&'static List>,
}

#[derive(Default)]
pub(super) struct TargetPrices {
    pub prices: Option<PriceList>,
    /// They are a relative's.
    pub is_estimated: bool,
    /// For a target that passes the model through.
    pub by_model: Option<ListedPrices>,
}

impl TargetPrices {
    pub(super) fn free() -> Self {
        let prices = PriceList { is_targets_own: true, ..PriceList::default() };
        Self { prices: Some(prices), ..Self::default() }
    }
}

impl ListedPrices {
    /// A model that is not listed costs as much as the dearest of its peers, so that it never reads as free.
    pub(super) fn of(&self, model: &str) -> TargetPrices {
        let own = self.own(model);
        let dearest = || {
            let peers = self.models?.price_peers(model).into_iter().filter_map(|peer| self.own(peer));
            peers.max_by_key(|prices| {
                let of_unit = prices.units.first().map(|(_, price)| price);
                (prices.tokens.usual.output, prices.tokens.usual.input, of_unit)
            })
        };
        let prices = own.or_else(dearest);
        TargetPrices { prices, is_estimated: own.is_none() && prices.is_some(), by_model: None }
    }

    fn own(&self, model: &str) -> Option<PriceList> {
        let lower = model.to_ascii_lowercase();
        [model].into_iter().chain(names::spellings(&lower)).find_map(|name| self.prices.get(name)).copied()
    }
}

pub(super) fn in_catalog(entry: &Entry) -> Option<PriceList> {
    resolve("", &serde_json::from_str(entry.price?.get()).ok()?).ok()
}

impl Listing<'_> {
    /// A target's other settings may show that it writes nothing.
    pub(super) fn known_model(self, target: &TargetSpec, provider: &Provider) -> KnownModel {
        let known = known_model(self);
        let only_reads =
            provider.apis.iter().all(|api| matches!(api, Api::Embeddings | Api::Rerank | Api::Moderations));
        KnownModel { has_no_output: known.has_no_output || target.embedding_space.is_some() || only_reads, ..known }
    }
}

fn known_model(listing: Listing) -> KnownModel {
    let entry = listing.list.and_then(|list| list.find(listing.name, |entry| entry.price.is_some()));
    let model = listing.describe();
    let has_no_output = model.embeds || matches!(model.task, Some(Task::Rerank | Task::Moderations));
    KnownModel { listed: entry.and_then(in_catalog), has_no_output }
}

/// By provider.
pub(super) struct Lists<'d>(BTreeMap<&'d str, ListedPrices>);

impl<'d> Lists<'d> {
    pub(super) fn of(document: &'d Document, providers: &'d ByName<Provider>) -> Result<Self, ConfigError> {
        if let Some(name) = document.price_lists.0.keys().find(|name| !providers.contains_key(*name)) {
            return Err(ConfigError::unknown(format!("price_lists.{name}"), "provider", name, providers.keys()));
        }
        let mut lists = BTreeMap::new();
        for (name, provider) in providers {
            let models = provider.models().filter(|_| needs_catalog(document, name));
            let entries = models.into_iter().flat_map(List::entries);
            let mut prices: ModelPrices =
                entries.filter_map(|(model, entry)| Some((model.to_owned(), in_catalog(entry)?))).insert_each();
            for (model, price) in document.price_lists.0.get(name).into_iter().flat_map(|written| &written.0) {
                let known = known_model(Listing { list: provider.models(), name: model });
                prices.insert(model.clone(), resolve_written(&format!("price_lists.{name}.{model}"), price, known)?);
            }
            if !prices.is_empty() {
                lists.insert(name.as_str(), ListedPrices { prices: Arc::new(prices), models });
            }
        }
        Ok(Self(lists))
    }

    /// For a target whose price nobody wrote.
    pub(super) fn by_default(&self, provider: &str, listing: Listing) -> TargetPrices {
        let list = self.0.get(provider);
        if listing.name == WILDCARD {
            return TargetPrices { by_model: list.cloned(), ..TargetPrices::default() };
        }
        // A `base_model` may be in another vendor's list.
        let elsewhere = || known_model(listing).listed;
        match list.and_then(|list| list.own(listing.name)).or_else(elsewhere) {
            None => list.map(|list| list.of(listing.name)).unwrap_or_default(),
            prices => TargetPrices { prices, ..TargetPrices::default() },
        }
    }

    /// A price of `"list"` asks for the model's own, so a misspelt name is an error and gets no estimate.
    pub(super) fn for_target(
        &self,
        field: &str,
        written: &PriceSpec,
        provider: &str,
        (listing, known): (Listing, KnownModel),
    ) -> Result<TargetPrices, ConfigError> {
        if !written.is_list {
            let prices = PriceList { is_targets_own: true, ..resolve_written(field, written, known)? };
            return Ok(TargetPrices { prices: Some(prices), ..TargetPrices::default() });
        }
        let found = self.by_default(provider, listing);
        if found.by_model.is_some() || (found.prices.is_some() && !found.is_estimated) {
            return Ok(found);
        }
        let model = listing.name;
        let known = self.0.get(provider).into_iter().flat_map(|list| list.prices.keys().map(String::as_str));
        let advice = nearest(model, known).map(|name| format!("did you mean {name:?}? Or ")).unwrap_or_default();
        let problem = format!("provider {provider:?} has no list price for the model {model:?}");
        Err(ConfigError::new(field, format!("{problem}; {advice}write its price, or add it to price_lists")))
    }

    /// By provider, the listed prices and those of its targets.
    pub(super) fn with_targets(
        &self,
        document: &'d Document,
        all: &ByName<Provider>,
    ) -> Result<BTreeMap<&'d str, Arc<ModelPrices>>, ConfigError> {
        let mut providers: BTreeMap<_, _> =
            self.0.iter().map(|(name, list)| (*name, Arc::clone(&list.prices))).insert_each();
        for (name, target) in &document.targets.0 {
            let written = target.price.as_ref().filter(|written| !written.is_list);
            if let Some((written, provider)) = written.zip(all.get(&target.provider)) {
                let at = format!("targets.{name}");
                let model = target.model.as_deref().unwrap_or(name).trim();
                let known = Listing::of(&at, target, provider, model)?.known_model(target, provider);
                let prices = resolve_written(&format!("{at}.price"), written, known)?;
                Arc::make_mut(providers.entry(&target.provider).or_default()).insert(model.to_owned(), prices);
            }
        }
        Ok(providers)
    }
}

/// An operator who wrote every price of a provider is charged by those alone.
fn needs_catalog(document: &Document, provider: &str) -> bool {
    document.targets.0.values().filter(|target| target.provider == provider).any(|target| {
        let price = target.price.as_ref().or(document.default_price.as_ref());
        let baseline = target.baseline_price.as_ref().or(document.baseline_price.as_ref());
        price.is_none_or(|price| price.is_list) || baseline.is_some_and(|price| price.is_list)
    })
}
