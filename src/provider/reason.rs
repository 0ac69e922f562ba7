//! Why a target was left.

use serde::{Deserialize, Serialize};

use crate::config::Millis;

/// Stored in shared data by position: add new reasons at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Connect,
    Reset,
    Timeout,
    ProviderError,
    BrokenStream,
    RateLimit,
    Quota,
    Auth,
    UnknownModel,
    ContextWindow,
    CallerError,
    Open,
    Resting,
    Full,
    Maintenance,
}

impl Reason {
    /// The ways in which a call can fail.
    pub(crate) const OF_CALLS: [Self; 11] = [
        Self::Connect,
        Self::Reset,
        Self::Timeout,
        Self::ProviderError,
        Self::BrokenStream,
        Self::RateLimit,
        Self::Quota,
        Self::Auth,
        Self::UnknownModel,
        Self::ContextWindow,
        Self::CallerError,
    ];
    /// The reasons for which a target is not called at all.
    pub(crate) const OF_SKIPS: [Self; 4] = [Self::Open, Self::Resting, Self::Full, Self::Maintenance];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Reset => "reset",
            Self::Timeout => "timeout",
            Self::ProviderError => "provider_error",
            Self::BrokenStream => "broken_stream",
            Self::RateLimit => "rate_limit",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::UnknownModel => "unknown_model",
            Self::ContextWindow => "context_window",
            Self::CallerError => "caller_error",
            Self::Open => "open",
            Self::Resting => "resting",
            Self::Full => "full",
            Self::Maintenance => "maintenance",
        }
    }

    /// The provider refused the key, or the key's account is empty.
    pub(crate) fn is_of_key(self) -> bool {
        matches!(self, Self::Auth | Self::Quota)
    }

    /// Whether it lasts until someone changes a key, an account or a model's name.
    pub(crate) fn needs_a_person(self) -> bool {
        self.is_of_key() || self == Self::UnknownModel
    }

    /// What a key is, if it failed for this reason.
    pub(crate) fn key_state(self) -> &'static str {
        if self == Self::Auth { "refused" } else { "out of money or quota" }
    }

    /// Whether it says something about the target, rather than about the request or the load.
    pub(crate) fn is_outage(self) -> bool {
        !matches!(self, Self::ContextWindow | Self::CallerError | Self::Full)
    }
}

/// Why a target cannot be called now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unavailable {
    pub(crate) reason: Reason,
    /// The reason for the cooldown, if that is what bars the target.
    pub(crate) cause: Option<Reason>,
    pub until: Option<Millis>,
}
