//! The local sources of the fleet's sums: tenants' accounts, and the cost counters.

use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::ledger::{CounterLedger, LocalCounts};
use super::message::{CounterEntry, RateUse};
use super::record::{FleetTotals, RATES, Sums, TOKENS, period_name, period_named};
use crate::billing::account_keys;
use crate::billing::{
    Account, COST, Elsewhere, IDLE_AFTER, ReportedCost, UNLISTED_ACCOUNTS, overall_figures, period_bounds,
};
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::config::{Tenant, WILDCARD};
use crate::store::{Shared, StoreError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CounterSet {
    Total,
    Unlisted,
    Model(String),
    /// By its key in shared data.
    Account(String),
}

impl CounterSet {
    /// `*` stands for all the unlisted tenants.
    pub(crate) fn of_tenant(name: &str) -> Self {
        if name == WILDCARD { Self::Unlisted } else { Self::Account(account_keys::listed_key(name)) }
    }

    /// Gives each sum of the other instances, by its name in `record`. All are 0 without a fleet.
    pub fn elsewhere(&self, shared: &Shared) -> impl Fn(&str) -> u64 + use<> {
        let sums = shared
            .membership
            .get()
            .map(|_| shared.read::<CounterLedger>(&self.ledger_key()).elsewhere())
            .unwrap_or_default();
        move |name| amount(&sums, name)
    }

    pub(crate) fn ledger_key(&self) -> String {
        match self {
            Self::Total => "fusebox/fleet/total".to_owned(),
            Self::Unlisted => "fusebox/fleet/unlisted".to_owned(),
            Self::Model(name) => format!("fusebox/fleet/model/{name}"),
            Self::Account(key) => format!("fusebox/fleet/account/{key}"),
        }
    }
}

fn amount(sums: &Sums, name: &str) -> u64 {
    sums.get(name).copied().unwrap_or(0)
}

fn sums(amounts: impl IntoIterator<Item = (String, u64)>) -> Sums {
    amounts.into_iter().filter(|(_, amount)| *amount > 0).insert_each()
}

fn account_counts(account: &Account, now: Now) -> LocalCounts {
    let own = account.sharing().cloned().unwrap_or_default();
    let spend = account.own_spend().map(|(period, start, amount)| (period_name(period, start), amount));
    LocalCounts {
        opened_at: own.opened_at,
        sums: sums(spend.into_iter().chain([(COST.to_owned(), own.cost), (TOKENS.to_owned(), own.tokens)])),
        metered: own.metered,
        reserved: account.reserved(now.ms),
    }
}

fn limits(tenant: &Tenant) -> [Option<u64>; 2] {
    [tenant.requests_per_minute, tenant.tokens_per_minute]
}

impl Instance<'_> {
    pub(crate) fn cost_sets(&self) -> impl Iterator<Item = CounterSet> {
        self.targets.keys().cloned().map(CounterSet::Model).chain([CounterSet::Total, CounterSet::Unlisted])
    }

    /// Every slot of shared data that can hold an account, from the one with this number on.
    pub(crate) fn account_sets(&self, first: u64) -> impl Iterator<Item = CounterSet> {
        let named = || self.config.listed_accounts();
        let unlisted = if self.config.tenants.contains_key(WILDCARD) { UNLISTED_ACCOUNTS } else { 0 };
        let listed = named().skip(first as usize).map(|account| account_keys::listed_key(&account.name));
        let unlisted = (first.saturating_sub(named().count() as u64)..unlisted).map(account_keys::unlisted_key);
        listed.chain(unlisted).map(CounterSet::Account)
    }

    pub(crate) fn needs_sync(&self, set: &CounterSet, epoch: u64, joined: u64, now: Now) -> bool {
        let counts = match set {
            CounterSet::Account(key) => account_counts(&self.shared.read(key), now),
            _ => self.cost_counts(set),
        };
        self.shared.read::<CounterLedger>(&set.ledger_key()).needs_sync(&counts, epoch, joined)
    }

    /// The set's entry in this batch, which is the same on every try.
    pub(crate) fn stage(
        &self,
        set: &CounterSet,
        batch: u64,
        epoch: u64,
        now: Now,
    ) -> Result<Option<CounterEntry>, StoreError> {
        let ledger_key = set.ledger_key();
        let mut ledger: CounterLedger = self.shared.try_read(&ledger_key)?;
        if let Some(entry) = ledger.staged(batch) {
            return Ok(Some(entry.clone()));
        }
        let named = |name| CounterEntry { name, ..CounterEntry::default() };
        let (counts, entry) = match set {
            CounterSet::Total => (self.cost_counts(set), named("total".to_owned())),
            CounterSet::Unlisted => (self.cost_counts(set), named("unlisted".to_owned())),
            CounterSet::Model(name) => (self.cost_counts(set), named(format!("model:{name}"))),
            CounterSet::Account(key) => {
                let (account, is_late) = self.shared.try_update(key, |account: &mut Account| {
                    let is_late = self.is_late(account, now);
                    account.share(now.ms).changed_at = None;
                    (account.clone(), is_late)
                })?;
                let name = account_keys::name_at(key, &account);
                let counts = account_counts(&account, now);
                ledger.reopen(counts.opened_at);
                let mut entry = named(format!("tenant:{name}"));
                if let Some(tenant) = self.tenant(name) {
                    let reported = (!is_late && !ledger.must_restore(epoch)).then_some(ledger.reported().metered);
                    entry.rates = rate_uses(&account, tenant, reported, now).insert_each();
                }
                (counts, entry)
            }
        };
        self.shared.try_update(&ledger_key, |ledger: &mut CounterLedger| {
            ledger.stage(batch, epoch, &counts, entry.clone());
            ledger.staged(batch).cloned()
        })
    }

    /// `redis_now` is the time of the answer that brought the record.
    pub(crate) fn receive_totals(&self, name: &str, totals: &FleetTotals, epoch: u64, redis_now: u64, now: Now) {
        let set = match name.split_once(':') {
            Some(("tenant", tenant)) => {
                return self.receive_tenant(tenant, totals, epoch, redis_now, now).unwrap_or(());
            }
            Some(("model", target)) if self.targets.contains_key(target) => CounterSet::Model(target.to_owned()),
            None if name == "total" => CounterSet::Total,
            None if name == "unlisted" => CounterSet::Unlisted,
            _ => return,
        };
        self.shared.update(&set.ledger_key(), |ledger: &mut CounterLedger| ledger.receive(&totals.sums, epoch));
    }

    fn receive_tenant(&self, name: &str, totals: &FleetTotals, epoch: u64, redis_now: u64, now: Now) -> Option<()> {
        let tenant = self.tenant(name)?;
        let age = redis_now.saturating_sub(totals.at);
        let key = if tenant.name == name {
            account_keys::listed_key(name)
        } else {
            // Tenants that are long gone must not fill the table.
            let period = tenant.budget.map(|budget| period_name(budget.per, period_bounds(budget.per, now.unix_ms).0));
            let matters = age < IDLE_AFTER || period.is_some_and(|period| totals.sums.contains_key(&period));
            if !matters {
                return None;
            }
            account_keys::find_unlisted(self.shared, tenant, name, now)?
        };
        let opened_at = self.shared.update(&key, |account: &mut Account| account.share(now.ms).opened_at)?;
        let received =
            self.shared.update(&CounterSet::Account(key.clone()).ledger_key(), |ledger: &mut CounterLedger| {
                ledger.reopen(opened_at);
                ledger.receive(&totals.sums, epoch).then(|| (ledger.elsewhere(), ledger.reported().clone()))
            });
        let (sums, reported) = received??;
        if tenant.budget.is_some() {
            // The second interval covers a sync that was under way.
            let lag = 2 * self.fleet.sync_interval;
            ReportedCost::note(self.shared, (&key, opened_at), amount(&reported.sums, COST), lag, now.ms);
        }
        let spend =
            |(name, amount): (&String, &u64)| period_named(name).map(|(period, start)| (period, start, *amount));
        let elsewhere = Elsewhere {
            spend: sums.iter().filter_map(spend).collect(),
            cost: amount(&sums, COST),
            tokens: amount(&sums, TOKENS),
            reserved: totals.reserved.saturating_sub(reported.reserved),
            heard_at: now.ms,
        };
        let mut levels = RATES.map(|rate| amount(&totals.levels, rate));
        for (level, limit) in levels.iter_mut().zip(limits(tenant)) {
            *level = limit.map_or(0, |limit| level.saturating_sub(age.saturating_mul(limit)));
        }
        let alert_span = self.config.alerts.spend.map(|spend| spend.window);
        let began_within_span = alert_span.is_some_and(|span| redis_now < totals.since.saturating_add(span));
        self.shared.update(&key, |account: &mut Account| {
            if account_keys::name_at(&key, account) != name {
                return;
            }
            let is_first_update = account.share(now.ms).elsewhere.heard_at == 0;
            let old = if is_first_update && !began_within_span { &sums } else { &totals.base };
            let old = if is_first_update { (amount(old, COST), amount(old, TOKENS)) } else { (0, 0) };
            account.follow_use(elsewhere.clone(), old, alert_span, now);
            if !self.is_late(account, now) {
                account.follow_levels(levels, reported.metered, now.ms);
            }
        })
    }

    /// Whether its unreported use is so old that the rates have forgotten some of it.
    fn is_late(&self, account: &Account, now: Now) -> bool {
        account.sharing().and_then(|own| own.changed_at).is_some_and(|at| now.ms > at + self.fleet.disconnect_after())
    }

    fn tenant(&self, name: &str) -> Option<&Tenant> {
        self.config.account_limits(name).map(|tenant| &**tenant)
    }

    fn cost_counts(&self, set: &CounterSet) -> LocalCounts {
        let readings = match set {
            CounterSet::Total => Some(overall_figures(self.summary).to_vec()),
            CounterSet::Unlisted => self.tenant_costs.get(WILDCARD).map(|cost| vec![(COST, cost.read())]),
            CounterSet::Model(name) => self.targets.get(name).map(|target| target.state.costs.figures().collect()),
            CounterSet::Account(_) => None,
        };
        match readings {
            Some(readings) => LocalCounts {
                sums: sums(readings.into_iter().map(|(name, sum)| (name.to_owned(), sum))),
                ..LocalCounts::default()
            },
            // A reload has removed it.
            None => self.shared.read::<CounterLedger>(&set.ledger_key()).reported().clone(),
        }
    }
}

/// What was metered beyond `reported`. Without that, only the level that the rates have come to here.
fn rate_uses(
    account: &Account,
    tenant: &Tenant,
    reported: Option<[i64; 2]>,
    now: Now,
) -> impl Iterator<Item = (String, RateUse)> {
    let metered = account.sharing().map(|own| own.metered).unwrap_or_default();
    let added = metered.into_iter().zip(reported.unwrap_or(metered)).map(|(all, reported)| all.wrapping_sub(reported));
    let floors = if reported.is_some() { [0, 0] } else { account.levels(tenant, now.ms) };
    let rates = RATES.into_iter().zip(limits(tenant)).zip(added.zip(floors));
    rates.filter_map(|((rate, limit), (add, at_least))| {
        Some((rate.to_owned(), RateUse { limit: limit?, add, at_least }))
    })
}
