//! Takes the state that `fusebox run` saves, and puts it back after a restart.

use super::format::{SavedAlert, SavedState, Totals};
use crate::billing::{COST, overall_figures};
use crate::breaker::BreakerHistory;
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::gateway::{Gateway, Worker};
use crate::health::{Incident, IncidentKind, IncidentLog, Incidents};

pub(super) fn take(gateway: &Gateway, worker: &Worker, now: Now) -> SavedState {
    let all = gateway.targets.values().flat_map(|target| target.with_its_models(now));
    let scopes = all.map(|target| target.scope(now.ms));
    let forced = scopes.filter_map(|scope| Some((scope.name.clone(), scope.breaker().forced()?)));
    let mut state =
        SavedState::new(totals(gateway, worker, now), forced.insert_each(), &gateway.config, &worker.shared);
    let saved = |incident: &Incident| SavedAlert {
        kind: incident.kind.label().to_owned(),
        subject: incident.subject.clone(),
        since: incident.since_unix_ms,
    };
    state.alerts = Incidents::read(&worker.shared).unresolved().map(saved).collect();
    state.maintenance.merge(&worker.maintenance.read(now));
    state
}

/// This run's figures, added to those of the earlier runs.
fn totals(gateway: &Gateway, worker: &Worker, now: Now) -> Totals {
    let mut totals = Totals::earlier(&worker.shared).unwrap_or_default();
    if totals.since == 0 {
        totals.since = BreakerHistory::read(&worker.shared).started.map_or(now.unix_ms, |(_, unix_ms)| unix_ms);
    }
    totals.add(Totals::OVERALL, overall_figures(&worker.summary));
    for (name, target) in &gateway.targets {
        totals.add(&Totals::of_target(name), target.state.costs.figures());
    }
    for (name, cost) in &gateway.tenant_costs {
        totals.add(&Totals::of_tenant(name), [(COST, cost.read())]);
    }
    totals
}

/// Only the first VM to load the configuration does it, which is before any request.
pub(crate) fn restore(gateway: &Gateway, worker: &Worker, now: Now) {
    let json = gateway.config.kept_state().and_then(|state| state.saved.as_ref());
    let Some(json) = json.filter(|_| Totals::earlier(&worker.shared).is_none()) else { return };
    let saved = match SavedState::parse(json.as_bytes()) {
        Ok(saved) => saved,
        Err(problem) => return log::error!("the saved state cannot be restored: {problem}"),
    };
    saved.restore_spend(&gateway.config, &worker.shared, now);
    // A fleet has its own breakers, alerts and totals. The sync adds the accounts' spend to its own.
    if gateway.config.fleet.is_some() {
        return;
    }
    for (name, force) in &saved.forced {
        let target = match name.split_once(';') {
            Some((name, model)) => {
                gateway.targets.get(name).filter(|it| it.config.passes_model).map(|it| it.for_model(model))
            }
            None => gateway.targets.get(name).cloned(),
        };
        if let Some(target) = target {
            target.force(Some(*force), now);
        }
    }
    worker.maintenance.merge(&saved.maintenance, now);
    IncidentLog::new(&worker.shared).update(|incidents| restore_alerts(&saved.alerts, incidents));
    saved.totals.record_as_earlier(&worker.shared);
}

fn restore_alerts(alerts: &[SavedAlert], incidents: &mut Incidents) {
    for SavedAlert { kind, subject, since } in alerts {
        let Some(kind) = IncidentKind::labelled(kind) else { continue };
        let summary = "It was open when the gateway stopped.".to_owned();
        incidents.inherit(&Incident { kind, subject: subject.clone(), summary, since_unix_ms: *since });
    }
}
