//! The key that an attempt is sent with, and the failures that are that key's alone.

use super::error::{AttemptError, LONG_COOLDOWN, Penalty};
use super::state::Attempt;
use crate::config::Millis;
use crate::gateway::Gateway;
use crate::policy::{Now, Reason};

/// For a key of a pool that is rate-limited with no hint.
const SHORT_COOLDOWN: Millis = 2_000;

impl Attempt {
    pub fn key_text<'a>(&'a self, gateway: &'a Gateway) -> Option<&'a str> {
        self.key.as_ref().map(|key| key.value.as_str()).or(gateway.secrets.provider_key(&self.target().provider))
    }

    /// A lone key's rate limit is its target's, and is left to the breaker.
    pub fn is_fault_of_key(&self, error: &AttemptError) -> bool {
        self.handle().keys.as_ref().is_some_and(|ring| match error.penalty {
            Penalty::None => false,
            Penalty::CoolDownProvider => true,
            _ => error.reason == Reason::RateLimit && ring.is_pool(),
        })
    }

    /// Moves the penalty from the target to the key, if the fault is the key's.
    pub fn penalize_key(&self, error: &mut AttemptError, now: Now) {
        let Some((ring, key)) = self.handle().keys.as_ref().zip(self.key.as_ref()) else { return };
        if !self.is_fault_of_key(error) {
            return;
        }
        if error.reason == Reason::RateLimit {
            let until = now.ms + error.hint().unwrap_or(SHORT_COOLDOWN);
            ring.cool_down(key, Some(self.handle().state.tag), error.reason, until, now.ms);
        } else if ring.cool_down(key, None, error.reason, now.ms + LONG_COOLDOWN, now.ms) {
            let problem = if error.reason == Reason::Auth { "is refused" } else { "is out of money or quota" };
            let (provider, name, rest) =
                (&self.target().provider.name, ring.name_of(key.position), LONG_COOLDOWN / 1000);
            log::error!("{name} of provider {provider} {problem}; it rests for {rest}s, or until it changes");
        }
        error.penalty = Penalty::None;
    }

    pub fn note_key_answered(&self, now: Now) {
        if let Some((ring, key)) = self.handle().keys.as_ref().zip(self.key.as_ref()) {
            ring.note_answer(key, now.ms);
        }
    }
}
