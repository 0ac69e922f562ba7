//! A target's usual time to first output, for one kind of request.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

/// A prompt of this size is taken to double the time.
const DOUBLING_BYTES: f64 = 65_536.0;
/// A figure this old gives way quickly, so that a target with little traffic is judged as it is now.
const STALE_AFTER: Millis = 5_000;

/// Moving averages of the time, of its deviation and of the request's size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Latency {
    mean: f64,
    deviation: f64,
    size: f64,
    measured_at: Millis,
}

impl Latency {
    pub(crate) fn learn(known: Option<Self>, took: Millis, size: usize, now: Millis) -> Self {
        let took = took as f64;
        let size = size as f64;
        let Some(known) = known else { return Self { mean: took, deviation: 0.0, size, measured_at: now } };
        let weight = if now >= known.measured_at + STALE_AFTER { 0.4 } else { 0.1 };
        let towards = |old: f64, new: f64| old + (new - old) * weight;
        Self {
            mean: towards(known.mean, took),
            deviation: towards(known.deviation, (took - known.mean).abs()),
            size: towards(known.size, size),
            measured_at: now,
        }
    }

    /// What a request of this size can expect.
    pub(crate) fn usual(&self, size: usize) -> Millis {
        (self.mean * self.scale(size)) as Millis
    }

    /// What few requests of this size exceed.
    pub(crate) fn slow(&self, size: usize) -> Millis {
        ((1.5 * self.mean + 2.0 * self.deviation) * self.scale(size)) as Millis
    }

    /// A smaller prompt is not taken to be quicker, since reasoning and output may be what takes the time.
    fn scale(&self, size: usize) -> f64 {
        ((DOUBLING_BYTES + size as f64) / (DOUBLING_BYTES + self.size)).max(1.0)
    }
}
