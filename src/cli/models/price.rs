//! One figure for a model's price, so that two models can be compared.

use fusebox::catalog::Entry;
use fusebox::config::{Target, Unit};
use serde::Deserialize;

/// A fallback that costs this many times as much as the first target deserves a warning.
pub const LARGE_STEP: f64 = 5.0;
/// Prompts are longer than answers: three tokens in for each one out.
const INPUT_SHARE: f64 = 0.75;
const NANOS_PER_USD: f64 = 1e9;

/// Dollars for a million tokens of a usual mix, or for one of some other unit.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct MixedPrice(f64);

impl MixedPrice {
    fn new(input: f64, output: f64) -> Self {
        Self(input * INPUT_SHARE + output * (1.0 - INPUT_SHARE))
    }

    /// With its unit, where that is not tokens.
    pub fn of_target(target: &Target) -> Option<(Option<Unit>, Self)> {
        let dollars = |nanos| nanos as f64 / NANOS_PER_USD;
        let tokens = target.price.map(|price| Self::new(dollars(price.input), dollars(price.output)))?;
        let by_unit = target.unit_price().filter(|_| tokens.is_free());
        Some(by_unit.map_or((None, tokens), |(unit, price)| (Some(unit), Self(dollars(price)))))
    }

    pub fn in_catalog(entry: &Entry) -> Option<Self> {
        #[derive(Deserialize)]
        struct Written {
            input: f64,
            output: f64,
        }

        let written: Written = serde_json::from_str(entry.price?.get()).ok()?;
        Some(Self::new(written.input, written.output))
    }

    pub fn dollars(self) -> f64 {
        self.0
    }

    pub fn is_free(self) -> bool {
        self.0 == 0.0
    }

    /// How many times as much the other costs, to two decimals. `None` where this one is free.
    pub fn step_to(self, other: Self) -> Option<f64> {
        (!self.is_free()).then(|| (other.0 / self.0 * 100.0).round() / 100.0)
    }

    pub fn has_large_step_to(self, other: Self) -> bool {
        self.step_to(other).is_some_and(|step| step >= LARGE_STEP)
    }

    /// How many times the dearer of the two costs as much as the cheaper.
    pub fn distance_to(self, other: Self) -> f64 {
        self.0.max(other.0) / self.0.min(other.0)
    }
}

/// Such as `0.05x`, `1.2x` and `33x`.
pub fn step_text(step: f64) -> String {
    let precision = match step {
        ..1.0 => 100.0,
        ..10.0 => 10.0,
        _ => 1.0,
    };
    format!("{}x", (step * precision).round() / precision)
}
