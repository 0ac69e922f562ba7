//! One worker's side of tenants' accounts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::account::{Account, Denial, Estimate, Settlement};
use super::changed_accounts;
use super::rate::Rates;
use crate::clock::Now;
use crate::config::{Millis, NanoUsd, Tenant};
use crate::store::{RENEW_EVERY, Shared, StoreError};

/// Unlisted tenants get one of this many accounts, found within `PROBES` places of their name's hash.
pub(crate) const UNLISTED_ACCOUNTS: u64 = 4096;
const PROBES: u64 = 8;
const LISTED: &str = "fusebox/tenant/";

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
    /// Used but not yet written, which happens only when a write loses every race.
    unwritten: Cell<Option<Settlement>>,
}

/// A request's claim on an account. `settle` consumes it.
#[must_use]
pub struct Reservation {
    account: Rc<AccountState>,
    estimate: Estimate,
}

/// Whether an account admits a request, and its rates afterwards.
pub(crate) type Decision = (Result<Reservation, Denial>, Rates);

/// The accounts that this worker has requests on, by key.
#[derive(Default)]
pub(crate) struct Accounts(BTreeMap<String, Rc<AccountState>>);

pub(crate) fn listed_key(tenant: &str) -> String {
    format!("{LISTED}{tenant}")
}

/// Whose account lies under this key.
pub(crate) fn name_at<'a>(key: &'a str, account: &'a Account) -> &'a str {
    key.strip_prefix(LISTED).unwrap_or(&account.owner)
}

pub(crate) fn unlisted_key(place: u64) -> String {
    format!("fusebox/unlisted/{}", place % UNLISTED_ACCOUNTS)
}

fn candidate_keys(name: &str) -> impl Iterator<Item = String> + use<> {
    let first = xxh3_64(name.as_bytes()) % UNLISTED_ACCOUNTS;
    (first..first + PROBES).map(unlisted_key)
}

/// `None` if its places are all taken by others.
pub(crate) fn find_unlisted(shared: &Shared, tenant: &Tenant, name: &str, now: Now) -> Option<String> {
    let mut unreadable = None;
    for key in candidate_keys(name) {
        match shared.try_read::<Account>(&key) {
            Ok(account) if account.owner == name => return Some(key),
            Ok(_) => {}
            Err(_) => unreadable = Some(key),
        }
    }
    let claim = |account: &mut Account| {
        if account.owner != name && (account.owner.is_empty() || account.is_idle(tenant, now)) {
            *account = Account::of(name, now.ms);
        }
        account.owner == name
    };
    // An unreadable account may be this tenant's, and a new one would start its spend from zero.
    unreadable.or_else(|| candidate_keys(name).find(|key| shared.update(key, claim) == Some(true)))
}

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

    pub(crate) fn flush(&mut self, now: Now) {
        self.0.retain(|_, account| {
            let local = &account.local;
            let lease_is_due = local.reserved.get() > 0 && now.ms >= local.renewed_at.get() + RENEW_EVERY;
            if lease_is_due || local.unwritten.get().is_some() {
                account.write(now);
            }
            Rc::strong_count(account) > 1 || Rc::strong_count(local) > 1 || local.unwritten.get().is_some()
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
        self.admit_needing(estimate.cost, estimate, now)
    }

    /// The same, for a request that is admitted if the budget has `needed` left, and then holds all of `estimate`.
    pub(crate) fn admit_needing(
        self: &Rc<Self>,
        needed: NanoUsd,
        estimate: Estimate,
        now: Now,
    ) -> Result<Decision, StoreError> {
        let tenant = &self.tenant;
        let held = self.local.reserved.get();
        let unlimited =
            tenant.budget.is_none() && tenant.requests_per_minute.is_none() && tenant.tokens_per_minute.is_none();
        if unlimited {
            return Ok((Ok(Reservation { account: Rc::clone(self), estimate: Estimate::default() }), Rates::default()));
        }
        let (decision, rates, is_first_change) = self.shared.try_update(&self.key, |stored: &mut Account| {
            // A refusal writes at most once a period, so a flood does not contend with the tenant's admitted requests.
            let mut account = stored.clone();
            let is_first_change = self.begin_change(&mut account, now);
            let decision =
                account.admit(tenant, Estimate { cost: needed, ..estimate }, (self.shared.worker, held), now);
            let rates = account.rates(tenant);
            if decision.is_ok() {
                account.reserve(self.shared.worker, held.saturating_add(estimate.cost), now.ms);
                *stored = account;
            } else if let Some(budget) = tenant.budget {
                stored.note_shortfall(budget, needed, now);
            }
            (decision, rates, is_first_change && decision.is_ok())
        })?;
        if is_first_change {
            changed_accounts::add(&self.shared, &self.key);
        }
        let reservation = decision.map(|()| {
            self.local.reserved.set(held.saturating_add(estimate.cost));
            Reservation { account: Rc::clone(self), estimate }
        });
        Ok((reservation, rates))
    }

    /// The account as it stands, and all that is reserved on it.
    pub(crate) fn read(&self, now: Now) -> (Account, NanoUsd) {
        let mut account: Account = self.shared.read(&self.key);
        account.drain(&self.tenant, now.ms);
        let reserved = account.reserved_with((self.shared.worker, self.local.reserved.get()), now.ms);
        (account, reserved)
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
    /// Raises the claim to `total`, if the limits have room for its `input_tokens` and for `needed` in all.
    pub(crate) fn raise(&mut self, needed: NanoUsd, total: Estimate, now: Now) -> bool {
        let state = &self.account;
        let own = self.estimate;
        let more = Estimate {
            input_tokens: total.input_tokens.saturating_sub(own.tokens),
            tokens: total.tokens.saturating_sub(own.tokens),
            cost: total.cost.saturating_sub(own.cost),
        };
        if (more.tokens, more.cost) == (0, 0) {
            return true;
        }
        let wanted = (needed.saturating_sub(own.cost), more);
        let held = state.local.reserved.get();
        let raised = state.shared.update(&state.key, |stored: &mut Account| {
            let mut account = stored.clone();
            let is_first_change = state.begin_change(&mut account, now);
            account.extend(&state.tenant, wanted, (state.shared.worker, held), now).then(|| {
                *stored = account;
                is_first_change
            })
        });
        let Some(is_first_change) = raised.flatten() else { return false };
        if is_first_change {
            changed_accounts::add(&state.shared, &state.key);
        }
        state.local.reserved.set(held.saturating_add(more.cost));
        self.estimate.tokens = own.tokens + more.tokens;
        self.estimate.cost = own.cost + more.cost;
        true
    }

    pub fn settle(self, tokens: u64, cost: NanoUsd, now: Now) {
        let local = &self.account.local;
        let used = Settlement { estimated_tokens: self.estimate.tokens, tokens, cost };
        local.reserved.set(local.reserved.get().saturating_sub(self.estimate.cost));
        local.unwritten.set(Some(local.unwritten.get().unwrap_or_default().plus(used)));
        self.account.write(now);
    }
}
