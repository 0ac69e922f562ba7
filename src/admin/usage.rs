//! `GET /v1/usage`: the calling tenant's spend, reservations and limits, and its team's.

use serde::Serialize;

use super::money::Dollars;
use super::report;
use crate::billing::{AccountState, RateReading, period_bounds};
use crate::clock::{Now, utc_text};
use crate::config::Period;
use crate::gateway::{Caller, Gateway, Worker};
use crate::syntax::message::{Reply, pair};

#[derive(Serialize)]
struct TenantUsage<'c> {
    tenant: &'c str,
    expires: Option<String>,
    #[serde(flatten)]
    own: Option<AccountUse>,
    team: Option<TeamUsage<'c>>,
}

#[derive(Serialize)]
struct TeamUsage<'c> {
    name: &'c str,
    #[serde(flatten)]
    shared: AccountUse,
}

#[derive(Serialize)]
struct AccountUse {
    spent_today_usd: Dollars,
    spent_this_week_usd: Dollars,
    spent_this_month_usd: Dollars,
    budget: Option<BudgetUse>,
    requests_per_minute: Option<RateReport>,
    tokens_per_minute: Option<RateReport>,
}

#[derive(Serialize)]
struct BudgetUse {
    usd: Dollars,
    per: &'static str,
    spent_usd: Dollars,
    reserved_usd: Dollars,
    remaining_usd: Dollars,
    resets_at: String,
}

#[derive(Serialize)]
struct RateReport {
    limit: u64,
    remaining: u64,
}

pub(crate) fn usage(gateway: &Gateway, Caller { tenant, name }: &Caller, worker: &mut Worker, now: Now) -> Reply {
    let mut uses = gateway.accounts(tenant, name, worker, now).map(|account| use_of(&account, now));
    let usage = TenantUsage {
        tenant: name,
        expires: tenant.expires.map(utc_text),
        own: uses.next(),
        team: tenant.team_name().zip(uses.next()).map(|(name, shared)| TeamUsage { name, shared }),
    };
    let mut reply = report(200, &usage);
    reply.headers.push(pair("cache-control", "no-store"));
    reply
}

fn use_of(state: &AccountState, now: Now) -> AccountUse {
    let (account, reserved) = state.read(now);
    let limits = state.limits();
    let budget = limits.budget.map(|budget| {
        let spent = account.spent(budget.per, now);
        BudgetUse {
            usd: Dollars::of(budget.limit),
            per: budget.per.label(),
            spent_usd: Dollars::of(spent),
            reserved_usd: Dollars::of(reserved),
            remaining_usd: Dollars::of(budget.limit.saturating_sub(spent).saturating_sub(reserved)),
            resets_at: utc_text(period_bounds(budget.per, now.unix_ms).1),
        }
    });
    let rates = account.rates(limits);
    let rate = |RateReading { limit, remaining, .. }| RateReport { limit, remaining };
    AccountUse {
        spent_today_usd: Dollars::of(account.spent(Period::Day, now)),
        spent_this_week_usd: Dollars::of(account.spent(Period::Week, now)),
        spent_this_month_usd: Dollars::of(account.spent(Period::Month, now)),
        budget,
        requests_per_minute: rates.requests.map(rate),
        tokens_per_minute: rates.tokens.map(rate),
    }
}
