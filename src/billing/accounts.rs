//! One worker's side of tenants' accounts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::account::{Account, Denial, Estimate, Settlement};
use super::account_keys::{candidate_keys, find_unlisted, listed_key, unlisted_key};
use super::changed_accounts;
use super::claim::{InFleet, Shortfall};
use super::quote::{Floor, Grant, Quote};
use super::rate::Rates;
use super::reported::ReportedCost;
use super::waiters::{Place, Turn, Waiters};
use crate::clock::Now;
use crate::config::{Millis, NanoUsd, Tenant};
use crate::store::{RENEW_EVERY, Shared, StoreError};

pub struct AccountState {
    shared: Rc<Shared>,
    key: String,
    tenant: Arc<Tenant>,
    alert_span: Option<Millis>,
    /// Shared by this worker's views of one account, of which a reload makes a second.
    local: Rc<Local>,
}

#[derive(Default)]
struct Local {
    reserved: Cell<NanoUsd>,
    renewed_at: Cell<Millis>,
    /// What has been used or given back since the last write.
    unwritten: Cell<Option<Settlement>>,
    waiters: Waiters,
}

impl Local {
    fn add(&self, used: Settlement) {
        self.unwritten.set(Some(self.unwritten.get().unwrap_or_default().plus(used)));
    }

    /// A cost counts as reserved until it is written.
    fn held(&self) -> NanoUsd {
        self.reserved.get().saturating_add(self.unwritten.get().map_or(0, |used| used.cost))
    }
}

/// What a request has taken from an account's rates. `settle` or `cancel` consumes it.
#[must_use]
pub struct Reservation {
    account: Rc<AccountState>,
    tokens: u64,
}

/// One call's part of a budget, which is given back when this is dropped.
pub struct Claim {
    account: Rc<AccountState>,
    pub grant: Grant,
}

/// Whether an account admits a request, and its rates afterwards.
pub(crate) type Decision = (Result<Reservation, Denial>, Rates);

/// The accounts that this worker has requests on, by key.
#[derive(Default)]
pub(crate) struct Accounts(BTreeMap<String, Rc<AccountState>>);

impl Accounts {
    /// `name` differs from the tenant's own for an unlisted name. Those that find no place share the account of `*`.
    pub(crate) fn open(
        &mut self,
        shared: &Rc<Shared>,
        (tenant, name): (&Arc<Tenant>, &str),
        alert_span: Option<Millis>,
        now: Now,
    ) -> Rc<AccountState> {
        let unlisted = (name != tenant.name).then(|| find_unlisted(shared, tenant, name, now)).flatten();
        let key = unlisted.unwrap_or_else(|| listed_key(&tenant.name));
        let known = self.0.get(&key);
        if let Some(current) = known.filter(|known| Arc::ptr_eq(&known.tenant, tenant)) {
            return Rc::clone(current);
        }
        let local = known.map(|known| Rc::clone(&known.local)).unwrap_or_default();
        let shared = Rc::clone(shared);
        let tenant = Arc::clone(tenant);
        let account = Rc::new(AccountState { shared, key: key.clone(), tenant, alert_span, local });
        self.0.insert(key, Rc::clone(&account));
        account
    }

    /// The exchanges that wait for a budget and may now try again, each account's in order.
    pub(crate) fn waiters(&self) -> Vec<u64> {
        self.0.values().flat_map(|account| account.local.waiters.to_wake()).collect()
    }

    pub(crate) fn flush(&mut self, now: Now) {
        self.0.retain(|_, account| {
            let local = &account.local;
            let lease_is_due = local.reserved.get() > 0 && now.ms >= local.renewed_at.get() + RENEW_EVERY;
            if lease_is_due || local.unwritten.get().is_some() {
                account.write(now);
            }
            let is_in_use = Rc::strong_count(account) > 1 || Rc::strong_count(local) > 1;
            is_in_use || local.unwritten.get().is_some() || local.waiters.first().is_some()
        });
    }
}

impl AccountState {
    pub fn read_listed(shared: &Shared, tenant: &str) -> Account {
        shared.read(&listed_key(tenant))
    }

    /// Gives a newly listed tenant the account that it had under `*`. In a fleet, Redis does that.
    pub(crate) fn carry_over(shared: &Shared, tenant: &str) {
        if let Some(old) =
            candidate_keys(tenant).map(|key| shared.read::<Account>(&key)).find(|old| old.owner == tenant)
        {
            shared.update(&listed_key(tenant), |account: &mut Account| {
                if *account == Account::default() {
                    account.clone_from(&old);
                }
            });
        }
    }

    /// The accounts at these places in the table of unlisted tenants.
    pub(crate) fn read_unlisted(shared: &Shared, places: Range<u64>) -> impl Iterator<Item = Account> {
        let accounts = places.map(|place| shared.read::<Account>(&unlisted_key(place)));
        accounts.filter(|account| !account.owner.is_empty())
    }

    pub fn admit(self: &Rc<Self>, estimate: Estimate, now: Now) -> Result<Decision, StoreError> {
        let tenant = &self.tenant;
        if !tenant.has_limits() {
            return Ok((Ok(self.unmetered()), Rates::default()));
        }
        let mut rates = Rates::default();
        let is_spent = |denial: &Denial| matches!(denial, Denial::Budget { .. });
        let decision = self.try_change(now, is_spent, |account| {
            let decision = account.admit(tenant, estimate, now);
            rates = account.rates(tenant);
            decision
        })?;
        Ok((decision.map(|()| Reservation { account: Rc::clone(self), tokens: estimate.tokens }), rates))
    }

    /// Takes nothing from the rates, and serves only to pay.
    pub fn unmetered(self: &Rc<Self>) -> Reservation {
        Reservation { account: Rc::clone(self), tokens: 0 }
    }

    /// Reserves a part of the budget for one call. `None` where there is no budget, or the call is free.
    pub fn claim(
        self: &Rc<Self>,
        quote: &Quote,
        floor: Floor,
        now: Now,
    ) -> Result<Result<Option<Claim>, Shortfall>, StoreError> {
        let Some(budget) = self.tenant.budget.filter(|_| !quote.is_free()) else { return Ok(Ok(None)) };
        let shared = &self.shared;
        let held = self.local.held();
        let fleet = shared.membership.get().map(|membership| InFleet {
            membership,
            view: shared.fleet_view.get(),
            reported: ReportedCost::read(shared, &self.key),
        });
        let is_spent = |shortfall: &Shortfall| *shortfall == Shortfall::Spent;
        let granted = self.try_change(now, is_spent, |account| {
            let grant = account.grant((quote, floor), budget, (shared.worker, held), fleet.as_ref(), now)?;
            account.reserve(shared.worker, held.saturating_add(grant.reserved), now.ms);
            Ok(grant)
        })?;
        Ok(granted.map(|grant| {
            self.local.reserved.set(self.local.reserved.get().saturating_add(grant.reserved));
            Some(Claim { account: Rc::clone(self), grant })
        }))
    }

    /// Keeps the change only if it succeeds. A refusal writes at most once a period, to note that the budget `is_spent`, so a
    /// flood does not contend with the requests that are admitted.
    fn try_change<T, E>(
        &self,
        now: Now,
        is_spent: impl Fn(&E) -> bool,
        mut change: impl FnMut(&mut Account) -> Result<T, E>,
    ) -> Result<Result<T, E>, StoreError> {
        let (result, is_first_change) = self.shared.try_update(&self.key, |stored: &mut Account| {
            let mut account = stored.clone();
            let is_first_change = self.begin_change(&mut account, now);
            let result = change(&mut account);
            match (&result, self.tenant.budget) {
                (Ok(_), _) => *stored = account,
                (Err(refusal), Some(budget)) if is_spent(refusal) => stored.note_shortfall(budget, now),
                (Err(_), _) => {}
            }
            (result, is_first_change)
        })?;
        if is_first_change && result.is_ok() {
            changed_accounts::add(&self.shared, &self.key);
        }
        Ok(result)
    }

    /// Whether another of this worker's exchanges has waited for longer than this one, which may have no turn yet.
    pub(crate) fn has_waiter_ahead_of(&self, turn: Option<Turn>) -> bool {
        self.local.waiters.first().is_some_and(|first| turn.is_none_or(|turn| first < turn))
    }

    /// Keeps an `earlier` place if that is for this budget. `None` if `most` are waiting already.
    pub(crate) fn wait(&self, turn: Turn, earlier: Option<Place>, most: usize) -> Option<Place> {
        let waiters = &self.local.waiters;
        earlier.filter(|place| place.is_among(waiters)).or_else(|| waiters.join(turn, most))
    }

    /// The account as it stands, and all that is reserved on it.
    pub(crate) fn read(&self, now: Now) -> (Account, NanoUsd) {
        let mut account: Account = self.shared.read(&self.key);
        account.drain(&self.tenant, now.ms);
        let reserved = account.reserved_with((self.shared.worker, self.local.held()), now.ms);
        (account, reserved)
    }

    pub(crate) fn limits(&self) -> &Tenant {
        &self.tenant
    }

    /// True if the fleet's sync has to be told.
    fn begin_change(&self, account: &mut Account, now: Now) -> bool {
        self.shared.membership.get().is_some() && account.begin_change(now.ms)
    }

    fn write(&self, now: Now) {
        let written = self.shared.update(&self.key, |account: &mut Account| {
            let is_first_change = self.begin_change(account, now);
            account.reserve(self.shared.worker, self.local.reserved.get(), now.ms);
            if let Some(used) = self.local.unwritten.get() {
                account.settle(&self.tenant, used, self.alert_span, now);
            }
            is_first_change
        });
        if written == Some(true) {
            changed_accounts::add(&self.shared, &self.key);
        }
        if written.is_some() {
            self.local.unwritten.take();
            self.local.renewed_at.set(now.ms);
        }
    }
}

impl Reservation {
    pub(crate) fn account(&self) -> &Rc<AccountState> {
        &self.account
    }

    /// Raises it to `total` tokens, if the rate has room for `needed` in all.
    pub(crate) fn raise(&mut self, needed: u64, total: u64, now: Now) -> bool {
        let Some(more) = total.checked_sub(self.tokens).filter(|more| *more > 0) else { return true };
        let needed = needed.saturating_sub(self.tokens);
        let extend =
            |account: &mut Account| account.extend(&self.account.tenant, needed, more, now).then_some(()).ok_or(());
        let is_raised = self.account.try_change(now, |()| false, extend) == Ok(Ok(()));
        if is_raised {
            self.tokens = total;
        }
        is_raised
    }

    /// Adds one call's cost. It is written with the settlement, or with the next flush.
    pub(crate) fn pay(&self, cost: NanoUsd) {
        self.account.local.add(Settlement { cost, ..Settlement::default() });
    }

    /// Replaces the estimate with the tokens that were used. `cost` is what has not been paid yet.
    pub fn settle(self, tokens: u64, cost: NanoUsd, now: Now) {
        self.end(Settlement { tokens, cost, ..Settlement::default() }, now);
    }

    /// Gives everything back, since no call was made.
    pub(crate) fn cancel(self, now: Now) {
        self.end(Settlement { unused_requests: 1, ..Settlement::default() }, now);
    }

    fn end(self, used: Settlement, now: Now) {
        self.account.local.add(Settlement { estimated_tokens: self.tokens, ..used });
        self.account.write(now);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let local = &self.account.local;
        local.reserved.set(local.reserved.get().saturating_sub(self.grant.reserved));
        local.add(Settlement::default());
    }
}
