//! Where each account lies in shared data.

use xxhash_rust::xxh3::xxh3_64;

use super::account::Account;
use crate::clock::Now;
use crate::config::Tenant;
use crate::store::Shared;

/// Unlisted tenants get one of this many accounts, found within `PROBES` places of their name's hash.
pub(crate) const UNLISTED_ACCOUNTS: u64 = 4096;
const PROBES: u64 = 8;
const LISTED: &str = "fusebox/tenant/";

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

pub(super) fn candidate_keys(name: &str) -> impl Iterator<Item = String> + use<> {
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
