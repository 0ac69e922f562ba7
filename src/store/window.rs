//! Two sums over a sliding span of time, in about ten buckets.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

const BUCKETS: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window(Vec<WindowBucket>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct WindowBucket {
    start: Millis,
    sums: (u64, u64),
}

fn plus(left: (u64, u64), right: (u64, u64)) -> (u64, u64) {
    (left.0.saturating_add(right.0), left.1.saturating_add(right.1))
}

impl Window {
    pub(crate) fn add(&mut self, amounts: (u64, u64), span: Millis, now: Millis) {
        self.0.retain(|bucket| bucket.start + span > now);
        match self.0.last_mut() {
            Some(newest) if now < newest.start + span.div_ceil(BUCKETS) => newest.sums = plus(newest.sums, amounts),
            _ => self.0.push(WindowBucket { start: now, sums: amounts }),
        }
    }

    pub(crate) fn sums(&self, span: Millis, now: Millis) -> (u64, u64) {
        self.0.iter().filter(|bucket| bucket.start + span > now).fold((0, 0), |sums, bucket| plus(sums, bucket.sums))
    }
}
