//! A secret that changes while Envoy runs. One VM reads or renews it, and every worker finds it here.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Millis, Provider, TokenService};
use crate::store::Shared;

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredSecret {
    /// The last good value. It is empty until there has been one.
    value: String,
    expires: Option<Millis>,
    /// Why the last read or renewal failed.
    pub problem: Option<String>,
}

impl StoredSecret {
    pub fn value(&self, now: Millis) -> Option<&str> {
        (!self.value.is_empty() && self.expires.is_none_or(|expires| now < expires)).then_some(&self.value)
    }

    /// Whether the first read or renewal has yet to end.
    pub(crate) fn is_awaited(&self) -> bool {
        self.value.is_empty() && self.problem.is_none()
    }
}

/// A secret's place in shared data.
pub struct SecretSlot(String);

impl SecretSlot {
    pub fn of_file(path: &str) -> Self {
        Self(format!("fusebox/secret/file/{path}"))
    }

    pub(crate) fn of_token(provider: &Provider, service: &TokenService) -> Self {
        let identity = xxh3_64(service.identity(provider).as_bytes());
        Self(format!("fusebox/secret/token/{identity:016x}/{}", provider.name))
    }

    pub fn key(&self) -> &str {
        &self.0
    }

    pub fn read(&self, shared: &Shared) -> StoredSecret {
        shared.read(&self.0)
    }

    /// True if that replaced another value, or ended a problem.
    pub(crate) fn store(&self, shared: &Shared, value: &str, expires: Option<Millis>) -> bool {
        let changed = shared.update(&self.0, |stored: &mut StoredSecret| {
            let is_news = !stored.is_awaited() && (stored.value != value || stored.problem.is_some());
            *stored = StoredSecret { value: value.to_owned(), expires, problem: None };
            is_news
        });
        changed == Some(true)
    }

    /// Keeps the value. True unless this problem was already known.
    pub(crate) fn note_problem(&self, shared: &Shared, problem: &str) -> bool {
        let note = |stored: &mut StoredSecret| stored.problem.replace(problem.to_owned()).as_deref() != Some(problem);
        shared.update(&self.0, note) == Some(true)
    }
}
