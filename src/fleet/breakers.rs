//! Which breakers a round with Redis merges: each target's, and those of the models that it passes through.

use std::collections::BTreeMap;

use super::breaker_sync::{BreakerSync, BreakerSyncContext};
use super::instance::{Instance, Round};
use super::link::LinkState;
use super::message::Swap;
use super::record::TargetRecord;
use crate::breaker::{Standing, TargetHandle};

/// A breaker whose open period ended longer ago has been forgotten by the instance that opened it.
const OPENING_COUNTS_FOR: u64 = 600_000;

impl Instance<'_> {
    /// Returns what there is to tell Redis afterwards.
    pub(super) fn merge_breakers(
        &self,
        records: &BTreeMap<String, String>,
        instances: u64,
        round: &Round,
    ) -> Vec<Swap> {
        // Before the first answer, Redis's clock is unknown.
        if round.epoch == 0 {
            return Vec::new();
        }
        for (name, text) in records {
            self.place_model(name, text, round);
        }
        let all = self.targets.values().flat_map(|target| target.with_its_models(round.now));
        all.filter_map(|target| merge(&target, records, instances, round)).collect()
    }

    /// A model that is in trouble elsewhere needs a breaker here, though nobody may have asked for it yet.
    fn place_model(&self, name: &str, text: &str, round: &Round) -> Option<()> {
        let (target, model) = name.strip_prefix("target:")?.split_once(';')?;
        let target = self.targets.get(target).filter(|target| target.config.passes_model)?;
        let record: TargetRecord = serde_json::from_str(text).ok()?;
        let is_open =
            record.transition.open.is_some_and(|it| round.redis_now < it.until.saturating_add(OPENING_COUNTS_FOR));
        let is_resting = record.cooldown.is_some_and(|it| !it.lifted && round.redis_now < it.until);
        let is_forced = record.manual_override.forced.is_some();
        let standing = if is_forced { Standing::Known } else { Standing::Troubled };
        (is_open || is_resting || is_forced).then(|| target.for_model(model).place_for_fleet(standing, round.now))
    }
}

fn merge(target: &TargetHandle, records: &BTreeMap<String, String>, instances: u64, round: &Round) -> Option<Swap> {
    let context = BreakerSyncContext {
        instance: round.instance,
        instances,
        connected: round.link_state == LinkState::Connected,
        epoch: round.epoch,
        now: round.now.ms,
        redis_now: round.redis_now,
        disconnect_after: round.disconnect_after,
        settings: target.config.breaker,
    };
    let scope = target.scope(round.now.ms);
    let name = format!("target:{}", scope.name);
    let record = scope.record::<BreakerSync>("fusebox/fleet/target:");
    let before = record.read();
    let (sync, offer) = scope.amend_breaker(round.now, |breaker| {
        let mut sync = before.clone();
        let changes = sync.merge(breaker, records.get(&name).map(String::as_str), &context);
        let offer = sync.offer(breaker, &context);
        ((sync, offer), changes)
    })?;
    if sync != before {
        record.update(|stored| stored.clone_from(&sync));
    }
    offer.map(|(expected, text)| Swap { name, expected, text })
}
