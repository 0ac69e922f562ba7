//! One configuration, ready to serve: its keys, and its names bound to a worker's state and stats.
//!
//! Requests, operator endpoints and background jobs all stand on it, and share its refusals.

pub(crate) mod anonymous;
mod caller;
pub(crate) mod cors;
mod held_bytes;
mod job;
mod late_lines;
mod refusal;
mod second_gateway;
pub(crate) mod setup;
mod topology;
pub(crate) mod unreadable;
mod worker;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::caller::Caller;
pub(crate) use self::held_bytes::HeldBytes;
pub use self::job::Job;
pub(crate) use self::refusal::{Refusal, rate_headers};
pub use self::second_gateway::LoadedConfig;
pub(crate) use self::second_gateway::is_second_gateway;
pub(crate) use self::topology::Topology;
pub use self::worker::Worker;
use crate::api::headers::{is_private_response_header, redact, speaks_for_origin};
use crate::billing::AccountState;
use crate::breaker::Targets;
use crate::clock::Now;
use crate::collect::InsertEach;
use crate::config::{Api, Config, Provider, Route, Secrets, Target, Tenant};
use crate::conversations::Copies;
use crate::provider::key_ring::{Key, KeyRing};
use crate::routing::{HedgeAllowance, RouteStats, RouteTraffic};
use crate::store::{Stat, StatKind};
use crate::syntax::http::Headers;
use crate::syntax::message::{pair, replace_headers};

/// The `route` label of requests that were refused before they had one.
pub(crate) const NO_ROUTE: &str = "-";

pub struct Gateway {
    pub config: Config,
    pub(crate) secrets: Secrets,
    pub targets: Targets,
    pub routes: BTreeMap<String, Rc<RouteHandle>>,
    pub(crate) unrouted: RouteStats,
    pub(crate) unrouted_traffic: Rc<RouteTraffic>,
    /// What each listed tenant has spent; `*` counts for all the unlisted ones.
    pub(crate) tenant_costs: BTreeMap<String, Stat>,
    /// By provider.
    pub(crate) key_rings: BTreeMap<String, Rc<KeyRing>>,
}

pub struct RouteHandle {
    pub(crate) config: Arc<Route>,
    pub(crate) stats: RouteStats,
    pub(crate) hedges: RefCell<HedgeAllowance>,
    pub(crate) traffic: Rc<RouteTraffic>,
}

impl Gateway {
    pub fn new(config: Config, secrets: Secrets, worker: &mut Worker, now: Now) -> Self {
        let membership = &worker.shared.membership;
        membership.set(config.fleet.as_ref().map(|_| membership.get().unwrap_or_default()));
        if config.fleet.is_none() && config.tenant_from.is_some() {
            config.tenants.keys().for_each(|name| AccountState::carry_over(&worker.shared, name));
        }
        worker.history.is_archived = config.fleet.is_some() || config.kept_state().is_some();
        let meter = Rc::clone(&worker.shared.meter);
        let route = |(name, route): (&String, &Arc<Route>)| {
            let hedges = RefCell::new(HedgeAllowance::new(now.ms));
            let stats = RouteStats::define(&meter, name);
            let traffic = worker.register_route(name);
            (name.clone(), Rc::new(RouteHandle { config: Arc::clone(route), stats, hedges, traffic }))
        };
        let routes = config.routes.iter().map(route).insert_each();
        let unrouted_traffic = worker.register_route(NO_ROUTE);
        if worker.are_stats_dropped {
            log::error!("{}", setup::STATS_DROPPED);
        }
        let tenant_cost = |name: &String| {
            (name.clone(), Stat::define(&meter, StatKind::Counter, "tenant_cost_nanousd_total", &[("tenant", name)]))
        };
        let ring = |(name, provider): (&String, &Arc<Provider>)| {
            Some((name.clone(), Rc::new(KeyRing::of(provider, &secrets, &worker.shared, now.ms)?)))
        };
        let key_rings: BTreeMap<_, _> = config.providers.iter().filter_map(ring).insert_each();
        let target = |(name, target): (&String, &Arc<Target>)| {
            let mut handle = worker.register_target(target, now);
            handle.keys = key_rings.get(&target.provider.name).cloned();
            handle.state.keys.replace(handle.keys.clone());
            (name.clone(), handle)
        };
        Self {
            targets: config.targets.iter().map(target).insert_each(),
            key_rings,
            routes,
            unrouted_traffic,
            unrouted: RouteStats::define(&meter, NO_ROUTE),
            tenant_costs: config.tenants.keys().map(tenant_cost).insert_each(),
            config,
            secrets,
        }
    }

    /// The APIs in which the routes that list this target have had requests.
    pub(crate) fn apis_used_at(&self, target: &Target) -> Vec<Api> {
        let lists = |route: &&Rc<RouteHandle>| route.config.targets.iter().any(|it| it.target.name == target.name);
        let traffic = self.routes.values().filter(lists).flat_map(|route| route.traffic.read());
        traffic.filter(|(_, traffic)| traffic.has_had_requests()).map(|(api, _)| api).collect()
    }

    pub(crate) fn topology(&self) -> Topology {
        Topology::of(&self.config)
    }

    /// `None` where conversations are off.
    pub(crate) fn copies<'a>(&'a self, worker: &'a Worker, now: Now) -> Option<Copies<'a>> {
        Some(Copies { shared: &worker.shared, settings: self.config.conversations.as_ref()?, unix_ms: now.unix_ms })
    }

    /// The caller's account, and then its team's. `name` differs from the tenant's own where that is `*`.
    pub(crate) fn accounts(
        &self,
        tenant: &Arc<Tenant>,
        name: &str,
        worker: &mut Worker,
        now: Now,
    ) -> impl Iterator<Item = Rc<AccountState>> + use<> {
        let own = worker.account(tenant, name, self.config.alerts.spend.map(|spend| spend.window), now);
        [own].into_iter().chain(tenant.team.as_ref().map(|team| worker.account(team, &team.name, None, now)))
    }

    /// Whether a response header must be kept from the client.
    pub(crate) fn is_private_header(&self, provider: &Provider, (name, value): &(String, Vec<u8>)) -> bool {
        // Where the clusters have removed a provider's origin headers, any that remain come from the user's routes.
        let is_users = self.topology().strips_origin_headers && speaks_for_origin(name);
        self.secrets_sent_to(provider, None).any(|secret| echoes_key(value, secret))
            || (is_private_response_header(name) && !is_users)
    }

    /// Whether a header must go from a response that came from one of these providers and is being replaced. On a shared
    /// listener only the headers known to be a provider's go, because those that the user's routes added look no different.
    pub(crate) fn is_stale_header<'p>(
        &self,
        mut providers: impl Iterator<Item = &'p Arc<Provider>>,
        header @ (name, value): &(String, Vec<u8>),
    ) -> bool {
        const OF_PROVIDERS: [&str; 16] = [
            "content-length",
            "content-type",
            "content-encoding",
            "retry-after",
            "x-should-retry",
            "x-ratelimit-",
            "x-request-id",
            "request-id",
            "anthropic-",
            "openai-",
            "x-ms-",
            "cf-",
            "www-authenticate",
            "location",
            "etag",
            "cache-control",
        ];
        let of_provider = || OF_PROVIDERS.iter().any(|known| name.starts_with(known));
        let is_private =
            |provider: &Arc<Provider>| self.is_private_header(provider, header) || self.echoes_ring(provider, value);
        !name.starts_with(':') && (!self.topology().shares_listener || of_provider() || providers.any(is_private))
    }

    /// `chosen` is from the provider's ring, if it has one.
    pub(crate) fn key_text<'a>(&'a self, provider: &Provider, chosen: Option<&'a Key>) -> Option<&'a str> {
        chosen.map(|key| key.value.as_str()).or(self.secrets.provider_key(provider))
    }

    /// Its key, and the values of its secret headers.
    pub(crate) fn secrets_sent_to<'a>(
        &'a self,
        provider: &'a Provider,
        chosen: Option<&'a Key>,
    ) -> impl Iterator<Item = &'a str> {
        self.key_text(provider, chosen).into_iter().chain(self.secrets.headers_of(provider).map(|(_, value)| value))
    }

    pub(crate) fn add_secret_headers(&self, provider: &Provider, headers: &mut Headers) {
        if !provider.headers.secret.is_empty() {
            replace_headers(
                headers,
                self.secrets.headers_of(provider).map(|(name, value)| pair(name, value)).collect(),
            );
        }
    }

    /// A provider's text, without any key of the gateway's. `sent` may have left its ring since the call began.
    pub(crate) fn without_keys(&self, provider: &Provider, sent: Option<&Key>, text: String) -> String {
        let redact = |text: String, key: &str| {
            let redacted = redact(text.as_bytes(), key);
            redacted.map_or(text, |bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let of_ring = self.key_rings.get(&provider.name).into_iter().flat_map(|ring| ring.values());
        let text = sent.iter().fold(text, |text, key| redact(text, &key.value));
        of_ring.fold(self.secrets.all_values().fold(text, redact), |text, key| redact(text, &key))
    }

    fn echoes_ring(&self, provider: &Provider, value: &[u8]) -> bool {
        self.key_rings.get(&provider.name).is_some_and(|ring| ring.values().any(|key| echoes_key(value, &key)))
    }
}

/// A short key, as local servers take, would match by chance.
pub(crate) fn echoes_key(value: &[u8], key: &str) -> bool {
    key.len() >= 8 && value.len() >= key.len() && redact(value, key).is_some()
}
