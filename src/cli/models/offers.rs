//! The models for conversations that a vendor sells, and those of them that can stand in for any other.

use fusebox::catalog::{Ability, Entry, List, Model, catalog, names};
use fusebox::config::{Config, Kind, Route, WILDCARD};

use super::price::MixedPrice;
use super::retirement;

/// Twice the notice that `check` gives, so that a model which is chosen today draws no warning for months.
const DAYS_TO_LAST: u64 = 180;
/// A coding agent fills this much.
const SMALLEST_WINDOW: u64 = 128_000;

#[derive(Clone, Copy)]
pub struct Offer {
    pub name: &'static str,
    pub price: MixedPrice,
    model: Model,
}

/// In the order of their names, with the retired ones. An entry that has only a price is mostly another spelling of a
/// model, or one for images or speech, so it is left out.
pub fn offers(list: &'static List, kind: Kind) -> Vec<Offer> {
    let offer = |(name, entry): (&'static str, &Entry)| {
        let price = MixedPrice::in_catalog(entry).filter(|price| !price.is_free())?;
        let model = if entry.lacks.is_some() { Model::describe(Some(list), name) } else { as_its_maker_has_it(name)? };
        Some(Offer { name, price, model })
    };
    // Google's list also has the models that only Vertex hosts.
    let prefix = names::brand_of("gemini").filter(|_| kind == Kind::Gemini).unwrap_or_default();
    list.entries().filter(|(name, _)| name.starts_with(prefix)).filter_map(offer).collect()
}

/// For an aggregator's `MAKER/MODEL`, of which the catalog has only the price.
fn as_its_maker_has_it(name: &str) -> Option<Model> {
    let name = name.contains('/').then(|| names::at_maker(name))?;
    let list = catalog().makers().find(|list| list.find(&name, |entry| entry.lacks.is_some()).is_some())?;
    Some(Model::describe(Some(list), &name))
}

/// Those that will last, call tools and are meant for any work.
pub fn general_purpose(offers: &[Offer]) -> Vec<Offer> {
    // A variant that costs less is a smaller model. One that does not is the same model for a special use.
    let is_special_variant = |offer: &Offer| {
        offers.iter().any(|base| names::is_variant_of(offer.name, base.name) && offer.price >= base.price)
    };
    offers.iter().filter(|offer| offer.suits_any_work() && !is_special_variant(offer)).copied().collect()
}

impl Offer {
    pub fn is_retired(&self) -> bool {
        retirement::is_retired(&self.model)
    }

    fn suits_any_work(&self) -> bool {
        let is_able = !self.model.lacks.contains(Ability::Tools) && !self.model.lacks.contains(Ability::Chat);
        let is_roomy = self.model.context_window >= Some(SMALLEST_WINDOW);
        let has_plain_name = !names::is_special_purpose(self.name) && !names::has_version_suffix(self.name);
        is_able && is_roomy && has_plain_name && !retirement::ends_within(&self.model, DAYS_TO_LAST)
    }

    /// Whether a client's request for it comes to this route, and to no other with a longer name.
    pub fn is_taken_by(&self, route: &Route, config: &Config) -> bool {
        let removed_prefix = route.name.strip_suffix(WILDCARD).filter(|prefix| prefix.ends_with('/'));
        let asked = format!("{}{}", removed_prefix.unwrap_or_default(), self.name);
        config.route_for(Some(&asked)).is_some_and(|taker| taker.name == route.name)
    }
}
