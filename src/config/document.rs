//! The plugin JSON as it is written. The doc comments become the descriptions in the JSON Schema.
//!
//! A `…Spec` is the written form of a setting, before defaults and checks. Its `rename` is its name in the schema.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::conversations::WrittenConversations;
use super::providers::auth::AuthSpec;
use super::providers::headers::HeaderSpec;
use super::providers::keys::KeySpec;
use super::rendered::Rendered;
use super::shorthand::WrittenRoute;
#[cfg(not(target_family = "wasm"))]
use super::targets::prices::PriceOrList;
use super::targets::prices::price_or_list;
use super::tracing::TracingSpec;
use super::values::units::{
    AnswerSpan, Count, LongSpan, LongSpanOrOff, Named, Share, ShortSpan, Span, SpanOrOff, Usd, Weight, resume_or_false,
};
use super::values::words::Lack;
pub(crate) use super::values::words::{AlertFormat, Strategy};
pub use super::values::words::{Api, Fault, Kind, Period, Placement, Resume, Translate};

macro_rules! objects {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields, expecting = "an object")]
        $item
    )*};
}

objects! {
    /// The Fusebox plugin configuration.
    pub struct Document {
        /// For editors; the gateway does not read it.
        #[serde(rename = "$schema")]
        _schema: Option<String>,
        /// Endpoints and their keys. A vendor with a public address needs no entry.
        #[serde(default)]
        pub(crate) providers: Named<ProviderSpec>,
        /// Models at providers. Each has its own breaker. A route can also name one as `PROVIDER/MODEL`.
        #[serde(default)]
        pub(crate) targets: Named<TargetSpec>,
        /// The names that clients put in `model`. A name that ends in `*` takes every other model with that prefix.
        pub(crate) routes: Named<WrittenRoute>,
        /// The price of targets that have none. The default is the catalog's.
        #[serde(default, deserialize_with = "price_or_list")]
        #[cfg_attr(not(target_family = "wasm"), schemars(with = "Option<PriceOrList>"))]
        pub(crate) default_price: Option<PriceSpec>,
        /// What the same tokens would cost otherwise; gives the savings.
        #[serde(default, deserialize_with = "price_or_list")]
        #[cfg_attr(not(target_family = "wasm"), schemars(with = "Option<PriceOrList>"))]
        pub(crate) baseline_price: Option<PriceSpec>,
        /// By provider and model, prices that add to the catalog's or replace them.
        #[serde(default)]
        pub(crate) price_lists: Named<Named<PriceSpec>>,
        #[serde(default)]
        pub(crate) breaker: BreakerSpec,
        #[serde(default)]
        pub(crate) timeouts: TimeoutsSpec,
        /// Once a tenant exists, every request must belong to one.
        #[serde(default)]
        pub(crate) tenants: Named<TenantSpec>,
        /// Limits that several tenants share.
        #[serde(default)]
        pub(crate) teams: Named<TeamSpec>,
        pub(crate) tenant_from: Option<TenantFromSpec>,
        /// Client headers to pass to providers, beyond the built-in list.
        #[serde(default)]
        pub(crate) forward_headers: Vec<String>,
        #[serde(default)]
        pub(crate) mount: MountSpec,
        #[serde(default)]
        pub(crate) cors: CorsSpec,
        /// The variable that holds the key for the operator endpoints.
        pub(crate) admin_key_env: Option<String>,
        #[serde(default)]
        pub(crate) alerts: AlertsSpec,
        #[serde(default)]
        pub(crate) tracing: TracingSpec,
        pub(crate) fleet: Option<FleetSpec>,
        /// The copy of stored Responses conversations, with which they can move to another provider, or `off`.
        pub(crate) conversations: Option<WrittenConversations>,
        #[serde(default)]
        pub(crate) limits: LimitsSpec,
        /// The URL of an HTTP proxy through which providers, token services and the webhook are reached.
        pub(crate) proxy: Option<String>,
        /// The variable that holds the proxy's `USER:PASSWORD`.
        pub(crate) proxy_login_env: Option<String>,
        /// Keeps this gateway's shared data and stats apart from another's in the same Envoy.
        pub(crate) namespace: Option<String>,
        /// Written by `fusebox render`: what the Envoy configuration around this document was made for.
        #[cfg_attr(not(target_family = "wasm"), schemars(with = "Option<BTreeMap<String, Value>>"))]
        pub(crate) rendered: Option<Rendered>,
    }

    #[serde(rename = "Provider")]
    pub(crate) struct ProviderSpec {
        /// The client's path after `/v1` is appended to this. The default is the vendor's public address.
        pub(crate) base_url: Option<String>,
        /// The variable that holds the provider's key. Without a `base_url`, the default is the vendor's usual one.
        pub(crate) api_key_env: Option<String>,
        /// A file that holds the key instead. It is followed live.
        pub(crate) api_key_file: Option<String>,
        /// A pool of keys instead, over which requests are spread.
        pub(crate) api_keys: Option<Vec<KeySpec>>,
        /// A cloud's own way to sign in, instead of a key.
        pub(crate) auth: Option<AuthSpec>,
        /// Bedrock only: the AWS region, such as `us-east-1`.
        pub(crate) region: Option<String>,
        /// Vertex only: the project's id.
        pub(crate) project: Option<String>,
        /// Vertex only: a region, `us`, `eu` or `global`. Default `global`.
        pub(crate) location: Option<String>,
        /// Selects the auth header and the known request differences. Default `compatible`, or that of a vendor by name.
        pub(crate) kind: Option<Kind>,
        /// Azure only: the `api-version` to send. One that is a date selects the deployment paths.
        pub(crate) api_version: Option<String>,
        /// The APIs that it serves. The default depends on `kind`.
        pub(crate) apis: Option<Vec<Api>>,
        /// The Envoy cluster. The default is the provider's name.
        pub(crate) cluster: Option<String>,
        /// Extra request headers. A secret one is `{"env": NAME}`.
        #[serde(default)]
        pub(crate) headers: Named<HeaderSpec>,
        /// Allows a key over plain HTTP to a host that is neither loopback, private nor a cluster's own name.
        #[serde(default)]
        pub(crate) plaintext: bool,
        /// A CA bundle other than the system's.
        pub(crate) ca_file: Option<String>,
        /// A proxy in place of the shared one. `null` goes direct.
        #[serde(default, deserialize_with = "null_or_absent")]
        #[cfg_attr(not(target_family = "wasm"), schemars(skip_serializing_if = "Option::is_none"))]
        pub(crate) proxy: Option<Option<String>>,
        /// The variable that holds that proxy's `USER:PASSWORD`.
        pub(crate) proxy_login_env: Option<String>,
        /// Rules for reading this provider's errors, tried before the built-in table.
        #[serde(default)]
        pub(crate) failures: Vec<FailureRuleSpec>,
    }

    #[serde(rename = "FailureRule")]
    pub(crate) struct FailureRuleSpec {
        /// The HTTP status to match.
        pub status: Option<Count>,
        /// Text to find in the error body, in any letter case.
        pub contains: Option<String>,
        pub means: Fault,
    }

    #[serde(rename = "Target")]
    pub(crate) struct TargetSpec {
        pub(crate) provider: String,
        /// The provider's name for the model. The default is the target's name. `*` sends the client's own.
        pub(crate) model: Option<String>,
        /// The catalog's name for the model, where `model` is a deployment or an alias.
        pub(crate) base_model: Option<String>,
        #[serde(default, deserialize_with = "price_or_list")]
        #[cfg_attr(not(target_family = "wasm"), schemars(with = "Option<PriceOrList>"))]
        pub(crate) price: Option<PriceSpec>,
        #[serde(default, deserialize_with = "price_or_list")]
        #[cfg_attr(not(target_family = "wasm"), schemars(with = "Option<PriceOrList>"))]
        pub(crate) baseline_price: Option<PriceSpec>,
        /// The output that estimates assume. Default 4096. If it is set, no budget lowers an output limit below it.
        pub(crate) max_output_tokens: Option<Count>,
        /// The most that the model can write. A larger limit in a request is lowered to it. The default is the catalog's.
        pub(crate) output_limit: Option<Count>,
        /// The most tokens in a prompt. A request that seems larger tries the other targets first. The default is the catalog's.
        pub(crate) context_window: Option<Count>,
        /// What the model cannot take. The default is the catalog's.
        pub(crate) lacks: Option<Vec<Lack>>,
        /// Embeddings fail over only within one space. The default is the model's name.
        pub(crate) embedding_space: Option<String>,
        /// Calls in flight, across all workers.
        pub(crate) max_concurrency: Option<Count>,
        /// Past this or either of the next two, traffic moves to the next target. A fleet shares all three.
        pub(crate) requests_per_minute: Option<Count>,
        pub(crate) tokens_per_minute: Option<Count>,
        pub(crate) budget: Option<BudgetSpec>,
        /// Extra tries after a quick transient failure. Default 0, or 2 once no other target is left.
        pub(crate) retries: Option<Count>,
        /// After this long without a success, the gateway sends a one-token request of its own. Default 1h; or "off".
        pub(crate) check_every: Option<LongSpanOrOff>,
        /// How it finishes another target's broken stream. The default is prefill where the model is known to take one.
        #[serde(default, deserialize_with = "resume_or_false")]
        pub(crate) resume: Option<Resume>,
        #[serde(default)]
        pub(crate) params: Params,
        #[serde(default)]
        pub(crate) breaker: BreakerSpec,
        #[serde(default)]
        pub(crate) timeouts: TimeoutsSpec,
    }

    /// US dollars per million tokens. The default of `input` and `output` is the catalog's.
    #[serde(rename = "Price")]
    pub(crate) struct PriceSpec {
        pub(crate) input: Option<Usd>,
        pub(crate) output: Option<Usd>,
        /// The default is `input`.
        pub(crate) cached_input: Option<Usd>,
        /// The default is `input`.
        pub(crate) cache_write: Option<Usd>,
        /// Cache writes that last for an hour. The default is twice `input`.
        pub(crate) cache_write_1h: Option<Usd>,
        pub(crate) long_context: Option<LongContextSpec>,
        /// Dollars for each search that the provider runs. Default 0.01.
        pub(crate) web_search: Option<Usd>,
        /// Multiplies the prices of tokens in a fast mode. Default 6 for Anthropic's `speed`, 2 for OpenAI's priority tier.
        pub(crate) fast_multiplier: Option<Weight>,
        /// Tokens of audio or images in a transcription's or an image's prompt. The default is `input`.
        pub(crate) media_input: Option<Usd>,
        /// Tokens of speech or of a generated image. The default is `output`.
        pub(crate) media_output: Option<Usd>,
        /// Dollars for each image that is generated or edited.
        pub(crate) per_image: Option<Usd>,
        /// Dollars for a minute of audio that is transcribed or translated.
        pub(crate) per_minute: Option<Usd>,
        /// Dollars for a million characters that are spoken.
        pub(crate) per_million_characters: Option<Usd>,
        /// Dollars for each call, or for each search unit that a reranker reports.
        pub(crate) per_request: Option<Usd>,
        /// It was written as `"list"`.
        #[serde(skip)]
        pub(crate) is_list: bool,
    }

    /// The prices of a call with a long prompt. A cache price that is left out rises in step with `input`.
    #[serde(rename = "LongContext")]
    pub(crate) struct LongContextSpec {
        /// They apply to a prompt of more tokens than this, cached ones included.
        pub above: Count,
        pub input: Option<Usd>,
        pub output: Option<Usd>,
        pub cached_input: Option<Usd>,
        pub cache_write: Option<Usd>,
        pub cache_write_1h: Option<Usd>,
    }

    /// Changes to top-level request fields.
    pub(crate) struct Params {
        #[serde(default)]
        pub set: BTreeMap<String, Value>,
        /// For a request that lacks the field.
        #[serde(default)]
        pub default: BTreeMap<String, Value>,
        #[serde(default)]
        pub drop: Vec<String>,
        #[serde(default)]
        pub rename: BTreeMap<String, String>,
    }

    #[serde(rename = "Route")]
    pub(crate) struct RouteSpec {
        /// In order of preference.
        pub targets: Vec<String>,
        /// Targets that get only the requests which are too long for one of those.
        #[serde(default)]
        pub context_window_fallbacks: Vec<String>,
        #[serde(default)]
        pub strategy: Strategy,
        /// For `weighted` and `least_busy`. Targets without a weight come after all that have one.
        pub weights: Option<Named<Weight>>,
        /// With `weighted`: one conversation keeps to one target.
        #[serde(default)]
        pub affinity: bool,
        /// Targets tried for one request. The default is all.
        pub max_targets: Option<Count>,
        /// For all queueing and attempts, up to the first output. Default 600s.
        pub deadline: Option<AnswerSpan>,
        /// Whether another target may finish a broken stream. Default true.
        pub resume: Option<bool>,
        /// Hold a stream's tool calls back until they are all whole, where another target could redo them. Default true.
        pub hold_tool_calls: Option<bool>,
        /// Offer a request that one target rejects as invalid to the next.
        #[serde(default)]
        pub retry_rejected: bool,
        /// When a request is translated for a target that speaks another API.
        #[serde(default)]
        pub translate: Translate,
        /// Wait this long for a slot at a full target before using a later one. Default 0s.
        pub spill_after: Option<ShortSpan>,
        /// Start the next target too if no output has come by then.
        pub hedge_after: Option<ShortSpan>,
        /// The largest share of requests that is hedged. Default 0.1.
        pub hedge_share: Option<Share>,
        /// The most that one request may cost. Dearer targets are skipped, and a request without an output limit gets one.
        pub max_cost_usd: Option<Usd>,
        #[serde(default)]
        pub queue: QueueSpec,
        /// When no target can answer, a 200 completion with this text.
        pub fallback_message: Option<String>,
    }

    /// Where requests wait when every healthy target is full.
    #[serde(rename = "Queue")]
    pub(crate) struct QueueSpec {
        /// Default 1000.
        pub size: Option<Count>,
        /// Default 10s.
        pub timeout: Option<Span>,
    }

    #[serde(rename = "Breaker")]
    pub(crate) struct BreakerSpec {
        /// Opens on this many failures in a row. Default 5.
        pub failure_threshold: Option<Count>,
        /// Opens on a failure share above this in the window. Default 0.45.
        pub error_rate_threshold: Option<Share>,
        /// Requests that the window needs before its share counts. Default 15.
        pub min_requests: Option<Count>,
        /// Default 10s.
        pub window: Option<Span>,
        /// Open this long, doubling after each failed probe. Default 12s.
        pub recovery_timeout: Option<Span>,
        /// Default 30s, or `recovery_timeout` if that is longer.
        pub max_recovery_timeout: Option<AnswerSpan>,
        /// Up to this much is added to each open period. Default 2s.
        pub jitter: Option<ShortSpan>,
        /// Probes in flight at once. Default 3.
        pub half_open_max_calls: Option<Count>,
        /// Good probes that close it. Default 2.
        pub success_threshold: Option<Count>,
        /// A caller who leaves after this long counts as a failure, if nobody got output meanwhile. Default 30s.
        pub stall_after: Option<Span>,
        /// A stream that stays below this for 5 seconds has broken. The default is no limit.
        pub min_tokens_per_second: Option<Weight>,
        /// Check a target that is silent for far longer than usual, and avoid it if the check hangs too. Default true.
        pub detect_hangs: Option<bool>,
        /// Count a failure that one request may have caused only once other requests confirm it. Default true.
        pub confirm_failures: Option<bool>,
    }

    #[serde(rename = "Timeouts")]
    pub(crate) struct TimeoutsSpec {
        /// Default 5s.
        pub connect: Option<ShortSpan>,
        /// A stream's first real output, while another target is left. By default that target joins in after 120s.
        pub first_token: Option<Span>,
        /// No bytes at all in a stream that has begun. By default another target joins in after 120s.
        pub idle: Option<Span>,
        /// A whole reply; also the last attempt's first output. Default 600s.
        pub response: Option<AnswerSpan>,
        /// A stream that has had nothing for this long gets its headers and a keep-alive. Default 45s; or "off".
        pub keep_alive: Option<SpanOrOff>,
        /// The longest that one target's stream may run. The default is no limit.
        pub stream: Option<AnswerSpan>,
        /// A request's body may make no progress for this long. Only at the top level. Default 60s.
        pub upload: Option<Span>,
    }

    #[serde(rename = "Tenant")]
    pub(crate) struct TenantSpec {
        /// The variable that holds the tenant's key.
        pub key_env: Option<String>,
        /// The key's SHA-256 in hex, as `fusebox key` prints it; or a list of them, while one key replaces another.
        pub key_sha256: Option<OneOrSeveral>,
        /// It must fit this team's limits as well as its own.
        pub team: Option<String>,
        /// From when it is refused: a date or a time, in UTC unless it has an offset.
        pub expires: Option<String>,
        /// The routes that it may use. The default is all.
        pub routes: Option<Vec<String>>,
        pub requests_per_minute: Option<Count>,
        pub tokens_per_minute: Option<Count>,
        pub budget: Option<BudgetSpec>,
    }

    #[serde(rename = "Team")]
    pub(crate) struct TeamSpec {
        /// The routes that its tenants may use. The default is all.
        pub routes: Option<Vec<String>>,
        pub requests_per_minute: Option<Count>,
        pub tokens_per_minute: Option<Count>,
        pub budget: Option<BudgetSpec>,
    }

    /// Spend per UTC day, week or month. A week begins on Monday.
    #[serde(rename = "Budget")]
    pub(crate) struct BudgetSpec {
        pub usd: Usd,
        pub per: Period,
    }

    /// An earlier filter names the tenant in place of a key.
    #[serde(rename = "TenantFrom")]
    pub(crate) struct TenantFromSpec {
        pub header: Option<String>,
        /// A dynamic metadata namespace, then the keys that lead to the name.
        pub metadata: Option<Vec<String>>,
    }

    /// Where the filter acts.
    #[serde(rename = "Mount")]
    pub(crate) struct MountSpec {
        /// Host names, which may start with `*.`. The default is all.
        #[serde(default)]
        pub hosts: Vec<String>,
        /// A path that comes before `/v1` and `/fusebox`.
        pub prefix: Option<String>,
    }

    #[serde(rename = "Cors")]
    pub(crate) struct CorsSpec {
        /// Origins whose pages may call the API, such as `https://app.example.com`, or `*`. Needs tenants.
        #[serde(default)]
        pub origins: Vec<String>,
    }

    #[serde(rename = "Alerts")]
    pub(crate) struct AlertsSpec {
        /// The variable that holds the webhook's URL. Without it alerts go to the log.
        pub webhook_url_env: Option<String>,
        #[serde(default)]
        pub format: AlertFormat,
        /// The variable that holds PagerDuty's routing key.
        pub routing_key_env: Option<String>,
        /// Alert when a target or a route has been in trouble for this long. Default 30s.
        pub open_for: Option<AnswerSpan>,
        pub spend: Option<SpendAlertSpec>,
    }

    /// Alert when one tenant uses more than either amount within the window.
    #[serde(rename = "SpendAlert")]
    pub(crate) struct SpendAlertSpec {
        pub usd: Option<Usd>,
        pub tokens: Option<Count>,
        /// Default 15m.
        pub window: Option<LongSpan>,
    }

    /// Shares breakers, limits and spend between instances, through Redis or Valkey.
    #[serde(rename = "Fleet")]
    pub(crate) struct FleetSpec {
        /// The variable that holds the URL: `redis://` or `rediss://`, then `[[USER]:PASSWORD@]HOST[:PORT][/DB]`.
        pub redis_url_env: String,
        /// From 50ms to 10s. Default 250ms.
        pub sync_interval: Option<Span>,
        /// Starts every key. Instances with the same prefix are one fleet. Default `fusebox`.
        pub prefix: Option<String>,
        /// For `rediss://`: a CA bundle other than the system's.
        pub ca_file: Option<String>,
    }

    #[serde(rename = "Conversations")]
    pub(crate) struct ConversationsSpec {
        /// For all tenants together. The oldest turns make way. Default 128 MiB.
        pub max_bytes: Option<Count>,
        /// How long a turn that is not in use is kept. Default 24h.
        pub keep: Option<LongSpan>,
        /// Shares the copy, and so the prompts, through the fleet's Redis.
        #[serde(default)]
        pub in_fleet: bool,
    }

    #[serde(rename = "Limits")]
    pub(crate) struct LimitsSpec {
        /// One request's body. Default 32 MiB.
        pub max_request_bytes: Option<Count>,
        /// One whole reply. Default 128 MiB.
        pub max_reply_bytes: Option<Count>,
        /// All that one worker holds at once. Default 256 MiB.
        pub max_buffered_bytes: Option<Count>,
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "write a text, or a list of texts")]
pub(crate) enum OneOrSeveral {
    One(String),
    Several(Vec<String>),
}

impl OneOrSeveral {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

/// Keeps a `null` apart from a key that is left out.
fn null_or_absent<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(input).map(Some)
}
