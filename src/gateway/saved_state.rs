//! Takes the state that `fusebox run` saves, and puts it back after a restart.

use super::Gateway;
use crate::config::Config;
use crate::policy::Now;
use crate::state::fleet::record::{BASELINE, COST, ESTIMATED, UNPRICED};
use crate::state::{History, SavedState, Totals, Worker};

impl Gateway {
    pub(crate) fn state_to_save(&self, worker: &Worker, now: Now) -> SavedState {
        let (shared, summary) = (&worker.shared, &worker.summary);
        let mut totals = Totals::earlier(shared).unwrap_or_default();
        if totals.since == 0 {
            totals.since = History::read(shared).started.map_or(now.unix_ms, |(_, unix_ms)| unix_ms);
        }
        totals.add(Totals::OVERALL, [(COST, summary.cost.read()), (BASELINE, summary.baseline_cost.read())]);
        for (name, target) in &self.targets {
            let stats = &target.state.stats;
            let figures = [
                (COST, &stats.cost),
                (BASELINE, &stats.baseline_cost),
                (UNPRICED, &stats.unpriced),
                (ESTIMATED, &stats.usage_missing),
            ];
            let figures = figures.map(|(figure, stat)| (figure, stat.read()));
            totals.add(&Totals::of_target(name), figures.into_iter().chain(stats.tokens.readings()));
        }
        for (name, cost) in &self.tenant_costs {
            totals.add(&Totals::of_tenant(name), [(COST, cost.read())]);
        }
        let forced =
            self.targets.iter().filter_map(|(name, target)| Some((name.clone(), target.state.breaker().forced()?)));
        SavedState::new(totals, forced.collect(), &self.config, shared).with_alerts(&worker.incidents.read())
    }

    /// Only the first VM to load the configuration does it, which is before any request.
    pub(super) fn restore_state(&self, worker: &Worker, now: Now) {
        let json = self.config.rendered_setting(Config::RENDERED_SAVED_STATE);
        let Some(json) = json.filter(|_| Totals::earlier(&worker.shared).is_none()) else { return };
        let saved = match SavedState::parse(json.as_bytes()) {
            Ok(saved) => saved,
            Err(problem) => return log::error!("the saved state cannot be restored: {problem}"),
        };
        saved.restore_spend(&self.config, &worker.shared, now);
        for (name, target) in &self.targets {
            if let Some(force) = saved.forced.get(name) {
                target.state.force(Some(*force), now);
            }
        }
        worker.incidents.update(|incidents| saved.restore_alerts(incidents));
        saved.totals.record_as_earlier(&worker.shared);
    }
}
