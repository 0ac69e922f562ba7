//! The key that an attempt is sent with, and the failures that are that key's alone.

use super::error::{AttemptError, LONG_COOLDOWN, Penalty};
use super::state::Attempt;
use crate::config::Millis;
use crate::gateway::Gateway;
use crate::policy::{Now, Reason};
use crate::state::{Key, TargetHandle};

/// For a key of a pool that is rate-limited with no hint.
const SHORT_COOLDOWN: Millis = 2_000;

impl AttemptError {
    /// A lone key's rate limit is its target's, and is left to the breaker.
    pub fn is_fault_of_key(&self, target: &TargetHandle) -> bool {
        target.keys.as_ref().is_some_and(|ring| match self.penalty {
            Penalty::None => false,
            Penalty::CoolDownProvider => true,
            _ => self.reason == Reason::RateLimit && ring.is_pool(),
        })
    }

    /// Moves the penalty from the target to the key, if the fault is the key's.
    pub fn penalize_key(&mut self, target: &TargetHandle, key: Option<&Key>, now: Now) {
        if let Some(key) = key.filter(|_| self.is_fault_of_key(target)) {
            cool_down(target, key, self.reason, self.hint(), now);
            self.penalty = Penalty::None;
        }
    }
}

fn cool_down(target: &TargetHandle, key: &Key, reason: Reason, hint: Option<Millis>, now: Now) {
    let Some(ring) = &target.keys else { return };
    if reason == Reason::RateLimit {
        ring.cool_down(key, Some(target.state.tag), reason, now.ms + hint.unwrap_or(SHORT_COOLDOWN), now.ms);
    } else if ring.cool_down(key, None, reason, now.ms + LONG_COOLDOWN, now.ms) {
        let problem = if reason == Reason::Auth { "is refused" } else { "is out of money or quota" };
        let (provider, name, rest) = (&target.config.provider.name, ring.name_of(key.position), LONG_COOLDOWN / 1000);
        log::error!("{name} of provider {provider} {problem}; it rests for {rest}s, or until it changes");
    }
}

impl Attempt {
    pub fn key_text<'a>(&'a self, gateway: &'a Gateway) -> Option<&'a str> {
        gateway.key_text(&self.target().provider, self.key.as_ref())
    }

    /// An answer also proves that the doubtful refusals of this request's earlier keys were those keys' own.
    pub fn note_key_answered(&self, now: Now) {
        self.handle().note_answer_with(self.key.as_ref(), now.ms);
        for (key, reason) in &self.candidate.doubted_keys {
            cool_down(self.handle(), key, *reason, None, now);
        }
    }
}
