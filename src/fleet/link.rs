//! How this instance stands with the fleet, for every worker to read.

use serde::{Deserialize, Serialize};

use crate::clock::Now;
use crate::config::{Fleet, Millis};
use crate::store::{Membership, Shared, StoreError};

pub(crate) const KEY: &str = "fusebox/fleet/link";
/// When every record had first been received.
const CAUGHT_UP_AT: &str = "fusebox/fleet/caught_up_at";
/// How often each VM looks at the link.
pub(super) const WATCH_EVERY: Millis = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkState {
    #[default]
    Connecting,
    Connected,
    Disconnected,
}

impl LinkState {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Connected => "connected",
            Self::Disconnected => "disconnected",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Random, and new for each process.
    pub(crate) instance: String,
    /// The last one known, also while Redis is away.
    pub(crate) membership: Membership,
    pub(crate) synced_at: Option<Millis>,
    /// Why the last try failed.
    pub(crate) error: Option<String>,
    /// When the fleet began counting, in Unix milliseconds; 0 before the first sync.
    pub(crate) since: u64,
    pub(crate) began_at: Millis,
    /// Redis's clock minus the monotonic one.
    pub(crate) offset: u64,
    pub(crate) logged: LinkState,
}

impl Link {
    pub fn read(shared: &Shared) -> Self {
        shared.read(KEY)
    }

    pub(crate) fn try_read(shared: &Shared) -> Result<Self, StoreError> {
        shared.try_read(KEY)
    }

    pub(super) fn note_caught_up(shared: &Shared, now: Now) {
        shared.update(CAUGHT_UP_AT, |at: &mut Option<Millis>| *at.get_or_insert(now.ms));
    }

    /// Tells this worker's budgets how they stand with the fleet.
    pub(super) fn publish(&self, shared: &Shared, fleet: &Fleet) {
        let mut view = shared.fleet_view.get();
        view.is_connected = self.logged != LinkState::Disconnected;
        if !view.is_known
            && let Some(at) = shared.read::<Option<Millis>>(CAUGHT_UP_AT)
        {
            // One sync tells the others, one carries their reports out, and one brings those in.
            let is_news_back = self.synced_at >= Some(at + 3 * fleet.sync_interval + WATCH_EVERY);
            view.knows_spend = true;
            view.is_known = is_news_back || self.membership.instances <= 1;
        }
        shared.membership.set(Some(self.membership));
        shared.fleet_view.set(view);
    }

    /// Why it is not connected.
    pub(crate) fn problem(&self) -> &str {
        self.error.as_deref().unwrap_or("no answer yet")
    }

    pub fn state(&self, fleet: &Fleet, now: Now) -> LinkState {
        let overdue =
            !self.instance.is_empty() && now.ms > self.synced_at.unwrap_or(self.began_at) + fleet.disconnect_after();
        match (overdue, self.synced_at) {
            (true, _) => LinkState::Disconnected,
            (false, Some(_)) => LinkState::Connected,
            (false, None) => LinkState::Connecting,
        }
    }
}
