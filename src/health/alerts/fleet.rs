//! The alerts' part in each round of the fleet's sync.

use super::dedup::{AlertDedup, AlertDedupContext};
use super::incident::Incident;
use super::log::IncidentLog;
use crate::clock::Now;
use crate::config::{AlertFormat, Config};
use crate::fleet::{ALERTS, Link, LinkState, REDIS, Round, SharedAlerts, Swap};
use crate::store::Shared;

const KEY: &str = "fusebox/fleet/alerts";

/// `None` where this instance has no webhook to tell, or does not yet know Redis's clock.
fn context<'r>(round: &Round<'r>) -> Option<AlertDedupContext<'r>> {
    let &Round { config, instance, epoch, redis_now, disconnect_after, .. } = round;
    let takes_part = config.alerts.webhook_url_env.is_some() && epoch > 0;
    takes_part.then_some(AlertDedupContext { instance, epoch, redis_now, disconnect_after })
}

/// Whether this instance sends its own alerts. In a fleet the sync decides who speaks, but where it cannot, saying a
/// thing twice is better than not at all.
pub(crate) fn speaks_alone(config: &Config, shared: &Shared, now: Now) -> bool {
    let Some(fleet) = &config.fleet else { return true };
    let (Ok(link), Ok(dedup)) = (Link::try_read(shared), shared.try_read::<AlertDedup>(KEY)) else { return true };
    link.state(fleet, now) == LinkState::Disconnected || dedup.is_unreadable()
}

impl SharedAlerts for IncidentLog {
    /// An instance that is cut off sends its own alerts. The others would repeat one if they learnt of its cause
    /// before they learnt that it was sent.
    fn go_first(&self, round: &Round) -> bool {
        let Some(context) = context(round) else { return false };
        round.link_state == LinkState::Disconnected
            || self.shared.read::<AlertDedup>(KEY).is_catching_up(&self.read(), context)
    }

    fn offer(&self, round: &Round) -> Option<Swap> {
        let context = context(round).filter(|_| round.link_state == LinkState::Connected)?;
        let (expected, text) = self.shared.read::<AlertDedup>(KEY).offer(&self.read(), context)?;
        Some(Swap { name: ALERTS.to_owned(), expected, text })
    }

    fn receive(&self, record: Option<&str>, round: &Round) {
        let Some(context) = context(round) else { return };
        let receive = |dedup: &mut AlertDedup| (dedup.receive(record, context), dedup.clone());
        let Some((won, dedup)) = self.shared.update(KEY, receive) else { return };
        if record.is_some() && dedup.is_unreadable() {
            self.shared.report_unreadable(REDIS, ALERTS);
        }
        // PagerDuty knows an alert by its start too, so the fleet cannot resolve one that this instance sent alone.
        let is_known_by_start = round.config.alerts.format == AlertFormat::Pagerduty;
        self.post(|incidents| {
            let before = incidents.clone();
            let stays_own =
                |it: &Incident| is_known_by_start && before.was_announced_alone(it) && dedup.began_elsewhere(it);
            let mut notices = incidents.follow_fleet(|it| dedup.has_announced(it) && !stays_own(it), round.now);
            notices.extend(won.clone());
            notices
        });
    }
}
