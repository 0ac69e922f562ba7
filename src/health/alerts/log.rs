//! The process's one record of incidents, and the stats about them.

use std::rc::Rc;

use super::incident::{DeliveryResult, Incidents, Notice};
use crate::store::{Shared, Stat, StatKind};

const KEY: &str = "fusebox/incidents";

pub(crate) struct IncidentLog {
    pub(super) shared: Rc<Shared>,
    open: Stat,
    deliveries: [(DeliveryResult, Stat); 3],
}

impl Incidents {
    pub(crate) fn read(shared: &Shared) -> Self {
        shared.read(KEY)
    }
}

impl IncidentLog {
    pub(crate) fn new(shared: &Rc<Shared>) -> Self {
        let counter = |outcome: DeliveryResult| {
            let labels = [("outcome", outcome.label())];
            (outcome, Stat::define(&shared.meter, StatKind::Counter, "alert_deliveries_total", &labels))
        };
        Self {
            shared: Rc::clone(shared),
            open: Stat::define(&shared.meter, StatKind::Gauge, "open_incidents", &[]),
            deliveries: DeliveryResult::ALL.map(counter),
        }
    }

    pub(crate) fn read(&self) -> Incidents {
        Incidents::read(&self.shared)
    }

    /// `change` may run more than once, so act only on what this returns.
    pub(crate) fn update<T>(&self, mut change: impl FnMut(&mut Incidents) -> T) -> Option<T> {
        let changed = self.shared.update(KEY, |incidents: &mut Incidents| (change(incidents), incidents.open.len()));
        changed.inspect(|(_, open)| self.open.record(*open as u64)).map(|(result, _)| result)
    }

    /// Queues notices for the webhook. Like `change` above, `notices` may run more than once.
    pub(crate) fn post(&self, mut notices: impl FnMut(&mut Incidents) -> Vec<Notice>) {
        let overflow = self.update(|incidents| {
            let notices = notices(incidents);
            incidents.post(notices)
        });
        for notice in overflow.into_iter().flatten() {
            self.count(DeliveryResult::Dropped);
            log::error!("too many alerts wait for the webhook; {} is only logged", notice.incident.key());
        }
    }

    pub(crate) fn count(&self, outcome: DeliveryResult) {
        self.deliveries.iter().filter(|(each, _)| *each == outcome).for_each(|(_, counter)| counter.add(1));
    }
}
