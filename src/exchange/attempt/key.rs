//! The key that an attempt is sent with.

use super::state::Attempt;
use crate::breaker::cool_down_key;
use crate::clock::Now;
use crate::gateway::Gateway;

impl Attempt {
    pub(crate) fn key_text<'a>(&'a self, gateway: &'a Gateway) -> Option<&'a str> {
        gateway.key_text(&self.target().provider, self.key.as_ref())
    }

    /// An answer also proves that the doubtful refusals of this request's earlier keys were those keys' own.
    pub(crate) fn note_key_answered(&self, now: Now) {
        self.handle().note_answer_with(self.key.as_ref(), now.ms);
        for (key, reason) in &self.candidate.doubted_keys {
            cool_down_key(self.handle(), key, *reason, None, now);
        }
    }
}
