//! The few routes by prefix with which each of a vendor's models fails over to models of like price.

use std::cmp::Reverse;

use fusebox::catalog::{List, Model, names};
use fusebox::config::Vendor;

use crate::cli::models::offers::{Offer, general_purpose, offers};
use crate::cli::models::price::MixedPrice;
use crate::cli::models::retirement::is_retired;

/// More would make a line hard to read, and would hardly ever be reached.
const MOST_FALLBACKS: usize = 3;
/// A model that is this many times dearer or cheaper than its route's usual one is of another class.
const CLASS_DISTANCE: f64 = 2.5;

/// A vendor whose key is set.
pub struct Seller {
    pub vendor: &'static Vendor,
    /// What its models' names begin with, if it makes them itself.
    brand: Option<&'static str>,
    offers: Vec<Offer>,
    general: Vec<Offer>,
}

pub struct PairedRoute {
    pub prefix: String,
    pub fallbacks: Vec<Fallback>,
    pub is_for_retired_model: bool,
    /// The price for which the fallbacks were chosen.
    price: Option<MixedPrice>,
}

#[derive(PartialEq)]
pub struct Fallback {
    /// As `VENDOR/MODEL`.
    pub target: String,
    price: MixedPrice,
}

impl Seller {
    pub fn new(vendor: &'static Vendor) -> Self {
        let brand = names::brand_of(vendor.name);
        let mut offers = vendor.models().map(|list| offers(list, vendor.kind)).unwrap_or_default();
        // A maker's other models have no common prefix, and are for special uses.
        offers.retain(|offer| offer.name.starts_with(brand.unwrap_or_default()));
        Self { vendor, brand, general: general_purpose(&offers), offers }
    }

    /// From the widest to the narrowest. `sellers` may include this one.
    pub fn routes(&self, sellers: &[Self]) -> Vec<PairedRoute> {
        let others: Vec<&Self> = sellers.iter().filter(|other| other.vendor.name != self.vendor.name).collect();
        let Some(brand) = self.brand else {
            // A host has too many models to list their classes, so its one route is safe for the cheapest.
            let living = self.offers.iter().filter(|offer| !offer.is_retired());
            let cheapest = sorted_prices(living).first().copied();
            return vec![PairedRoute::new(&format!("{}/", self.vendor.name), cheapest, &others)];
        };
        let mut routes = vec![PairedRoute::new(brand, self.usual_price(brand), &others)];
        let families = self.general.iter().filter_map(|offer| names::family(offer.name));
        for family in families.filter(|family| family.ends_with('-')) {
            add_unless_same(&mut routes, PairedRoute::new(family, self.usual_price(family), &others));
        }
        // A name sorts before those that extend it, so a new route never takes a model that is already settled.
        for offer in &self.offers {
            if taker(&routes, offer.name).is_some_and(|route| self.needs_own_route(offer, route)) {
                let route = PairedRoute::new(offer.name, Some(offer.price), &others);
                add_unless_same(&mut routes, PairedRoute { is_for_retired_model: offer.is_retired(), ..route });
            }
        }
        routes.sort_by(|one, other| one.prefix.cmp(&other.prefix));
        routes
    }

    /// Of these models, where the route for its brand does not take them.
    pub fn other_prefixes(&self, is_wanted: fn(&Model) -> bool) -> Vec<&'static str> {
        let Some(brand) = self.brand else { return Vec::new() };
        let list = self.vendor.models();
        let mut prefixes = Vec::new();
        for (name, entry) in list.into_iter().flat_map(List::entries) {
            let model = Model::describe(list, name);
            let is_taken = prefixes.iter().chain([&brand]).any(|prefix| name.starts_with(prefix));
            if is_wanted(&model) && entry.price.is_some() && !is_retired(&model) && !is_taken {
                prefixes.push(names::family(name).unwrap_or(name));
            }
        }
        prefixes
    }

    /// The median, or the lower of two.
    fn usual_price(&self, prefix: &str) -> Option<MixedPrice> {
        let prices = sorted_prices(self.general.iter().filter(|offer| offer.name.starts_with(prefix)));
        prices.get(prices.len().saturating_sub(1) / 2).copied()
    }

    /// Even a retired model is kept from a far dearer fallback, since every request for it fails over.
    fn needs_own_route(&self, offer: &Offer, route: &PairedRoute) -> bool {
        let is_overcharged = route.fallbacks.iter().any(|fallback| offer.price.has_large_step_to(fallback.price));
        let is_general = self.general.iter().any(|general| general.name == offer.name);
        let is_of_another_class = route.price.is_some_and(|price| price.distance_to(offer.price) >= CLASS_DISTANCE);
        is_overcharged || (is_general && is_of_another_class)
    }

    /// Of equals, the latest. `None` where even that one costs far more.
    fn nearest_to(&self, price: MixedPrice) -> Option<Fallback> {
        let affordable = self.general.iter().filter(|offer| !price.has_large_step_to(offer.price));
        let age = |offer: &Offer| Reverse(names::numbers(offer.name));
        let nearest = affordable.min_by(|one, other| {
            let by_price = price.distance_to(one.price).total_cmp(&price.distance_to(other.price));
            by_price.then_with(|| age(one).cmp(&age(other)))
        })?;
        Some(Fallback { target: format!("{}/{}", self.vendor.name, nearest.name), price: nearest.price })
    }
}

impl PairedRoute {
    fn new(prefix: &str, price: Option<MixedPrice>, others: &[&Seller]) -> Self {
        let fallbacks = others.iter().filter_map(|seller| seller.nearest_to(price?)).take(MOST_FALLBACKS).collect();
        Self { prefix: prefix.to_owned(), fallbacks, is_for_retired_model: false, price }
    }
}

fn sorted_prices<'o>(offers: impl Iterator<Item = &'o Offer>) -> Vec<MixedPrice> {
    let mut prices: Vec<_> = offers.map(|offer| offer.price).collect();
    prices.sort_by(|one, other| one.dollars().total_cmp(&other.dollars()));
    prices
}

fn taker<'r>(routes: &'r [PairedRoute], name: &str) -> Option<&'r PairedRoute> {
    routes.iter().filter(|route| name.starts_with(&route.prefix)).max_by_key(|route| route.prefix.len())
}

fn add_unless_same(routes: &mut Vec<PairedRoute>, route: PairedRoute) {
    let is_new = |wider: &PairedRoute| wider.prefix != route.prefix && wider.fallbacks != route.fallbacks;
    if taker(routes, &route.prefix).is_none_or(is_new) {
        routes.push(route);
    }
}
