//! The fixed table that gives each model of a target a breaker of its own.
//!
//! A model never takes another's place, and a name that the provider does not know gets none. So callers' made-up names
//! cannot flush the table, and in an outage, when all names fail alike, they fill half of it at most.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

pub(super) const PLACES: usize = 64;
/// Envoy keeps a stat for ever, so a label is never given to another model.
const LABELS: usize = 128;

/// What a model has done to earn a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// A call has failed or is overdue. The name may be made up.
    Troubled,
    /// It has answered, or an operator has named it.
    Known,
}

impl Standing {
    pub(super) fn kept_for(self) -> Millis {
        if self == Self::Known { 86_400_000 } else { 600_000 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub model: String,
    /// Differs for each model that has had the place.
    pub epoch: u64,
    pub kept_until: Millis,
    pub is_known: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelPlaces {
    places: Vec<Place>,
    /// The models that stats name.
    pub(super) labels: Vec<String>,
}

impl ModelPlaces {
    /// With their numbers.
    pub(super) fn taken(&self, now: Millis) -> impl Iterator<Item = (usize, &Place)> {
        self.places.iter().enumerate().filter(move |(_, place)| now < place.kept_until)
    }

    pub(super) fn has_room(&self, standing: Standing, now: Millis) -> bool {
        let troubled = || self.taken(now).filter(|(_, place)| !place.is_known).count();
        self.taken(now).count() < PLACES && (standing == Standing::Known || troubled() < PLACES / 2)
    }

    /// Gives the model a place if there is room, or lengthens its stay.
    pub(super) fn keep(&mut self, model: &str, standing: Standing, now: Millis) {
        let own = self.taken(now).find(|(_, place)| place.model == model).map(|(number, _)| number);
        let Some(place) = own.or_else(|| self.take(model, standing, now)).and_then(|it| self.places.get_mut(it)) else {
            return;
        };
        place.kept_until = place.kept_until.max(now + standing.kept_for());
        place.is_known |= standing == Standing::Known;
        let most_labels = if place.is_known { LABELS } else { LABELS / 4 };
        if self.labels.len() < most_labels && !self.labels.iter().any(|label| label == model) {
            self.labels.push(model.to_owned());
        }
    }

    pub(super) fn release(&mut self, model: &str) {
        for place in self.places.iter_mut().filter(|place| place.model == model) {
            place.kept_until = 0;
        }
    }

    fn take(&mut self, model: &str, standing: Standing, now: Millis) -> Option<usize> {
        if !self.has_room(standing, now) {
            return None;
        }
        let new = |epoch| Place { model: model.to_owned(), epoch, kept_until: 0, is_known: false };
        if let Some((number, lapsed)) = self.places.iter_mut().enumerate().find(|(_, it)| it.kept_until <= now) {
            *lapsed = new(lapsed.epoch + 1);
            return Some(number);
        }
        self.places.push(new(1));
        Some(self.places.len() - 1)
    }
}
