//! What the fleet's sync reads from a breaker, and how it makes one follow the other instances'.

use serde::{Deserialize, Serialize};

use super::{Breaker, Change, Circuit, Force, Phase, Rest};
use crate::config::Millis;
use crate::policy::Reason;

/// Limits the writes that refused requests cause.
const WANT_NOTED_EVERY: Millis = 100;

/// All that instances keep alike. It differs after each opening, closing, rest and forcing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Since when it is not closed, and how many probes have failed.
    pub trip: Option<(Millis, u32)>,
    pub rest: Option<Rest>,
    pub forced: Option<Force>,
}

/// This instance's part of the fleet's probes: one at a time until `turn_ends`, and then none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeLimit {
    pub turn_ends: Millis,
    /// So that an instance which loses the fleet probes by itself again.
    pub lapses: Millis,
}

impl Breaker {
    pub fn position(&self) -> Position {
        let trip = self.tripped_at.map(|since| (since, self.failed_probes));
        Position { trip, rest: self.rest, forced: self.forced }
    }

    pub fn open_until(&self) -> Option<Millis> {
        if let Phase::Open { until } = self.phase { Some(until) } else { None }
    }

    pub fn last_failure(&self) -> Option<Reason> {
        self.last_failure
    }

    /// Probes in flight, and probes that have succeeded.
    pub fn probes(&self, now: Millis) -> (u64, u64) {
        if let Phase::HalfOpen { probes, successes } = &self.phase { (probes.total(now), *successes) } else { (0, 0) }
    }

    pub fn probe_wanted_since(&self, start: Millis) -> bool {
        self.probe_wanted_at > start
    }

    pub fn limit_probes(&mut self, limit: Option<ProbeLimit>) {
        self.probe_limit = limit;
    }

    pub fn follow_opening(&mut self, until: Millis, failed_probes: u32, cause: Reason, now: Millis) -> Option<Change> {
        let was_open = self.circuit(now) == Circuit::Open;
        self.enter(Phase::Open { until });
        self.failed_probes = failed_probes;
        self.tripped_at.get_or_insert(now);
        (!was_open).then_some(Change::OpenedElsewhere(cause))
    }

    pub fn follow_closing(&mut self, now: Millis) -> Option<Change> {
        self.tripped_at?;
        self.close();
        self.recovered_at = Some(now);
        Some(Change::ClosedElsewhere)
    }

    pub fn follow_successes(&mut self, count: u64, now: Millis) -> Option<Change> {
        let change = if count > 0 { self.begin_probing(now) } else { None };
        if let Phase::HalfOpen { successes, .. } = &mut self.phase {
            *successes = count.max(*successes);
        }
        change
    }

    pub fn lift_rest(&mut self) {
        self.rest = None;
    }

    /// Notes that a request wants to probe, and returns how many probes the fleet allows here.
    pub(super) fn ask_for_probe(&mut self, now: Millis) -> u64 {
        let Some(limit) = self.probe_limit.filter(|limit| now < limit.lapses) else { return u64::MAX };
        if now >= self.probe_wanted_at + WANT_NOTED_EVERY {
            self.probe_wanted_at = now;
        }
        (now < limit.turn_ends).into()
    }
}
