//! The usage and the cost that a client is told in its stream.

use super::decoder::Decoder;
use crate::api::request::Request;
use crate::config::NanoUsd;
use crate::provider::extras::Extras;
use crate::provider::usage::Usage;

/// What the whole request costs if its last attempt has this usage. `None` if any part has no price.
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
    pub cost: Option<NanoUsd>,
}
