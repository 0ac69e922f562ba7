//! How many times as much each fallback costs as its route's first target.

use fusebox::config::{Config, Route, Target, WILDCARD};

use crate::cli::io::table;
use crate::cli::models::offers::{Offer, offers};
use crate::cli::models::price::{LARGE_STEP, MixedPrice, step_text};

const HEADER: [&str; 4] = ["route", "first target", "fallback", "price step"];

pub struct PriceStep<'c> {
    route: &'c Route,
    first: &'c Target,
    fallback: &'c Target,
    /// From the least, each with the model that the first target would have used. Empty where a price is unknown.
    by_model: Vec<(f64, String)>,
}

pub fn of(config: &Config) -> Vec<PriceStep<'_>> {
    let mut steps = Vec::new();
    for route in config.routes.values() {
        let Some((first, fallbacks)) = route.targets.split_first() else { continue };
        let first = &*first.target;
        let models = models_asked(config, route, first);
        for fallback in fallbacks.iter().map(|listed| &*listed.target) {
            let mut by_model: Vec<_> = models.iter().filter_map(|model| step(first, fallback, *model)).collect();
            by_model.sort_by(|one, other| one.0.total_cmp(&other.0));
            steps.push(PriceStep { route, first, fallback, by_model });
        }
    }
    steps
}

/// What clients ask the route for. `None` stands for any name, where the first target's price does not depend on it.
fn models_asked<'c>(config: &Config, route: &'c Route, first: &Target) -> Vec<Option<&'c str>> {
    if !route.name.ends_with(WILDCARD) {
        return vec![Some(&route.name)];
    }
    let Some(list) = first.provider.models().filter(|_| first.passes_model) else { return vec![None] };
    let taken = offers(list, first.provider.kind).into_iter().filter(|offer| offer.is_taken_by(route, config));
    let (retired, living): (Vec<_>, Vec<_>) = taken.partition(Offer::is_retired);
    let models = if living.is_empty() { retired } else { living };
    models.iter().map(|offer| Some(offer.name)).collect()
}

fn step(first: &Target, fallback: &Target, model: Option<&str>) -> Option<(f64, String)> {
    let price = |target: &Target| match model.filter(|_| target.passes_model) {
        Some(model) => MixedPrice::of_target(&target.for_model(model)),
        None => MixedPrice::of_target(target),
    };
    let (unit, usual) = price(first)?;
    let (_, other) = price(fallback).filter(|(own, other)| *own == unit || other.is_free())?;
    let step = usual.step_to(other)?;
    Some((step, model.filter(|_| first.passes_model).unwrap_or(&first.name).to_owned()))
}

pub fn describe(steps: &[PriceStep]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let row = |step: &PriceStep| {
        vec![step.route.name.clone(), step.first.name.clone(), step.fallback.name.clone(), step.text()]
    };
    format!("{}\n\n", table(&HEADER, steps.iter().map(row)))
}

impl PriceStep<'_> {
    fn text(&self) -> String {
        let Some(((least, _), (most, _))) = self.by_model.first().zip(self.by_model.last()) else {
            return self.why_unknown().to_owned();
        };
        let least = step_text(*least);
        let most = step_text(*most);
        if least == most { most } else { format!("{least} to {most}") }
    }

    fn is_by_prefix(&self) -> bool {
        self.route.name.ends_with(WILDCARD)
    }

    fn why_unknown(&self) -> &'static str {
        if MixedPrice::of_target(self.first).is_some_and(|(_, price)| price.is_free()) {
            "the first is free"
        } else if self.is_by_prefix() && (self.first.passes_model || self.fallback.passes_model) {
            "by the client's model"
        } else {
            "unknown"
        }
    }

    pub fn note(&self) -> Option<String> {
        let (step, cheapest) = self.by_model.last().filter(|(step, _)| *step >= LARGE_STEP)?;
        let takes_several = self.first.passes_model && self.by_model.len() > 1;
        let advice = if takes_several { "; give the cheaper models a route of their own" } else { "" };
        let route = &self.route.name;
        let fallback = &self.fallback.name;
        Some(format!("routes.{route}: {fallback} costs {} as much as {cheapest}{advice}", step_text(*step)))
    }
}
