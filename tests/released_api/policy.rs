//! What the release has in `fusebox::policy`.

use std::fmt::Debug;

use fusebox::config::{BreakerSettings, Budget, Millis, Nanos, Period, Price, Route, Share, Stop, Target, Tenant};
use fusebox::policy::account::{
    Account, Denial, Elsewhere, Estimate, IDLE_AFTER, RateReading, Rates, Settlement, Sharing, period_bounds,
};
use fusebox::policy::breaker::{
    Access, Bar, Breaker, Change, Circuit, Force, LONGEST_REST, Position, ProbeLimit, RAMP, Rest,
};
use fusebox::policy::cost::{at, of, prompt_usage, worst_case, worst_usage};
use fusebox::policy::hedge::HedgeAllowance;
use fusebox::policy::incident::{
    Fate, Incident, Incidents, Kind, MOST_NOTICES, MOST_TENANT_INCIDENTS, MOST_TRIES, Notice, Parcel, Response,
    Trouble, WEBHOOK_TIMEOUT,
};
use fusebox::policy::lease::{Holdings, LEASE, RENEW_EVERY, WorkerId};
use fusebox::policy::line::{Line, Tag, Ticket, tag};
use fusebox::policy::order::{NoTarget, choose, uniform};
use fusebox::policy::window::Window;
use fusebox::policy::{Now, Reason, utc_text};
use fusebox::wire::{Request, Usage};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn policy() {
    functions! { utc_text(u64) -> String; }

    variants! { Reason:
        Connect, Reset, Timeout, ProviderError, BrokenStream, RateLimit, Quota, Auth, UnknownModel, ContextWindow,
        CallerError, Open, Resting, Full,
    }
    traits! { Reason: Copy, Debug, Eq, Serialize, DeserializeOwned }
    constants! { Reason::OF_CALLS: [Reason; 11], Reason::OF_SKIPS: [Reason; 3] }
    functions! {
        Reason::label(Reason) -> &str;
        Reason::is_outage(Reason) -> bool;
    }

    fields! { Now: ms: Millis, unix_ms: u64 }
    traits! { Now: Copy, Debug, Default, Eq }
}

fn account() {
    constants! { IDLE_AFTER: Millis }
    functions! { period_bounds(Period, u64) -> (u64, u64); }

    fields! { Elsewhere: spend: Vec<(Period, u64, Nanos)>, cost: Nanos, tokens: u64, reserved: Nanos, heard_at: Millis }
    traits! { Elsewhere: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Sharing:
        opened_at: Millis, changed_at: Option<Millis>, cost: Nanos, tokens: u64, metered: [i64; 2],
        elsewhere: Elsewhere,
    }
    traits! { Sharing: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { RateReading: limit: u64, remaining: u64, reset: Millis }
    traits! { RateReading: Copy, Debug, Eq }

    fields! { Rates: requests: Option<RateReading>, tokens: Option<RateReading> }
    traits! { Rates: Copy, Debug, Default, Eq }

    fields! { Estimate: input_tokens: u64, tokens: u64, cost: Nanos }
    traits! { Estimate: Copy, Debug, Default, Eq }

    fields! { Settlement: estimated_tokens: u64, tokens: u64, cost: Nanos }
    traits! { Settlement: Copy, Debug, Default, Eq }
    functions! { Settlement::plus(Settlement, Settlement) -> Settlement; }

    variants! { Denial: Requests { wait: Millis }, Tokens { wait: Millis }, Budget { left: Nanos, wait: Millis } }
    traits! { Denial: Copy, Debug, Eq }

    fields! { Account: owner: String }
    traits! { Account: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Account::sharing(&Account) -> Option<&Sharing>;
        Account::share(&mut Account, Millis) -> &mut Sharing;
        Account::begin_change(&mut Account, Millis) -> bool;
        Account::own_spend(&Account) -> [(Period, u64, Nanos); 2];
        Account::levels(&Account, &Tenant, Millis) -> [u64; 2];
        Account::follow_levels(&mut Account, [u64; 2], [i64; 2], Millis);
        Account::follow_use(&mut Account, Elsewhere, (Nanos, u64), Option<Millis>, Now);
        Account::of(&str, Millis) -> Account;
        Account::spent(&Account, Period, Now) -> Nanos;
        Account::is_low(&Account, Budget, Now) -> bool;
        Account::is_exhausted(&Account, Budget, Now) -> bool;
        Account::note_shortfall(&mut Account, Budget, Nanos, Now);
        Account::reserved(&Account, Millis) -> Nanos;
        Account::recent_use(&Account, Millis, Millis) -> (Nanos, u64);
        Account::is_idle(&Account, &Tenant, Now) -> bool;
        Account::admit(&mut Account, &Tenant, Estimate, (WorkerId, Nanos), Now) -> Result<(), Denial>;
        Account::reserve(&mut Account, WorkerId, Nanos, Millis);
        Account::settle(&mut Account, &Tenant, Settlement, Option<Millis>, Now);
        Account::rates(&Account, &Tenant) -> Rates;
    }
}

fn breaker() {
    constants! { RAMP: Millis, LONGEST_REST: Millis }

    fields! { Position: trip: Option<(Millis, u32)>, rest: Option<Rest>, forced: Option<Force> }
    traits! { Position: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { ProbeLimit: turn_ends: Millis, lapses: Millis }
    traits! { ProbeLimit: Copy, Debug, Eq, Serialize, DeserializeOwned }

    variants! { Circuit: Closed, HalfOpen, Open }
    traits! { Circuit: Copy, Debug, Ord, Serialize, DeserializeOwned }
    functions! { Circuit::label(Circuit) -> &str; }

    variants! { Force: Open, Closed }
    traits! { Force: Copy, Debug, Eq, Serialize, DeserializeOwned }

    variants! { Change:
        FailuresInARow(Reason), ErrorRate { failed: u64, of: u64 }, ProbeFailed(Reason), Probing, Recovered,
        Rested { reason: Reason, length: Millis }, Forced(Option<Force>), OpenedElsewhere(Reason), ClosedElsewhere,
    }
    traits! { Change: Copy, Debug, Eq, Serialize, DeserializeOwned }
    functions! { Change::describe(Change) -> String; }

    variants! { Access: Free, Probe, Barred(Bar) }
    traits! { Access: Copy, Debug, Eq }

    fields! { Bar: reason: Reason, cause: Option<Reason>, until: Option<Millis> }
    traits! { Bar: Copy, Debug, Eq }

    fields! { Rest: reason: Reason, until: Millis }
    traits! { Rest: Copy, Debug, Eq, Serialize, DeserializeOwned }

    traits! { Breaker: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Breaker::position(&Breaker) -> Position;
        Breaker::open_until(&Breaker) -> Option<Millis>;
        Breaker::last_failure(&Breaker) -> Option<Reason>;
        Breaker::probes(&Breaker, Millis) -> (u64, u64);
        Breaker::probe_wanted_since(&Breaker, Millis) -> bool;
        Breaker::limit_probes(&mut Breaker, Option<ProbeLimit>);
        Breaker::follow_opening(&mut Breaker, Millis, u32, Reason, Millis) -> Option<Change>;
        Breaker::follow_closing(&mut Breaker, Millis) -> Option<Change>;
        Breaker::follow_successes(&mut Breaker, u64, Millis) -> Option<Change>;
        Breaker::lift_rest(&mut Breaker);
        Breaker::generation(&Breaker) -> u64;
        Breaker::forced(&Breaker) -> Option<Force>;
        Breaker::tripped_at(&Breaker) -> Option<Millis>;
        Breaker::unmended_rest(&Breaker) -> Option<Rest>;
        Breaker::resting(&Breaker, Millis) -> Option<Rest>;
        Breaker::circuit(&Breaker, Millis) -> Circuit;
        Breaker::access(&Breaker, Millis) -> Access;
        Breaker::ramp(&Breaker, Millis) -> f64;
        Breaker::begin_probing(&mut Breaker, Millis) -> Option<Change>;
        Breaker::take_probe(&mut Breaker, &BreakerSettings, (WorkerId, u64), bool, Millis) -> bool;
        Breaker::hold_probes(&mut Breaker, u64, WorkerId, u64, Millis);
        Breaker::can_batch_successes(&Breaker, &BreakerSettings, Millis) -> bool;
        Breaker::add_earlier_successes(&mut Breaker, &BreakerSettings, u64, u64, Millis);
        Breaker::note_output(&mut Breaker, Millis);
        Breaker::gave_output_since(&Breaker, Millis) -> bool;
        Breaker::mend_rest(&mut Breaker, Millis);
        Breaker::succeed(&mut Breaker, &BreakerSettings, u64, Millis, Millis) -> Option<Change>;
        Breaker::fail(&mut Breaker, &BreakerSettings, u64, Reason, Millis, Millis) -> Option<Change>;
        Breaker::rest(&mut Breaker, Reason, Millis, Millis) -> Option<Change>;
        Breaker::force(&mut Breaker, Option<Force>) -> Option<Change>;
    }
}

fn cost() {
    functions! {
        of(&Price, &Usage) -> Nanos;
        at(&Target, &Usage) -> Option<Nanos>;
        worst_usage(&Request, &Target) -> Usage;
        worst_case(&Request, &Target) -> Option<Nanos>;
        prompt_usage(&Request) -> Usage;
    }
}

fn hedge() {
    traits! { HedgeAllowance: Debug }
    functions! {
        HedgeAllowance::new(Millis) -> HedgeAllowance;
        HedgeAllowance::earn(&mut HedgeAllowance, Share, Millis);
        HedgeAllowance::allows_one(&HedgeAllowance) -> bool;
        HedgeAllowance::spend(&mut HedgeAllowance);
    }
}

fn incident() {
    constants! { MOST_TRIES: u32, MOST_TENANT_INCIDENTS: usize, MOST_NOTICES: usize, WEBHOOK_TIMEOUT: Millis }

    variants! { Kind: BreakerOpen, BadKey, EmptyAccount, HighSpend, BudgetLow, BudgetExhausted }
    traits! { Kind: Copy, Debug, Ord, Serialize, DeserializeOwned }
    constants! { Kind::ALL: [Kind; 6] }
    functions! {
        Kind::labelled(&str) -> Option<Kind>;
        Kind::label(Kind) -> &str;
        Kind::severity(Kind) -> &str;
    }

    fields! { Trouble: kind: Kind, subject: String, summary: String, opens_after: Option<Millis> }
    traits! { Trouble: Clone, Debug, Eq }

    fields! { Incident: kind: Kind, subject: String, summary: String, since_unix_ms: u64 }
    traits! { Incident: Clone, Debug, Eq, Serialize, DeserializeOwned }
    functions! { Incident::key(&Incident) -> String; }

    fields! { Notice: incident: Incident, resolved: bool, unix_ms: u64 }
    traits! { Notice: Clone, Debug, Eq, Serialize, DeserializeOwned }

    fields! { Parcel: notice: Notice }
    traits! { Parcel: Clone, Debug, Eq, Serialize, DeserializeOwned }

    variants! { Response: Accepted, Refused, TryAgain(Option<Millis>) }
    traits! { Response: Copy, Debug, Eq }

    variants! { Fate: Delivered, Retried, Dropped }
    traits! { Fate: Copy, Debug, Eq }
    constants! { Fate::ALL: [Fate; 3] }
    functions! { Fate::label(Fate) -> &str; }

    fields! { Incidents: open: Vec<Incident> }
    traits! { Incidents: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Incidents::review(&mut Incidents, &[Trouble], Now) -> Vec<Notice>;
        Incidents::is_troubled(&Incidents, Kind, &str) -> bool;
        Incidents::was_announced_alone(&Incidents, &Incident) -> bool;
        Incidents::news(&mut Incidents, bool, Now) -> Vec<Notice>;
        Incidents::follow_fleet(&mut Incidents, fn(&Incident) -> bool, Now) -> Vec<Notice>;
        Incidents::post(&mut Incidents, Vec<Notice>) -> Vec<Notice>;
        Incidents::take_due(&mut Incidents, Millis) -> Option<Parcel>;
        Incidents::settle(&mut Incidents, &Parcel, Response, Millis) -> Fate;
    }
}

fn lease() {
    aliases! { WorkerId = u64 }
    constants! { LEASE: Millis, RENEW_EVERY: Millis }

    traits! { Holdings: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Holdings::total(&Holdings, Millis) -> u64;
        Holdings::of_others(&Holdings, WorkerId, Millis) -> u64;
        Holdings::set(&mut Holdings, WorkerId, u64, Millis);
    }
}

fn line() {
    aliases! { Tag = u32 }
    functions! { tag(&str) -> Tag; }

    fields! { Ticket: id: u64, worker: WorkerId, route: Tag, tenant: Tag, wants: Vec<Tag> }
    traits! { Ticket: Clone, Debug, Eq, Serialize, DeserializeOwned }

    traits! { Line: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Line::tickets(&Line, Millis) -> _;
        Line::ahead_of(&Line, u64, Tag, Millis) -> u64;
        Line::amend(&mut Line, &Ticket) -> bool;
        Line::join(&mut Line, &Ticket, usize, Millis) -> bool;
        Line::keep(&mut Line, WorkerId, fn(u64) -> bool, Millis);
    }
}

fn order() {
    functions! {
        choose(&Route, &Request, Option<Nanos>, u64, fn(&Target) -> u64) -> Result<Vec<&Stop>, NoTarget>;
        uniform(u64, &str) -> f64;
    }

    variants! { NoTarget: ServesTheApi, WithinTheCost }
    traits! { NoTarget: Copy, Debug, Eq }
}

fn window() {
    traits! { Window: Clone, Debug, Default, Eq, Serialize, DeserializeOwned }
    functions! {
        Window::add(&mut Window, (u64, u64), Millis, Millis);
        Window::sums(&Window, Millis, Millis) -> (u64, u64);
    }
}
