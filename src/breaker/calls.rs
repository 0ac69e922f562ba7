//! What has lately become of the calls to one target. It informs the operator, and steers no request.

use serde::{Deserialize, Serialize};

use crate::config::Millis;
use crate::provider::reason::Reason;
use crate::routing::RECENT;
use crate::store::Window;

/// Output this recent speaks for a target, since other workers write their successes a little late.
pub(crate) const OUTPUT_COUNTS_FOR: Millis = 1_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastError {
    pub unix_ms: u64,
    pub reason: Reason,
    /// `None` where the provider sent none.
    pub status: Option<u16>,
    pub code: Option<String>,
    /// It can quote a prompt, so only the admin may see it.
    pub message: Option<String>,
    /// The provider's.
    pub request_id: Option<String>,
    /// `None` for a check.
    pub gateway_request_id: Option<String>,
}

impl LastError {
    /// Without the provider's words, so it is fit for a log or a webhook.
    pub(crate) fn brief(&self) -> String {
        let status = self.status.map(|status| format!("HTTP {status}"));
        let code = self.code.clone().filter(|code| code != self.reason.label());
        [Some(self.reason.label().to_owned()), status, code].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// The failures that were the target's own, since its last success.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Streak {
    pub first: Millis,
    pub last: Millis,
    pub length: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    /// Answered and failed.
    window: Window,
    pub(crate) streak: Option<Streak>,
    pub(crate) last_failure: Option<Millis>,
    /// When it last came back, or an operator declared that it had.
    pub(crate) recovered_at: Option<Millis>,
    pub(crate) last_error: Option<LastError>,
}

impl Calls {
    /// `latest` is the time of the last of them.
    pub(crate) fn add_answers(&mut self, count: u64, latest: Millis) {
        self.window.add((count, 0), RECENT, latest);
        let ended = self.streak.take_if(|streak| streak.last <= latest);
        if ended.is_some_and(|streak| streak.first + OUTPUT_COUNTS_FOR <= latest) {
            self.recovered_at = Some(latest);
        }
    }

    /// A failure that is not confirmed may be its request's doing, so it counts only towards the share.
    pub(crate) fn add_failure(&mut self, is_confirmed: bool, now: Millis) {
        self.window.add((0, 1), RECENT, now);
        self.last_failure = Some(now);
        if is_confirmed {
            let streak = self.streak.get_or_insert(Streak { first: now, last: now, length: 0 });
            streak.last = now;
            streak.length = streak.length.saturating_add(1);
        }
    }

    pub(crate) fn forget_failures(&mut self, now: Millis) {
        *self = Self { recovered_at: Some(now), last_error: self.last_error.take(), ..Self::default() };
    }

    /// Answered and failed.
    pub(crate) fn recent(&self, now: Millis) -> (u64, u64) {
        self.window.sums(RECENT, now)
    }

    pub(crate) fn fails_too_often(&self, now: Millis) -> bool {
        let (answered, failed) = self.recent(now);
        failed >= 3 && failed.saturating_mul(10) >= answered + failed
    }
}
