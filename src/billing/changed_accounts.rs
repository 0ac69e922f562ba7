//! The keys of the accounts that changed since the fleet's last sync.
//!
//! The list spares the sync a search through every account. A change that it misses is found by the slow sweep.

use crate::store::Shared;

const KEY: &str = "fusebox/fleet/changed";

pub(crate) fn add(shared: &Shared, key: &str) {
    shared.update(KEY, |changed: &mut Vec<String>| changed.push(key.to_owned()));
}

pub(crate) fn read(shared: &Shared) -> Vec<String> {
    shared.read(KEY)
}

pub(crate) fn remove(shared: &Shared, is_in_batch: impl Fn(&str) -> bool) {
    shared.update(KEY, |changed: &mut Vec<String>| changed.retain(|key| !is_in_batch(key)));
}
