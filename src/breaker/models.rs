//! One worker's side of the models that a target passes through. Its copy of their table is renewed with each flush.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::places::{ModelPlaces, Standing};
use super::record::{Address, Record};
use super::scope::Scope;
use super::stats::{ModelStats, Readings};
use crate::clock::Now;
use crate::config::{BreakerSettings, Millis, WILDCARD};
use crate::store::Shared;

/// The label of the models that have none of their own.
const OTHER: &str = "other";
/// Limits the writes that a model's calls make to the table.
const RENEW_EVERY: Millis = 60_000;

#[derive(Clone)]
pub(super) struct PlacedModel {
    pub scope: Rc<Scope>,
    pub kept_until: Millis,
    pub is_known: bool,
    /// Its number and epoch.
    place: (usize, u64),
}

#[derive(Default)]
struct TableCopy {
    places: ModelPlaces,
    models: BTreeMap<String, PlacedModel>,
    /// By label.
    stats: BTreeMap<String, Rc<ModelStats>>,
}

pub(super) struct Models {
    shared: Rc<Shared>,
    target: String,
    settings: Cell<BreakerSettings>,
    table: Record<ModelPlaces>,
    copy: RefCell<TableCopy>,
    /// Shared by the models for which the table has no room.
    pub overflow: Rc<Scope>,
    /// Stands in for a model of which nothing is known yet. Nothing is ever written to it.
    pub blank: Rc<Scope>,
}

impl Models {
    pub(super) fn new(shared: &Rc<Shared>, target: &str, settings: BreakerSettings) -> Self {
        let address = |path| Address { shared: Rc::clone(shared), path, epoch: None };
        let scope = |name: String| Rc::new(Scope::new(name.clone(), address(name), settings, None));
        Self {
            shared: Rc::clone(shared),
            target: target.to_owned(),
            settings: Cell::new(settings),
            table: address(target.to_owned()).record("fusebox/models/"),
            copy: RefCell::default(),
            overflow: scope(format!("{target};{WILDCARD}")),
            blank: scope(format!("{target};")),
        }
    }

    pub(super) fn reconfigure(&self, settings: BreakerSettings) {
        self.settings.set(settings);
        let placed = self.placed().into_iter().map(|model| model.scope);
        placed.chain([Rc::clone(&self.overflow)]).for_each(|scope| scope.settings.set(settings));
    }

    /// By name.
    pub(super) fn placed(&self) -> Vec<PlacedModel> {
        self.copy.try_borrow().map(|copy| copy.models.values().cloned().collect()).unwrap_or_default()
    }

    pub(super) fn get(&self, model: &str) -> Option<PlacedModel> {
        self.copy.try_borrow().ok()?.models.get(model).cloned()
    }

    pub(super) fn has_room(&self, standing: Standing, now: Millis) -> bool {
        self.copy.try_borrow().is_ok_and(|copy| copy.places.has_room(standing, now))
    }

    /// The scope to read.
    pub(super) fn find(&self, model: &str, now: Millis) -> Rc<Scope> {
        let unplaced = || if self.has_room(Standing::Troubled, now) { &self.blank } else { &self.overflow };
        self.get(model).map_or_else(|| Rc::clone(unplaced()), |placed| placed.scope)
    }

    /// The scope to write, for which the model gets or keeps a place.
    pub(super) fn keep(&self, model: &str, standing: Standing, now: Now) -> Rc<Scope> {
        let is_kept = |placed: &PlacedModel| {
            placed.kept_until + RENEW_EVERY > now.ms + standing.kept_for()
                && (placed.is_known || standing == Standing::Troubled)
        };
        match self.get(model) {
            Some(placed) if is_kept(&placed) => return placed.scope,
            None if !self.has_room(standing, now.ms) => {}
            _ => self.change(now, |places| places.keep(model, standing, now.ms)),
        }
        self.get(model).map_or_else(|| Rc::clone(&self.overflow), |placed| placed.scope)
    }

    pub(super) fn release(&self, model: &str, now: Now) {
        self.change(now, |places| places.release(model));
    }

    pub(super) fn stats_of(&self, model: &str) -> Option<Rc<ModelStats>> {
        let copy = self.copy.try_borrow().ok()?;
        copy.stats.get(model).or(copy.stats.get(OTHER)).cloned()
    }

    pub(super) fn refresh(&self, now: Now) {
        self.follow(self.table.read(), now);
    }

    /// `read` gives a scope's gauges. Where models share a label, the worst of them shows.
    pub(super) fn flush(&self, read: impl Fn(&Scope) -> Readings, now: Now) {
        self.refresh(now);
        self.overflow.flush(now);
        let is_full = !self.has_room(Standing::Troubled, now.ms);
        let mut readings = BTreeMap::from_iter(is_full.then(|| (WILDCARD.to_owned(), read(&self.overflow))));
        for PlacedModel { scope, .. } in self.placed() {
            let model = scope.model().unwrap_or_default();
            scope.flush(now);
            let reading = read(&scope);
            if reading.is_forced {
                self.keep(model, Standing::Known, now);
            }
            readings.insert(model.to_owned(), reading);
        }
        self.show(readings);
    }

    /// A label whose model is not among these reads 0.
    pub(super) fn show(&self, mut readings: BTreeMap<String, Readings>) {
        let Ok(copy) = self.copy.try_borrow() else { return };
        for (label, stats) in copy.stats.iter().filter(|(label, _)| *label != OTHER) {
            stats.gauges.show(readings.remove(label).unwrap_or_default());
        }
        if let Some(stats) = copy.stats.get(OTHER) {
            stats.gauges.show(readings.into_values().fold(Readings::default(), Readings::worst));
        }
    }

    fn change(&self, now: Now, change: impl Fn(&mut ModelPlaces)) {
        let changed = self.table.update(|places| {
            change(places);
            places.clone()
        });
        if let Some(places) = changed {
            self.follow(places, now);
        }
    }

    fn follow(&self, places: ModelPlaces, now: Now) {
        let Ok(mut copy) = self.copy.try_borrow_mut() else { return };
        let mut before = std::mem::take(&mut copy.models);
        for (number, it) in places.taken(now.ms) {
            let place = (number, it.epoch);
            let known = before.remove(&it.model).filter(|known| known.place == place);
            let scope = known.map_or_else(|| self.new_scope(&it.model, place), |known| known.scope);
            let placed = PlacedModel { scope, kept_until: it.kept_until, is_known: it.is_known, place };
            copy.models.insert(it.model.clone(), placed);
        }
        for label in places.labels.iter().map(String::as_str).chain([OTHER]) {
            if !copy.stats.contains_key(label) {
                copy.stats
                    .insert(label.to_owned(), Rc::new(ModelStats::define(&self.shared.meter, &self.target, label)));
            }
        }
        copy.places = places;
    }

    fn new_scope(&self, model: &str, (number, epoch): (usize, u64)) -> Rc<Scope> {
        let target = &self.target;
        let address =
            Address { shared: Rc::clone(&self.shared), path: format!("{target};{number}"), epoch: Some(epoch) };
        Rc::new(Scope::new(format!("{target};{model}"), address, self.settings.get(), None))
    }
}
