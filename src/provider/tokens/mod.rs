//! Renews access tokens at half of their life, so that no request has to wait for one.

mod entropy;
mod exchange;
mod service_account;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub use self::entropy::Entropy;
pub use self::exchange::token_in;
pub use self::service_account::ServiceAccount;
use super::key_ring::KeyRing;
use super::reason::Reason;
use super::secret::SecretSlot;
use crate::clock::Now;
use crate::config::{Config, Millis, Provider, SecretSource, Secrets, TokenService};
use crate::store::Shared;
use crate::syntax::message::{Callout, Reply};

const TICK: Millis = 200;
const TIMEOUT: Millis = 10_000;
const FIRST_BACK_OFF: Millis = 1_000;
const LONGEST_BACK_OFF: Millis = 30_000;
/// A token that its provider refuses is replaced early, but no more often than this.
const REPLACE_AFTER: Millis = 5_000;
/// A token is not sent in the last tenth of its life, or in this much if that is less.
const LONGEST_MARGIN: Millis = 60_000;

/// One provider's renewals. Any worker may make the next one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Schedule {
    /// A call is under way. This runs out by itself if the caller's VM traps.
    busy_until: Millis,
    began: Millis,
    due: Millis,
    failures: u32,
    /// The hash of the secret that was last presented.
    secret: u64,
}

struct Renewal {
    provider: String,
    slot: SecretSlot,
    schedule_key: String,
    began: Millis,
}

/// One configuration's providers, with their secrets and keys.
#[derive(Clone, Copy)]
pub(crate) struct Credentials<'g> {
    pub config: &'g Config,
    pub secrets: &'g Secrets,
    pub key_rings: &'g BTreeMap<String, Rc<KeyRing>>,
}

/// Makes one renewal at a time. A VM runs several, so that a service that hangs does not hold the others up.
pub(crate) struct TokenJob {
    entropy: Entropy,
    wake_at: Millis,
    renewal: Option<Renewal>,
}

impl TokenJob {
    pub(crate) fn new(entropy: Entropy) -> Self {
        Self { entropy, wake_at: 0, renewal: None }
    }

    pub(crate) fn wake_at(&self) -> Millis {
        self.wake_at
    }

    /// `reaches_listeners` says that this VM has had an answer from an internal listener.
    pub(crate) fn tick(
        &mut self,
        credentials: Credentials,
        shared: &Shared,
        reaches_listeners: bool,
        now: Now,
    ) -> Option<Callout> {
        self.wake_at = now.ms + TICK;
        // The main thread's VM starts before the clusters are ready, and cannot reach a proxy.
        if self.renewal.is_some() || !reaches_listeners {
            return None;
        }
        let mut providers = credentials.config.providers.values();
        let (renewal, callout) =
            providers.find_map(|provider| begin(provider, credentials, shared, &mut self.entropy, now))?;
        self.renewal = Some(renewal);
        Some(callout)
    }

    pub(crate) fn callout_ended(&mut self, reply: Option<Reply>, shared: &Shared, now: Now) {
        if let Some(renewal) = self.renewal.take() {
            renewal.end(exchange::token_in(reply.as_ref()), shared, now);
        }
    }
}

/// `None` unless a renewal is due, and this VM is the first to take it.
fn begin(
    provider: &Provider,
    credentials: Credentials,
    shared: &Shared,
    entropy: &mut Entropy,
    now: Now,
) -> Option<(Renewal, Callout)> {
    let service = provider.token_service()?;
    let secret = secret_of(service, credentials, shared, now)?;
    let hash = secret.as_ref().map_or(0, |secret| xxh3_64(secret.as_bytes()));
    let slot = SecretSlot::of_token(provider, service);
    let schedule_key = format!("{};schedule", slot.key());
    let mut statuses = credentials.key_rings.get(&provider.name)?.statuses(None, now.ms);
    let is_refused = statuses.any(|status| matches!(status.cooldown, Some((Reason::Auth, _))));
    let is_taken = shared.update(&schedule_key, |schedule: &mut Schedule| {
        let is_spoilt = schedule.secret != hash || (is_refused && now.ms >= schedule.began + REPLACE_AFTER);
        let is_due = now.ms >= schedule.busy_until && (now.ms >= schedule.due || is_spoilt);
        if is_due {
            schedule.began = now.ms;
            schedule.busy_until = now.ms + TIMEOUT + TICK;
            schedule.secret = hash;
        }
        is_due
    });
    if is_taken != Some(true) {
        return None;
    }
    let renewal = Renewal { provider: provider.name.clone(), slot, schedule_key, began: now.ms };
    match secret.and_then(|secret| exchange::request(service, &secret, now.unix_ms, entropy)) {
        Ok(request) => Some((renewal, Callout { cluster: service.cluster.clone(), request, timeout: TIMEOUT })),
        Err(problem) => {
            renewal.end(Err(problem), shared, now);
            None
        }
    }
}

/// Empty where the service needs none. `None` while its file has yet to be read.
fn secret_of(
    service: &TokenService,
    credentials: Credentials,
    shared: &Shared,
    now: Now,
) -> Option<Result<String, String>> {
    match service.secret.as_ref().map(|secret| &secret.source) {
        None => Some(Ok(String::new())),
        Some(SecretSource::Variable(name)) => credentials.secrets.variable(name).map(|value| Ok(value.to_owned())),
        Some(SecretSource::File(path)) => {
            let stored = SecretSlot::of_file(path).read(shared);
            stored.value(now.ms).map(|value| Ok(value.to_owned())).or(stored.problem.map(Err))
        }
    }
}

impl Renewal {
    /// A token comes with the length of its life.
    fn end(self, outcome: Result<(String, Millis), String>, shared: &Shared, now: Now) {
        let had_failed = shared.update(&self.schedule_key, |schedule: &mut Schedule| {
            let failures = schedule.failures;
            let back_off = FIRST_BACK_OFF.saturating_mul(2_u64.saturating_pow(failures)).min(LONGEST_BACK_OFF);
            (schedule.due, schedule.failures) = match &outcome {
                Ok((_, life)) => (self.began + (life / 2).max(FIRST_BACK_OFF), 0),
                Err(_) => (now.ms + back_off, failures.saturating_add(1)),
            };
            schedule.busy_until = 0;
            failures > 0
        });
        match outcome {
            Ok((token, life)) => {
                self.slot.store(shared, &token, Some(self.began + life - LONGEST_MARGIN.min(life / 10)));
                if had_failed == Some(true) {
                    log::info!("provider {} has a new token again", self.provider);
                }
            }
            Err(problem) if self.slot.note_problem(shared, &problem) => {
                log::error!("cannot renew the token of provider {}: {problem}", self.provider);
            }
            Err(_) => {}
        }
    }
}
