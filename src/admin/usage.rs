//! `GET /v1/usage`: the calling tenant's own spend, reservations and limits.

use serde::Serialize;

use super::money::Dollars;
use super::report;
use crate::billing::{RateReading, period_bounds};
use crate::clock::{Now, utc_text};
use crate::config::Period;
use crate::gateway::{Caller, Gateway, Worker};
use crate::syntax::message::{Reply, pair};

#[derive(Serialize)]
struct TenantUsage<'c> {
    tenant: &'c str,
    spent_today_usd: Dollars,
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
    let (account, reserved) = gateway.account(tenant, name, worker, now).read(now);
    let budget = tenant.budget.map(|budget| {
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
    let rates = account.rates(tenant);
    let rate = |RateReading { limit, remaining, .. }| RateReport { limit, remaining };
    let usage = TenantUsage {
        tenant: name,
        spent_today_usd: Dollars::of(account.spent(Period::Day, now)),
        spent_this_month_usd: Dollars::of(account.spent(Period::Month, now)),
        budget,
        requests_per_minute: rates.requests.map(rate),
        tokens_per_minute: rates.tokens.map(rate),
    };
    let mut reply = report(200, &usage);
    reply.headers.push(pair("cache-control", "no-store"));
    reply
}
