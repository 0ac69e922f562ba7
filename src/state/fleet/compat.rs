//! The names of release 0.1 that have changed since. Programs written against it must keep compiling.

use super::alert_dedup::{AlertDedup, AlertDedupContext};
use super::breaker_sync::{BreakerSync, BreakerSyncContext};
use super::ledger::{CounterLedger, LocalCounts};
use super::record::Sums;
use super::sync::FleetSync;
use crate::policy::Now;
use crate::policy::incident::Notice;
use crate::state::Shared;
use crate::state::membership::Membership;

// A type alias would not carry `use Book::*`.
#[doc(hidden)]
#[deprecated(note = "renamed to `CounterSet`")]
pub use super::counters::CounterSet as Book;

#[doc(hidden)]
#[deprecated(note = "renamed to `BreakerSync`")]
pub type Accord = BreakerSync;

#[doc(hidden)]
#[deprecated(note = "renamed to `BreakerSyncContext`")]
pub type Viewpoint<'a> = BreakerSyncContext<'a>;

#[doc(hidden)]
#[deprecated(note = "renamed to `AlertDedup`")]
pub type Herald = AlertDedup;

#[doc(hidden)]
#[deprecated(note = "renamed to `AlertDedupContext`")]
pub type Standpoint<'a> = AlertDedupContext<'a>;

#[doc(hidden)]
#[deprecated(note = "renamed to `CounterLedger`")]
pub type Ledger = CounterLedger;

#[doc(hidden)]
#[deprecated(note = "renamed to `LocalCounts`")]
pub type Tally = LocalCounts;

#[doc(hidden)]
#[deprecated(note = "renamed to `Membership`")]
pub type Seat = Membership;

#[doc(hidden)]
#[deprecated(note = "renamed to `FleetSync`")]
pub type Sync = FleetSync;

impl AlertDedup {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `receive`")]
    pub fn hear(&mut self, text: Option<&str>, context: AlertDedupContext) -> Vec<Notice> {
        self.receive(text, context)
    }
}

impl CounterLedger {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `receive`")]
    pub fn hear(&mut self, sums: &Sums, epoch: u64) -> bool {
        self.receive(sums, epoch)
    }

    #[doc(hidden)]
    #[deprecated(note = "renamed to `needs_sync`")]
    pub fn has_news(&self, counts: &LocalCounts, epoch: u64, joined: u64) -> bool {
        self.needs_sync(counts, epoch, joined)
    }
}

impl FleetSync {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `disable`")]
    pub fn rest(&mut self, shared: &Shared, now: Now) {
        self.disable(shared, now)
    }
}

pub mod message {
    use crate::state::fleet::message::{SyncResult, SyncStatus};

    #[doc(hidden)]
    #[deprecated(note = "renamed to `SyncResult`")]
    pub type Answer = SyncResult;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `SyncStatus`")]
    pub type Status = SyncStatus;
}

pub mod record {
    use crate::state::fleet::record::{
        AlertEntry, AlertRecord, FleetTotals, OpenPeriod, Override, SharedCooldown, Transition,
    };

    #[doc(hidden)]
    #[deprecated(note = "renamed to `FleetTotals`")]
    pub type Totals = FleetTotals;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `Transition`")]
    pub type Verdict = Transition;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `OpenPeriod`")]
    pub type Opening = OpenPeriod;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `SharedCooldown`")]
    pub type Pause = SharedCooldown;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `Override`")]
    pub type Order = Override;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `AlertRecord`")]
    pub type Board = AlertRecord;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `AlertEntry`")]
    pub type Posting = AlertEntry;
}
