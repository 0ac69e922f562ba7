//! The key `rendered`: what the Envoy configuration around the plugin JSON was made for.
//!
//! Only today's shape is read. A new required field therefore makes the module refuse every file rendered before it.

mod edits;
mod fit;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::collect::InsertEach;
use crate::config::access::callers::Callers;
use crate::config::document::{Kind, Placement};
use crate::config::providers::auth::AwsSigning;
use crate::config::providers::proxy::Proxy;
use crate::config::providers::{Provider, USUAL_CONNECT_TIMEOUT};
use crate::config::resolved::Config;
use crate::config::values::endpoint::Endpoint;
use crate::config::values::units::Millis;

pub(super) const RENDER_AGAIN: &str = "run `fusebox render` again";

/// High enough that timeouts can be tuned without touching Envoy's settings.
const SHORTEST_IDLE_TIMEOUT: Millis = 900_000;
const IDLE_MARGIN: Millis = 60_000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rendered {
    pub(crate) placement: Placement,
    /// Envoy has the pipe and lanes listeners.
    pub(crate) listeners: bool,
    pub callers: Callers,
    /// With `--state-dir off`, the operator has accepted that a restart refills every budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgets_spend: bool,
    /// Envoy's `request_body_buffer_limit`.
    pub buffer_bytes: u64,
    /// How long Envoy lets a request be silent.
    pub idle_timeout_ms: Millis,
    /// Envoy has no access log, so no line need be made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access_log_off: bool,
    /// Empty unless dropped in, where a route of Envoy's repeats it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) mount_prefix: String,
    /// The environment variables that Envoy passes to the VM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) variables: BTreeSet<String>,
    /// The files that the listener `fusebox_files` reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) files: BTreeSet<String>,
    pub providers: BTreeMap<String, RenderedProvider>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) proxy: Option<RenderedProxy>,
    /// The variable with the URL that the cluster `fusebox_alerts` leads to.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) webhook_env: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) collector: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub redis: Option<RenderedRedis>,
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<RenderedState>,
}

/// What one provider's cluster was made from.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RenderedProvider {
    pub(crate) origin: String,
    /// Absent where it is the provider's name.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cluster: Option<String>,
    /// The cluster's name in Envoy, where live tuning had to give a changed cluster a new one.
    #[serde(skip_serializing_if = "is_default")]
    pub live_cluster: Option<String>,
    /// Absent where it is the default.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) connect_ms: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) ca_file: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) proxy: Option<RenderedProxy>,
    /// The cluster has the filter that reads AWS's framing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) aws_events: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) aws_signing: Option<AwsSigning>,
    #[serde(skip_serializing_if = "is_default")]
    pub token_service: Option<RenderedTokenService>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RenderedProxy {
    pub origin: String,
    #[serde(skip_serializing_if = "is_default")]
    pub login_env: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RenderedTokenService {
    pub url: String,
    pub cluster: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RenderedRedis {
    /// The URL with no login and no database.
    pub server: String,
    #[serde(skip_serializing_if = "is_default")]
    pub ca_file: Option<String>,
}

/// Present where `fusebox run` keeps state.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RenderedState {
    /// The module sends its state with this.
    pub token: String,
    /// The state that the last run left, in JSON. As text, it keeps every digit through a `Struct`.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Rendered {
    /// All that follows from the configuration alone. The command adds token services, Redis and the state.
    pub fn new(config: &Config, placement: Placement, listeners: bool) -> Self {
        let mount_prefix = match placement {
            Placement::DropIn => config.mount.prefix.clone(),
            Placement::Full => String::new(),
        };
        let providers = config.providers.iter().map(|(name, provider)| (name.clone(), RenderedProvider::of(provider)));
        Self {
            placement,
            listeners,
            callers: config.callers(),
            forgets_spend: false,
            buffer_bytes: config.limits.envoy_buffer_bytes() as u64,
            idle_timeout_ms: config.envoy_idle_timeout(),
            access_log_off: false,
            mount_prefix,
            variables: config.variables().into_iter().map(|(_, name)| name.to_owned()).insert_each(),
            files: config.secret_files().map(|(_, path)| path.to_owned()).insert_each(),
            providers: providers.insert_each(),
            proxy: config.proxy.as_ref().map(RenderedProxy::of),
            webhook_env: config.alerts.webhook_url_env.clone(),
            collector: config.collector.as_ref().map(Endpoint::url),
            redis: None,
            state: None,
        }
    }
}

impl RenderedProvider {
    fn of(provider: &Provider) -> Self {
        Self {
            origin: provider.endpoint.origin(),
            cluster: (provider.cluster != provider.name).then(|| provider.cluster.clone()),
            live_cluster: None,
            connect_ms: (provider.connect_timeout != USUAL_CONNECT_TIMEOUT).then_some(provider.connect_timeout),
            ca_file: provider.ca_file.clone(),
            proxy: provider.proxy.as_ref().map(RenderedProxy::of),
            aws_events: provider.kind == Kind::Bedrock,
            aws_signing: provider.aws_signing().cloned(),
            token_service: None,
        }
    }
}

impl RenderedProxy {
    fn of(proxy: &Proxy) -> Self {
        Self { origin: proxy.endpoint.origin(), login_env: proxy.login_env.clone() }
    }
}

impl Config {
    pub fn envoy_idle_timeout(&self) -> Millis {
        self.longest_silence().length.saturating_add(IDLE_MARGIN).max(SHORTEST_IDLE_TIMEOUT)
    }

    pub(crate) fn has_pipe(&self) -> bool {
        self.rendered.as_ref().is_some_and(|rendered| rendered.listeners)
    }

    pub(crate) fn has_access_log(&self) -> bool {
        self.rendered.as_ref().is_none_or(|rendered| !rendered.access_log_off)
    }

    /// `None` where the Envoy configuration was written by hand.
    pub(crate) fn rendered_callers(&self) -> Option<Callers> {
        self.rendered.as_ref().map(|rendered| rendered.callers)
    }

    pub(crate) fn kept_state(&self) -> Option<&RenderedState> {
        self.rendered.as_ref()?.state.as_ref()
    }
}
