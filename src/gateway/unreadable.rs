//! When any worker last met a stored record that does not decode, so that health can say so.

use crate::clock::Now;
use crate::config::Millis;
use crate::store::Shared;

const KEY: &str = "fusebox/unreadable_at";
const REPORTED_FOR: Millis = 60_000;

pub(super) fn note(shared: &Shared, now: Now) {
    shared.update(KEY, |met_at: &mut Option<Millis>| *met_at = Some(now.ms));
}

pub(crate) fn was_met_lately(shared: &Shared, now: Now) -> bool {
    shared.read::<Option<Millis>>(KEY).is_some_and(|met_at| now.ms < met_at + REPORTED_FOR)
}
