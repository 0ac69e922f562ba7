//! The state file's format, which docs/architecture.md describes.
//!
//! It is built field by field and is never a copy of shared data, so that no secret can reach it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::billing::account_keys;
use crate::billing::{Account, AccountState, UNLISTED_ACCOUNTS, period_bounds};
use crate::breaker::{Force, Maintenances};
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::config::{Config, NanoUsd, Period, WILDCARD};
use crate::store::Shared;

const EARLIER_TOTALS: &str = "fusebox/earlier_totals";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedState {
    format: u32,
    pub(crate) totals: Totals,
    /// Of listed tenants, and of teams and targets with limits of their own.
    accounts: BTreeMap<String, SavedSpend>,
    unlisted: BTreeMap<String, SavedSpend>,
    /// By `TARGET`, or by `TARGET;MODEL`.
    pub(crate) forced: BTreeMap<String, Force>,
    #[serde(default)]
    pub(super) alerts: Vec<SavedAlert>,
    /// Format 1 has none.
    #[serde(default)]
    pub(super) maintenance: Maintenances,
}

/// One that the webhook has been told of. Its start is part of PagerDuty's key for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SavedAlert {
    pub kind: String,
    pub subject: String,
    pub since: u64,
}

/// The figures of the cost summary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Totals {
    /// In Unix milliseconds.
    pub(crate) since: u64,
    /// By record and then by figure.
    sums: BTreeMap<String, BTreeMap<String, u64>>,
}

/// Each period's start in Unix milliseconds, and the spend in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedSpend {
    day: (u64, NanoUsd),
    /// Formats 1 and 2 have none.
    #[serde(default, skip_serializing_if = "is_unknown")]
    week: (u64, NanoUsd),
    month: (u64, NanoUsd),
}

#[derive(Debug)]
pub enum Unreadable {
    Damaged(serde_json::Error),
    /// A later version wrote it.
    OtherFormat(u32),
}

impl fmt::Display for Unreadable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Damaged(error) => error.fmt(out),
            Self::OtherFormat(format) => {
                write!(out, "it has format {format}, and this version reads up to format {}", SavedState::FORMAT)
            }
        }
    }
}

impl std::error::Error for Unreadable {}

fn is_unknown(week: &(u64, NanoUsd)) -> bool {
    *week == (0, 0)
}

/// Each is a period's start and its spend.
fn add_to_period(own: &mut (u64, NanoUsd), before: (u64, NanoUsd), after: (u64, NanoUsd)) {
    if own.0 == after.0 {
        own.1 = own.1.saturating_add(after.1.saturating_sub(if before.0 == after.0 { before.1 } else { 0 }));
    }
    *own = after.max(*own);
}

impl SavedState {
    const FORMAT: u32 = 3;

    /// Comes with a state that was taken while a record could not be read.
    pub const INCOMPLETE_HEADER: &str = "x-fusebox-incomplete";

    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        match serde_json::from_slice(json).map_err(Unreadable::Damaged)? {
            Version { format: 1..=Self::FORMAT } => {
                Ok(Self { format: Self::FORMAT, ..serde_json::from_slice(json).map_err(Unreadable::Damaged)? })
            }
            Version { format } => Err(Unreadable::OtherFormat(format)),
        }
    }

    /// Whether any of the configuration's budgets has spend in the current week or month.
    pub fn has_spend_under(&self, config: &Config, unix_ms: u64) -> bool {
        let start_of = |period| period_bounds(period, unix_ms).0;
        let is_current =
            |spend: &SavedSpend| spend.month.0 >= start_of(Period::Month) || spend.week.0 >= start_of(Period::Week);
        config.budgeted_accounts().any(|name| {
            self.accounts.get(name).is_some_and(is_current)
                || (name == WILDCARD && self.unlisted.values().any(is_current))
        })
    }

    /// Whether it has accounts, and the configuration has none of them.
    pub fn is_foreign_to(&self, config: &Config) -> bool {
        !self.accounts.is_empty() && !config.listed_accounts().any(|limits| self.accounts.contains_key(&limits.name))
    }

    /// Adds what another gateway spent between two of its states. What this one lacks is left to `keep_missing_from`.
    pub fn add_growth(&mut self, from: &Self, to: &Self) {
        let tables =
            [(&mut self.accounts, &from.accounts, &to.accounts), (&mut self.unlisted, &from.unlisted, &to.unlisted)];
        for (own, before, after) in tables {
            for (name, spend) in own {
                let Some(after) = after.get(name) else { continue };
                let before = before.get(name).copied().unwrap_or_default();
                add_to_period(&mut spend.day, before.day, after.day);
                add_to_period(&mut spend.week, before.week, after.week);
                add_to_period(&mut spend.month, before.month, after.month);
            }
        }
        for (record, sums) in &to.totals.sums {
            if self.totals.sums.contains_key(record) {
                let growth = sums
                    .iter()
                    .map(|(figure, sum)| (figure.as_str(), sum.saturating_sub(from.totals.get(record, figure))));
                self.totals.add(record, growth);
            }
        }
    }

    /// Keeps the spend of names that the running configuration lacks, so that a mistake in it loses nothing.
    pub fn keep_missing_from(&mut self, earlier: &Self) {
        for (name, spend) in &earlier.accounts {
            self.accounts.entry(name.clone()).or_insert(*spend);
        }
        for (record, sums) in &earlier.totals.sums {
            self.totals.sums.entry(record.clone()).or_insert_with(|| sums.clone());
        }
        if self.unlisted.is_empty() {
            self.unlisted.clone_from(&earlier.unlisted);
        }
    }

    /// For a state that was taken while a record could not be read. Whatever it lacks may have been in that record.
    pub fn keep_all_from(&mut self, earlier: &Self) {
        for (name, spend) in &earlier.unlisted {
            self.unlisted.entry(name.clone()).or_insert(*spend);
        }
        for (name, force) in &earlier.forced {
            self.forced.entry(name.clone()).or_insert(*force);
        }
        self.maintenance.merge(&earlier.maintenance);
        if self.alerts.is_empty() {
            self.alerts.clone_from(&earlier.alerts);
        }
        self.totals.since = self.totals.since.min(earlier.totals.since);
        for (record, sums) in &earlier.totals.sums {
            for (figure, amount) in sums {
                let missing = amount.saturating_sub(self.totals.get(record, figure));
                self.totals.add(record, [(figure.as_str(), missing)]);
            }
        }
    }

    pub(crate) fn new(totals: Totals, forced: BTreeMap<String, Force>, config: &Config, shared: &Shared) -> Self {
        let listed = config.listed_accounts().filter_map(|limits| {
            Some((limits.name.clone(), SavedSpend::of(&AccountState::read_listed(shared, &limits.name))?))
        });
        let places = if config.tenants.contains_key(WILDCARD) { UNLISTED_ACCOUNTS } else { 0 };
        let unlisted = AccountState::read_unlisted(shared, 0..places)
            .filter(|account| !config.tenants.contains_key(&account.owner))
            .filter_map(|account| Some((account.owner.clone(), SavedSpend::of(&account)?)));
        Self {
            format: Self::FORMAT,
            totals,
            accounts: listed.insert_each(),
            unlisted: unlisted.insert_each(),
            forced,
            alerts: Vec::new(),
            maintenance: Maintenances::default(),
        }
    }

    /// Repeating it changes nothing.
    pub(crate) fn restore_spend(&self, config: &Config, shared: &Shared, now: Now) {
        let key_of_unlisted = |name: &String| match config.tenants.contains_key(name) {
            true => Some(account_keys::listed_key(name)),
            false => account_keys::find_unlisted(shared, config.tenants.get(WILDCARD)?, name, now),
        };
        let listed = self.accounts.iter().map(|(name, spend)| (account_keys::listed_key(name), spend));
        let unlisted = self.unlisted.iter().filter_map(|(name, spend)| Some((key_of_unlisted(name)?, spend)));
        for (key, spend) in listed.chain(unlisted) {
            shared.update(&key, |account: &mut Account| {
                account.restore_spend(Period::Day, spend.day);
                account.restore_spend(Period::Week, spend.week);
                account.restore_spend(Period::Month, spend.month);
                account.infer_week();
            });
        }
    }
}

impl SavedSpend {
    fn of(account: &Account) -> Option<Self> {
        let [day, week, month] = account.own_spend().map(|(_, start, amount)| (start, amount));
        (week.1.max(month.1) > 0).then_some(Self { day, week, month })
    }
}

impl Totals {
    pub(crate) const OVERALL: &str = "total";

    pub(crate) fn of_target(name: &str) -> String {
        format!("model:{name}")
    }

    pub(crate) fn of_tenant(name: &str) -> String {
        format!("tenant:{name}")
    }

    /// What the runs before this one counted. `None` unless a state has been restored.
    pub(crate) fn earlier(shared: &Shared) -> Option<Self> {
        shared.read(EARLIER_TOTALS)
    }

    /// They stay out of Envoy's counters, where Prometheus would take them for new spend.
    pub(crate) fn record_as_earlier(&self, shared: &Shared) {
        shared.update(EARLIER_TOTALS, |earlier: &mut Option<Self>| *earlier = Some(self.clone()));
    }

    pub(crate) fn get(&self, record: &str, figure: &str) -> u64 {
        self.sums.get(record).and_then(|sums| sums.get(figure)).copied().unwrap_or(0)
    }

    pub(crate) fn add<'f>(&mut self, record: &str, figures: impl IntoIterator<Item = (&'f str, u64)>) {
        for (figure, amount) in figures.into_iter().filter(|(_, amount)| *amount > 0) {
            let sum = self.sums.entry(record.to_owned()).or_default().entry(figure.to_owned()).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
}
