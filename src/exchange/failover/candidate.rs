//! What one request remembers of a target between its tries.

use crate::breaker::TargetHandle;
use crate::clock::Now;
use crate::config::Millis;
use crate::fit::mending::Mending;
use crate::provider::key_ring::{Key, KeyId};
use crate::provider::reason::Reason;

/// A target that this request may still try.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub target: TargetHandle,
    /// It is tried only once the request has proved too long for another.
    pub is_for_full_window: bool,
    pub retries_made: u64,
    pub(super) tries: u32,
    /// The target was moved behind the others once, because it has only just recovered or is under suspicion.
    pub(super) deferred: bool,
    /// Until when a retry may wait for a cooldown that other requests' replies have lengthened.
    pub(super) retry_by: Millis,
    /// What its refusals of this request have led to.
    pub mending: Mending,
    /// The keys that have failed this request since it last waited.
    pub(super) tried_keys: Vec<KeyId>,
    /// Those of them whose refusal may have been this request's doing.
    pub doubted_keys: Vec<(Key, Reason)>,
}

impl Candidate {
    pub(crate) fn new(target: TargetHandle) -> Self {
        Self {
            target,
            is_for_full_window: false,
            retries_made: 0,
            tries: 0,
            deferred: false,
            retry_by: 0,
            mending: Mending::default(),
            tried_keys: Vec::new(),
            doubted_keys: Vec::new(),
        }
    }

    /// For another try at once. `None` if no other key is ready.
    pub(crate) fn without_key(&self, key: &Key, doubted_for: Option<Reason>, now: Now) -> Option<Self> {
        let mut next = self.clone();
        next.tried_keys.push(key.id);
        next.doubted_keys.extend(doubted_for.map(|reason| (key.clone(), reason)));
        self.target.choose_key(0, &next.tried_keys, now.ms).is_ok().then_some(next)
    }
}
