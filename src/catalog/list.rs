//! The catalog's file, which has one list of models for each vendor. A list is read when it is first needed.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ability::Ability;
use super::names::{self, family, last_word};
use super::task::Task;

/// The vendors whose models others host under the same names.
const MAKERS: [&str; 3] = ["openai", "anthropic", "google"];

#[derive(Default, Deserialize)]
pub struct Catalog {
    pub source: &'static str,
    /// When it was generated, as `2026-12-31`.
    pub date: &'static str,
    lists: BTreeMap<&'static str, LazyList>,
}

#[derive(Deserialize)]
#[serde(transparent, bound(deserialize = "'de: 'static"))]
struct LazyList {
    text: &'static RawValue,
    #[serde(skip)]
    list: OnceLock<List>,
}

/// One vendor's models, by their names in lower case.
#[derive(Debug, Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct List(BTreeMap<&'static str, Entry>);

/// Its sources spell some names differently, so an entry may have only a price, or only the rest.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    /// As a configuration writes a price.
    pub price: Option<&'static RawValue>,
    pub(super) context_window: Option<u64>,
    pub(super) output_limit: Option<u64>,
    /// `None` where its abilities are unknown.
    pub lacks: Option<Vec<Ability>>,
    pub(super) efforts: Vec<&'static str>,
    pub(super) retires: Option<&'static str>,
    pub(super) successor: Option<&'static str>,
    pub(super) embeds: bool,
    pub(super) task: Option<Task>,
    pub(super) takes_prefill: bool,
}

/// The file is part of the build, and a test reads all of it, so the empty default never serves.
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| serde_json::from_str(include_str!("models.json")).unwrap_or_default());
    &CATALOG
}

impl Catalog {
    pub fn list(&self, name: &str) -> Option<&List> {
        let lazy = self.lists.get(name)?;
        Some(lazy.list.get_or_init(|| serde_json::from_str(lazy.text.get()).unwrap_or_default()))
    }

    pub fn list_names(&self) -> impl Iterator<Item = &'static str> {
        self.lists.keys().copied()
    }

    pub fn makers(&self) -> impl Iterator<Item = &List> {
        MAKERS.into_iter().filter_map(|name| self.list(name))
    }

    /// Whether the name is that of a well-known model, or looks like that of a newer one.
    pub(crate) fn knows_family_of(&self, model: &str) -> bool {
        let name = names::at_maker(model);
        self.makers().any(|list| list.nearest_relative(&name).is_some())
    }
}

impl List {
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &Entry)> {
        self.0.iter().map(|(name, entry)| (*name, entry))
    }

    pub fn has(&self, model: &str) -> bool {
        self.find(model, |_| true).is_some()
    }

    /// The entry under the model's own name, or else under that name without a date or a revision.
    pub fn find(&self, model: &str, is_wanted: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        let name = model.to_ascii_lowercase();
        names::spellings(&name).filter_map(|name| self.0.get(name)).find(|entry| is_wanted(entry))
    }

    /// The models whose names differ from this one only from the first digit on.
    fn relatives<'l>(&'l self, name: &str) -> impl Iterator<Item = (&'static str, &'l Entry)> {
        let own = family(name);
        let later = own.into_iter().flat_map(|own| self.0.range::<str, _>((Included(own), Unbounded)));
        let similar = later.take_while(move |(other, _)| own.is_some_and(|own| other.starts_with(own)));
        similar.filter(move |(other, _)| family(other) == own).map(|(name, entry)| (*name, entry))
    }

    /// Of those whose abilities are known, the latest that is no later than this model, or else the earliest.
    pub(super) fn nearest_relative(&self, name: &str) -> Option<&Entry> {
        let known = || self.relatives(name).filter(|(_, entry)| entry.lacks.is_some());
        let earlier = known().take_while(|(other, _)| *other <= name).last();
        earlier.or_else(|| known().next()).map(|(_, entry)| entry)
    }

    /// The living relatives whose prices stand in for that of a model which has none. A name's last word, such as
    /// `mini`, marks its class, so those that share it are taken where there are any.
    pub(crate) fn price_peers(&self, model: &str) -> Vec<&'static str> {
        let name = model.to_ascii_lowercase();
        let task = self.find(&name, |entry| entry.task.is_some()).and_then(|entry| entry.task).or(names::task(&name));
        let task = task.filter(|task| self.0.values().any(|entry| entry.task == Some(*task)));
        let is_alike = |entry: &Entry| if task.is_some() { entry.task == task } else { entry.lacks.is_some() };
        let is_living = |entry: &Entry| is_alike(entry) && entry.retires.is_none_or(|day| day > catalog().date);
        let mut peers = Vec::from_iter(self.relatives(&name).filter(|(_, it)| is_living(it)).map(|(name, _)| name));
        if peers.is_empty() {
            // The first of a new family, such as `claude-fable-6`, is known only by its brand.
            let brand =
                name.split_inclusive('-').next().filter(|brand| brand.ends_with('-') && family(&name).is_some());
            let of_brand = self.entries().filter(|(other, _)| brand.is_some_and(|brand| other.starts_with(brand)));
            return of_brand.filter(|(_, entry)| is_living(entry)).map(|(name, _)| name).collect();
        }
        if peers.iter().any(|peer| last_word(peer) == last_word(&name)) {
            peers.retain(|peer| last_word(peer) == last_word(&name));
        }
        peers
    }
}
