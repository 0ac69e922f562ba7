//! The local state that a sync reads and writes.

use std::collections::BTreeMap;

use super::link::LinkState;
use super::message::Swap;
use crate::breaker::{MaintenanceLog, TargetHandle};
use crate::clock::Now;
use crate::config::{Config, Fleet, Millis};
use crate::store::{Shared, Stat, SummaryStats};

/// This process, under the configuration in force.
pub(crate) struct Instance<'a> {
    pub config: &'a Config,
    pub fleet: &'a Fleet,
    pub shared: &'a Shared,
    pub summary: &'a SummaryStats,
    pub alerts: &'a dyn SharedAlerts,
    pub targets: &'a BTreeMap<String, TargetHandle>,
    pub maintenance: &'a MaintenanceLog,
    pub tenant_costs: &'a BTreeMap<String, Stat>,
}

/// The instance and the moment of one round with Redis.
pub(crate) struct Round<'a> {
    pub config: &'a Config,
    pub instance: &'a str,
    pub link_state: LinkState,
    /// 0 before the first answer, when Redis's clock is still unknown.
    pub epoch: u64,
    pub now: Now,
    pub redis_now: u64,
    /// How long an instance may go without a sync.
    pub disconnect_after: Millis,
}

/// The alerts' part in a round. The sync carries their record, and knows nothing of what it holds.
pub(crate) trait SharedAlerts {
    /// Whether to keep breakers and spend out of this round.
    fn go_first(&self, round: &Round) -> bool;

    fn offer(&self, round: &Round) -> Option<Swap>;

    /// Takes in an answer, with the record if it came.
    fn receive(&self, record: Option<&str>, round: &Round);
}
