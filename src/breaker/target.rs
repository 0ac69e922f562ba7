//! All that one worker keeps about a target. It outlives each configuration.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::circuit::Breaker;
use super::connections::IdleConnections;
use super::maintenance::MaintenanceLog;
use super::models::Models;
use super::places::Standing;
use super::record::Address;
use super::rejections::RejectionLog;
use super::scope::Scope;
use super::stats::{CheckStats, Readings, ScopeGauges, TargetStats};
use super::types::Access;
use crate::billing::CostStats;
use crate::clock::Now;
use crate::config::Target;
use crate::fit::lessons::LessonLog;
use crate::provider::key_ring::KeyRing;
use crate::routing::Slots;
use crate::store::{Shared, Tag, tag};
use crate::stream::finishes::FinishLog;

pub struct TargetState {
    pub(crate) name: String,
    pub(crate) tag: Tag,
    pub(crate) stats: TargetStats,
    pub(crate) costs: CostStats,
    pub slots: Slots,
    pub(crate) check_stats: CheckStats,
    pub(crate) connections: IdleConnections,
    pub(crate) rejections: RejectionLog,
    pub(crate) lessons: LessonLog,
    pub(crate) finishes: FinishLog,
    /// Where it passes the model through, this hears only of the connection, the key and the account.
    pub(crate) whole: Rc<Scope>,
    pub(super) models: Models,
    pub(super) maintenance: Rc<MaintenanceLog>,
    shared: Rc<Shared>,
    /// These three are the newest configuration's, and only for the gauges.
    pub(crate) keys: RefCell<Option<Rc<KeyRing>>>,
    provider: RefCell<String>,
    passes_model: Cell<bool>,
}

impl TargetState {
    pub(crate) fn new(shared: &Rc<Shared>, maintenance: &Rc<MaintenanceLog>, target: &Target) -> Self {
        let name = &target.name;
        let address = Address { shared: Rc::clone(shared), path: name.clone(), epoch: None };
        let gauges = ScopeGauges::define(&shared.meter, &[("target", name)]);
        Self {
            name: name.clone(),
            tag: tag(name),
            stats: TargetStats::define(&shared.meter, name),
            check_stats: CheckStats::define(&shared.meter, name),
            connections: IdleConnections::default(),
            rejections: RejectionLog::new(shared, name),
            lessons: LessonLog::new(shared, name),
            finishes: FinishLog::new(shared, name),
            whole: Rc::new(Scope::new(name.clone(), address, target.breaker, Some(gauges))),
            models: Models::new(shared, name, target.breaker),
            maintenance: Rc::clone(maintenance),
            shared: Rc::clone(shared),
            costs: CostStats::define(&shared.meter, name),
            slots: Slots::new(shared, target),
            keys: RefCell::default(),
            provider: RefCell::default(),
            passes_model: Cell::default(),
        }
    }

    pub(crate) fn reconfigure(&self, target: &Target, now: Now) {
        self.whole.settings.set(target.breaker);
        self.whole.look_at.set(now.ms);
        self.models.reconfigure(target.breaker);
        self.slots.reconfigure(target);
        self.provider.replace(target.provider.name.clone());
        self.passes_model.set(target.passes_model);
        if target.passes_model { self.models.refresh(now) } else { self.models.show(BTreeMap::new()) }
    }

    pub(crate) fn shared(&self) -> &Rc<Shared> {
        &self.shared
    }

    /// That of the whole target.
    pub fn breaker(&self) -> Breaker {
        self.whole.breaker()
    }

    /// Whether the breaker of the whole target would admit a call.
    pub(crate) fn is_usable(&self, now: Now) -> bool {
        !matches!(self.breaker().access(now.ms), Access::Unavailable(_))
    }

    /// Writes what was batched, renews this worker's leases and refreshes the gauges.
    pub(crate) fn flush(&self, now: Now) {
        self.whole.flush(now);
        self.slots.flush(now);
        self.show(self.readings(&self.whole, now));
        self.stats.in_flight.record(self.slots.in_flight(now));
        if self.passes_model.get() {
            // So that the status and the gauges show them.
            for model in self.maintenance.read(now).models_of(&self.name, now) {
                self.models.keep(model, Standing::Known, now);
            }
            self.models.flush(|scope| self.readings(scope, now), now);
        }
    }

    /// For a target that no configuration has any more, so that its gauges raise no alarm.
    pub(crate) fn retire(&self) {
        self.show(Readings::default());
        self.models.show(BTreeMap::new());
        self.stats.in_flight.record(0);
    }

    fn show(&self, readings: Readings) {
        if let Some(gauges) = &self.whole.gauges {
            gauges.show(readings);
        }
    }

    fn readings(&self, scope: &Scope, now: Now) -> Readings {
        let breaker = scope.breaker();
        let lacks_key =
            || self.keys.try_borrow().is_ok_and(|keys| keys.as_ref().is_some_and(|it| it.is_spent(scope.tag, now.ms)));
        let maintenance = |provider: &str| self.maintenance.covering(provider, &self.name, scope.model(), now);
        Readings {
            circuit: breaker.circuit(now.ms) as u64,
            is_resting: breaker.active_cooldown(now.ms).is_some() || lacks_key(),
            is_silent: scope.hang(None, now).is_some(),
            is_in_maintenance: self.provider.try_borrow().is_ok_and(|provider| maintenance(&provider).is_some()),
            is_forced: breaker.forced().is_some(),
        }
    }
}
