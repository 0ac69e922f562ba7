//! The prices of calls that are not billed by the token.

use crate::catalog::Task;
use crate::config::document::PriceSpec;
use crate::config::{NanoUsd, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Image,
    Minute,
    MillionCharacters,
    Request,
}

impl Unit {
    const ALL: [Self; 4] = [Self::Image, Self::Minute, Self::MillionCharacters, Self::Request];

    /// The only one whose calls are measured in it.
    pub(crate) fn task(self) -> Option<Task> {
        match self {
            Self::Image => Some(Task::Images),
            Self::Minute => Some(Task::Transcriptions),
            Self::MillionCharacters => Some(Task::Speech),
            Self::Request => None,
        }
    }

    pub(crate) fn of(task: Task) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.task() == Some(task))
    }

    /// How many of what a call counts make one: images, milliseconds, characters or requests.
    pub(crate) fn size(self) -> u64 {
        match self {
            Self::Image | Self::Request => 1,
            Self::Minute => 60_000,
            Self::MillionCharacters => 1_000_000,
        }
    }

    /// As a configuration writes its price.
    pub fn label(self) -> &'static str {
        match self {
            Self::Image => "per_image",
            Self::Minute => "per_minute",
            Self::MillionCharacters => "per_million_characters",
            Self::Request => "per_request",
        }
    }
}

/// In the order of `Unit`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnitPrices([Option<NanoUsd>; Unit::ALL.len()]);

impl UnitPrices {
    pub(super) fn of(written: &PriceSpec) -> Self {
        let prices = [written.per_image, written.per_minute, written.per_million_characters, written.per_request];
        Self(prices.map(|price| Some(price?.0)))
    }

    pub(crate) fn get(&self, unit: Unit) -> Option<NanoUsd> {
        *self.0.get(unit as usize)?
    }

    pub(super) fn first(&self) -> Option<(Unit, NanoUsd)> {
        Unit::ALL.into_iter().find_map(|unit| Some((unit, self.get(unit)?)))
    }
}

impl Target {
    /// `None` for one that is priced by the token alone, or not at all.
    pub fn unit_price(&self) -> Option<(Unit, NanoUsd)> {
        self.prices.as_ref()?.units.first()
    }
}
