//! What the release has in `fusebox::state`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fusebox::config::{Millis, Nanos, Target, Tenant};
use fusebox::policy::account::{Account, Denial, Estimate, Rates};
use fusebox::policy::breaker::{Bar, Breaker, Change, Circuit, Force};
use fusebox::policy::incident::{Fate, Incidents, Notice};
use fusebox::policy::lease::WorkerId;
use fusebox::policy::line::{Line, Tag, Ticket};
use fusebox::policy::{Now, Reason};
use fusebox::state::fleet::Seat;
use fusebox::state::{
    AccountState, Admission, Duty, Family, Health, HeldBytes, History, IncidentLog, Meter, Moment, Outcome, OverallUse,
    Permit, Queue, Reservation, RouteStats, Shared, Stat, StatKind, Store, Summary, TargetHandle, TargetState,
    TargetStats, UNLISTED_ACCOUNTS, Worker,
};
use fusebox::wire::Usage;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn state() {
    constants! { UNLISTED_ACCOUNTS: u64 }
    functions! {
        Store::get(&dyn Store, &str) -> Option<(Vec<u8>, u32)>;
        Store::put(&dyn Store, &str, &[u8], Option<u32>) -> bool;
        Meter::define(&dyn Meter, StatKind, &str) -> u32;
        Meter::add(&dyn Meter, u32, i64);
        Meter::record(&dyn Meter, u32, u64);
        Meter::read(&dyn Meter, u32) -> u64;
    }

    functions! {
        AccountState::read_listed(&Shared, &str) -> Account;
        AccountState::carry_over(&Shared, &str);
        AccountState::read_unlisted(&Shared, Range<u64>) -> _;
        AccountState::admit(&Rc<AccountState>, Estimate, Now) -> Option<(Result<Reservation, Denial>, Rates)>;
    }

    functions! { Reservation::settle(Reservation, u64, Nanos, Now); }

    fields! { Duty: 0: &str }
    functions! {
        Duty::is_vacant(&Duty, &Shared, Now) -> bool;
        Duty::hold(&Duty, &Shared, Now) -> bool;
    }

    fields! { History: started: Option<(u64, u64)>, changes: Vec<Moment> }
    traits! { History: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! { History::read(&Shared) -> History; }

    fields! { Moment: unix_ms: u64, target: String, change: Change }
    traits! { Moment: Clone, Debug, Eq, Serialize, DeserializeOwned }

    functions! {
        IncidentLog::read(&IncidentLog) -> Incidents;
        IncidentLog::update(&IncidentLog, fn(&mut Incidents) -> u64) -> Option<u64>;
        IncidentLog::post(&IncidentLog, fn(&mut Incidents) -> Vec<Notice>);
        IncidentLog::count(&IncidentLog, Fate);
    }

    traits! { OverallUse: Debug, Default, Serialize, DeserializeOwned }
    functions! { OverallUse::within(Millis, [(Nanos, u64); 2], bool, &Shared, Now) -> (Nanos, u64); }

    functions! {
        Queue::is_empty(&Queue) -> bool;
        Queue::line(&Queue) -> Line;
        Queue::ahead_of(&Queue, u64, Tag, Now) -> u64;
        Queue::wait(&mut Queue, &Ticket, usize, Now) -> bool;
        Queue::leave(&mut Queue, u64, Now);
    }

    fields! { Shared: meter: Rc<dyn Meter>, worker: WorkerId, seat: Cell<Option<Seat>> }
    functions! {
        Shared::new(Rc<dyn Store>, Rc<dyn Meter>, WorkerId) -> Shared;
        Shared::read(&Shared, &str) -> u64;
        Shared::update(&Shared, &str, fn(&mut u64) -> u64) -> Option<u64>;
    }

    functions! {
        Family::add(&Family, &str, u64);
        Family::readings(&Family) -> _;
    }

    variants! { Outcome: Ok, FailedOver, Resumed, Fallback, Failed, Rejected, CallerError, Cancelled }
    traits! { Outcome: Copy, Debug, Eq }
    functions! { Outcome::label(Outcome) -> &str; }

    fields! { RouteStats: requests: Family, hedges: Stat }
    functions! { RouteStats::define(&Rc<dyn Meter>, &str) -> RouteStats; }

    functions! {
        Stat::define(&Rc<dyn Meter>, StatKind, &str, &[(&str, &str)]) -> Stat;
        Stat::add(&Stat, u64);
        Stat::shift(&Stat, i64);
        Stat::record(&Stat, u64);
        Stat::read(&Stat) -> u64;
    }

    variants! { StatKind: Counter, Gauge, Histogram }
    traits! { StatKind: Copy, Debug, Eq }

    fields! { Summary: requests: Stat, errors: Stat, cost: Stat, baseline_cost: Stat }
    functions! { Summary::define(&Rc<dyn Meter>) -> Summary; }

    fields! { TargetStats:
        attempts: Family, failovers: Family, tokens: Family, cost: Stat, baseline_cost: Stat, usage_missing: Stat,
        unpriced: Stat, dropped_events: Stat, answer_ms: Stat, latency: Stat, first_token: Stat, breaker_state: Stat,
        resting: Stat, in_flight: Stat,
    }
    functions! {
        TargetStats::define(&Rc<dyn Meter>, &str) -> TargetStats;
        TargetStats::charge(&TargetStats, &Summary, &Target, &Usage) -> Option<Nanos>;
    }

    variants! { Admission: Granted(Permit), Barred(Bar), Full, Ramping }

    variants! { Health: Good, Bad(Reason), SilentSince(Millis), Unknown }
    traits! { Health: Copy, Debug, Eq }

    fields! { Permit: circuit: Circuit }
    functions! {
        Permit::release(Permit, Now);
        Permit::report(&mut Permit, Health, &mut fastrand::Rng, Now);
    }

    fields! { TargetState: name: String, tag: Tag, stats: TargetStats }
    functions! {
        TargetState::breaker(&TargetState) -> Breaker;
        TargetState::is_usable(&TargetState, Now) -> bool;
        TargetState::in_flight(&TargetState, Now) -> u64;
        TargetState::cap(&TargetState) -> Option<u64>;
        TargetState::free_slots(&TargetState, Now) -> Option<u64>;
        TargetState::admit(&Rc<TargetState>, Option<f64>, fn() -> bool, fn() -> u64, bool, Now) -> Admission;
        TargetState::note_output(&TargetState, Now);
        TargetState::rest(&TargetState, Reason, Millis, Now) -> bool;
        TargetState::force(&TargetState, Option<Force>, Now);
    }

    functions! {
        HeldBytes::has_room_for(&HeldBytes, usize) -> bool;
        HeldBytes::resize(&mut HeldBytes, usize) -> bool;
    }

    fields! { TargetHandle: config: Arc<Target>, state: Rc<TargetState> }
    traits! { TargetHandle: Clone }

    fields! { Worker: shared: Rc<Shared>, rng: fastrand::Rng, summary: Summary, queue: Queue, incidents: IncidentLog }
    constants! { Worker::FLUSH_EVERY: Millis }
    functions! {
        Worker::new(Rc<dyn Store>, Rc<dyn Meter>, u64, Now) -> Worker;
        Worker::adopt(&mut Worker, &Arc<Target>) -> TargetHandle;
        Worker::account(&mut Worker, &Arc<Tenant>, &str, Option<Millis>, Now) -> Rc<AccountState>;
        Worker::hold_bytes(&Worker, usize) -> HeldBytes;
        Worker::wake_at(&Worker, Now) -> Millis;
        Worker::tick(&mut Worker, Now) -> BTreeSet<u64>;
    }
}
