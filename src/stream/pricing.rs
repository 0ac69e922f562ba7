//! The usage and the cost that a client is told in its stream.

use super::decoder::Decoder;
use crate::api::request::Request;
use crate::config::NanoUsd;
use crate::provider::extras::Extras;
use crate::provider::usage::Usage;

/// The cost of some usage, if the target has a price.
pub type Pricer<'a> = &'a dyn Fn(&Usage, &Extras) -> Option<NanoUsd>;

#[derive(Clone, Copy)]
pub(crate) struct Pricing<'a> {
    pub request: &'a Request,
    pub price: Pricer<'a>,
}

impl Pricing<'_> {
    /// For all that the decoder has read.
    pub(crate) fn of(&self, decoder: &Decoder) -> PricedUsage {
        let usage = decoder.usage(self.request);
        PricedUsage { usage, cost: (self.price)(&usage, decoder.extras()) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PricedUsage {
    pub usage: Usage,
    /// `None` if any part has no price.
    pub cost: Option<NanoUsd>,
}

impl PricedUsage {
    pub(crate) fn nothing() -> Self {
        Self { usage: Usage::default(), cost: Some(0) }
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        let cost = self.cost.zip(other.cost).map(|(own, other)| own.saturating_add(other));
        Self { usage: self.usage.plus(&other.usage), cost }
    }
}
