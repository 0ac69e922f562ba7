//! What the release has in `fusebox::state::fleet`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fusebox::config::{BreakerSettings, Config, Fleet, Millis, Nanos, Period, RedisUrl};
use fusebox::policy::breaker::{Breaker, Change, Force};
use fusebox::policy::incident::{Incident, Incidents, Notice};
use fusebox::policy::{Now, Reason};
use fusebox::state::fleet::message::{Answer, Batch, Entry, RateUse, Status, Swap};
use fusebox::state::fleet::record::{
    BASELINE, Board, COST, ESTIMATED, FORMAT, Opening, Order, Pause, Posting, Probing, RATES, Sums, TOKENS,
    TargetRecord, Totals, UNPRICED, Verdict, period_name, period_named,
};
use fusebox::state::fleet::{
    Accord, Book, Herald, Instance, Ledger, Link, LinkState, Progress, SCRIPT, Seat, Standpoint, Sync, Tally, Viewpoint,
};
use fusebox::state::{IncidentLog, Shared, Stat, Summary, TargetHandle};
use fusebox::wire::resp::Frame;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn fleet() {
    constants! { SCRIPT: &str }

    traits! { Accord: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Accord::merge(&mut Accord, &mut Breaker, Option<&str>, &Viewpoint) -> Vec<Change>;
        Accord::offer(&Accord, &Breaker, &Viewpoint) -> Option<(String, String)>;
    }

    fields! { Viewpoint:
        instance: &str, instances: u64, connected: bool, epoch: u64, now: Millis, redis_now: u64, patience: Millis,
        settings: BreakerSettings,
    }
    traits! { Viewpoint: Copy }

    variants! { Book: Total, Unlisted, Model(String), Account(String) }
    traits! { Book: Clone, Debug, Ord, Serialize, DeserializeOwned }
    functions! {
        Book::of_tenant(&str) -> Book;
        Book::elsewhere(&Book, &Shared) -> _;
    }

    traits! { Herald: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Herald::hear(&mut Herald, Option<&str>, Standpoint) -> Vec<Notice>;
        Herald::has_announced(&Herald, &Incident) -> bool;
        Herald::offer(&Herald, &Incidents, Standpoint) -> Option<(String, String)>;
    }

    fields! { Standpoint: instance: &str, epoch: u64, redis_now: u64, patience: Millis }
    traits! { Standpoint: Copy }

    traits! { Ledger: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Ledger::reported(&Ledger) -> &Tally;
        Ledger::elsewhere(&Ledger) -> Sums;
        Ledger::must_restore(&Ledger, u64) -> bool;
        Ledger::has_news(&Ledger, &Tally, u64, u64) -> bool;
        Ledger::staged(&Ledger, u64) -> Option<&Entry>;
        Ledger::stage(&mut Ledger, u64, u64, &Tally, Entry);
        Ledger::reopen(&mut Ledger, Millis);
        Ledger::applied(&mut Ledger, u64, u64, u64);
        Ledger::in_doubt(&mut Ledger, u64);
        Ledger::refused(&mut Ledger, u64);
        Ledger::hear(&mut Ledger, &Sums, u64) -> bool;
    }

    fields! { Tally: opened_at: Millis, sums: Sums, metered: [i64; 2], reserved: Nanos }
    traits! { Tally: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Link: instance: String, seat: Seat, synced_at: Option<Millis>, error: Option<String>, since: u64 }
    traits! { Link: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Link::read(&Shared) -> Link;
        Link::state(&Link, &Fleet, Now) -> LinkState;
    }

    variants! { LinkState: Connecting, Connected, Disconnected }
    traits! { LinkState: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! { LinkState::label(LinkState) -> &str; }

    fields! { Seat: rank: u64, instances: u64 }
    traits! { Seat: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! { Seat::share_of(Seat, u64) -> u64; }

    fields! { Instance:
        config: &Config, fleet: &Fleet, shared: &Shared, summary: &Summary, incidents: &IncidentLog,
        targets: &BTreeMap<String, TargetHandle>, tenant_costs: &BTreeMap<String, Stat>,
    }

    traits! { Progress: Clone, Debug, Default, Serialize, DeserializeOwned }

    traits! { Sync: Default }
    functions! {
        Sync::wake_at(&Sync) -> Millis;
        Sync::rest(&mut Sync, &Shared, Now);
        Sync::tick(&mut Sync, &Instance, &RedisUrl, Now) -> Option<Vec<u8>>;
        Sync::ended(&mut Sync, Result<&[u8], &str>, Option<&Instance>, Now);
    }
}

fn message() {
    fields! { Batch:
        instance: String, number: u64, epoch: u64, cursor: u64, lease: Millis, since: u64, entries: Vec<Entry>,
        swaps: Vec<Swap>,
    }
    traits! { Batch: Debug, Default, Serialize }

    fields! { Entry: name: String, add: Sums, restore: Sums, rates: BTreeMap<String, RateUse>, reserved: Nanos }
    traits! { Entry: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { RateUse: limit: u64, add: i64, at_least: u64 }
    traits! { RateUse: Copy, Debug, Eq, Serialize, DeserializeOwned }

    fields! { Swap: name: String, expected: String, text: String }
    traits! { Swap: Debug, Serialize }

    fields! { Status: now: u64, epoch: u64, cursor: u64, left: u64, rank: u64, instances: u64, joined: u64, since: u64 }
    traits! { Status: Debug, DeserializeOwned }

    fields! { Answer: status: Status, records: BTreeMap<String, String> }
    functions! { Answer::parse(Frame) -> Option<Answer>; }
}

fn record() {
    aliases! { Sums = BTreeMap<String, u64>, Board = BTreeMap<String, Posting> }
    constants! {
        FORMAT: &str, COST: &str, BASELINE: &str, UNPRICED: &str, ESTIMATED: &str, TOKENS: &str, RATES: [&str; 2],
    }
    functions! {
        period_name(Period, u64) -> String;
        period_named(&str) -> Option<(Period, u64)>;
    }

    fields! { Totals: since: u64, at: u64, sums: Sums, base: Sums, levels: Sums, reserved: Nanos }
    traits! { Totals: Clone, Debug, Default, Eq, DeserializeOwned }

    fields! { TargetRecord: verdict: Verdict, probing: Probing, rest: Option<Pause>, order: Order }
    traits! { TargetRecord: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Verdict: at: u64, by: String, open: Option<Opening> }
    traits! { Verdict: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Opening: until: u64, failed_probes: u32, reason: Reason }
    traits! { Opening: Copy, Debug, Eq, Serialize, DeserializeOwned }

    fields! { Probing: turns: BTreeMap<String, u64>, last_at: u64, successes: u64 }
    traits! { Probing: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Pause: round: u64, until: u64, lifted: bool, reason: Reason }
    traits! { Pause: Copy, Debug, Eq, Serialize, DeserializeOwned }
    functions! { Pause::rank(Pause) -> (u64, u64, bool); }

    fields! { Order: at: u64, forced: Option<Force>, kept_at: u64 }
    traits! { Order: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Posting:
        kind: String, subject: String, summary: String, since: u64, resolved: bool, by: String, at: u64, seen_at: u64,
    }
    traits! { Posting: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
}
