//! The local state that a sync reads and writes.

use std::collections::BTreeMap;

use crate::config::{Config, Fleet};
use crate::state::{IncidentLog, Shared, Stat, SummaryStats, TargetHandle};

/// This process, under the configuration in force.
pub struct Instance<'a> {
    pub config: &'a Config,
    pub fleet: &'a Fleet,
    pub shared: &'a Shared,
    pub summary: &'a SummaryStats,
    pub incidents: &'a IncidentLog,
    pub targets: &'a BTreeMap<String, TargetHandle>,
    pub tenant_costs: &'a BTreeMap<String, Stat>,
}
