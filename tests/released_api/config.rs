//! What the release has in `fusebox::config`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::sync::Arc;

use fusebox::config::{
    AlertFormat, Alerts, Api, BreakerSettings, Budget, Config, ConfigError, Endpoint, FailureRule, Fault, Fleet, Kind,
    Limits, Millis, Mount, Nanos, Params, Period, Placement, Price, Provider, RedisUrl, Rendered, Resume, Route,
    Secrets, Share, SpendAlert, Stop, Strategy, Target, Tenant, TenantFrom, Timeouts, WILDCARD, key_hash, usd_text,
    usd_to_nanos,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn config() {
    aliases! { Millis = u64, Nanos = u64 }
    constants! { WILDCARD: &str }
    functions! {
        key_hash(&[u8]) -> [u8; 32];
        usd_text(Nanos) -> String;
        usd_to_nanos(f64) -> Option<Nanos>;
    }

    fields! { Alerts:
        webhook_url_env: Option<String>, format: AlertFormat, routing_key_env: Option<String>, open_for: Millis,
        spend: Option<SpendAlert>,
    }
    traits! { Alerts: Debug }

    fields! { Budget: limit: Nanos, per: Period }
    traits! { Budget: Copy, Debug }

    fields! { Limits: max_request_bytes: usize, max_buffered_bytes: usize }
    traits! { Limits: Copy, Debug }
    constants! { Limits::MAX_REPLY_BYTES: usize }
    functions! { Limits::envoy_buffer_bytes(&Limits) -> usize; }

    fields! { Mount: hosts: Vec<String>, prefix: String }
    traits! { Mount: Debug }

    fields! { SpendAlert: cost: Option<Nanos>, tokens: Option<u64>, window: Millis }
    traits! { SpendAlert: Copy, Debug }

    fields! { Tenant:
        name: String, key_env: Option<String>, key_sha256: Option<[u8; 32]>, routes: Option<Vec<String>>,
        requests_per_minute: Option<u64>, tokens_per_minute: Option<u64>, budget: Option<Budget>,
    }
    traits! { Tenant: Debug }
    functions! { Tenant::may_use(&Tenant, &str) -> bool; }

    variants! { TenantFrom: Header(String), Metadata(Vec<String>) }
    traits! { TenantFrom: Debug }

    variants! { AlertFormat: Json, Slack, Pagerduty }
    traits! { AlertFormat: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    variants! { Api: Chat, Completions, Embeddings, Responses, Messages }
    traits! { Api: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    variants! { Fault:
        ProviderError, RateLimit, OverRateLimit, Quota, Auth, UnknownModel, ContextWindow, UnservedApi, ContentFilter,
        CallerError,
    }
    traits! { Fault: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    variants! { Kind:
        Compatible, Openai, Azure, Anthropic, Gemini, Deepseek, Openrouter, Groq, Mistral, Vllm, Ollama, Llamacpp,
    }
    traits! { Kind: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Params: set: BTreeMap<String, serde_json::Value>, drop: Vec<String>, rename: BTreeMap<String, String> }
    traits! { Params: Clone, Debug, Default, DeserializeOwned }

    variants! { Period: Day, Month }
    traits! { Period: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    variants! { Placement: DropIn, Full }
    traits! { Placement: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Rendered:
        placement: Placement, settings: BTreeMap<String, String>, buffer_bytes: Option<u64>,
        idle_timeout_ms: Option<u64>, access_log: Option<bool>, clusters: BTreeMap<String, String>,
    }
    traits! { Rendered: Clone, Debug, Default, Serialize, DeserializeOwned }

    variants! { Resume: Instruct, Prefill, Off }
    traits! { Resume: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    variants! { Strategy: Ordered, Cheapest, Weighted, LeastBusy }
    traits! { Strategy: Copy, Debug, Default, Eq, Serialize, DeserializeOwned }

    fields! { Endpoint: tls: bool, host: String, port: u16, authority: String, path: String, query: Option<String> }
    traits! { Endpoint: Clone, Debug, Eq }
    functions! {
        Endpoint::parse(&str) -> Result<Endpoint, &str>;
        Endpoint::scheme(&Endpoint) -> &str;
        Endpoint::origin(&Endpoint) -> String;
        Endpoint::path_and_query(&Endpoint) -> String;
    }

    fields! { ConfigError: field: String, problem: String }
    traits! { ConfigError: Clone, Debug, Eq, Display, Error }
    functions! { ConfigError::new(String, String) -> ConfigError; }

    fields! { Fleet: redis_url_env: Option<String>, sync_interval: Millis, prefix: String, ca_file: Option<String> }
    traits! { Fleet: Debug }
    constants! { Fleet::TIMEOUT: Millis, Fleet::RENDERED_SERVER: &str }
    functions! { Fleet::patience(&Fleet) -> Millis; }

    fields! { RedisUrl: endpoint: Endpoint, credentials: Vec<Vec<u8>>, database: u32 }
    functions! {
        RedisUrl::parse(&str) -> Result<RedisUrl, &str>;
        RedisUrl::server(&RedisUrl) -> String;
        RedisUrl::for_config(&str, &Config) -> Result<RedisUrl, ConfigError>;
    }

    fields! { BreakerSettings:
        failure_threshold: u64, error_rate_threshold: Share, min_requests: u64, window: Millis,
        recovery_timeout: Millis, max_recovery_timeout: Millis, jitter: Millis, half_open_max_calls: u64,
        success_threshold: u64, stall_after: Millis,
    }
    traits! { BreakerSettings: Copy, Debug, Default }

    fields! { FailureRule: status: Option<u16>, contains: Option<String>, means: Fault }
    traits! { FailureRule: Debug }

    fields! { Price: input: Nanos, cached_input: Nanos, cache_write: Nanos, output: Nanos }
    traits! { Price: Copy, Debug, Eq }

    fields! { Provider:
        name: String, endpoint: Endpoint, api_key_env: Option<String>, kind: Kind, api_version: Option<String>,
        apis: Vec<Api>, apis_are_guessed: bool, cluster: String, headers: Vec<(String, String)>,
        ca_file: Option<String>, failures: Vec<FailureRule>, connect_timeout: Millis,
    }
    traits! { Provider: Debug }

    fields! { Route:
        name: String, stops: Vec<Stop>, strategy: Strategy, affinity: bool, max_targets: usize, deadline: Millis,
        resume: bool, spill_after: Millis, hedge_after: Option<Millis>, hedge_share: Share, max_cost: Option<Nanos>,
        queue_size: usize, queue_timeout: Millis, fallback_message: Option<String>,
    }
    traits! { Route: Debug }

    fields! { Stop: target: Arc<Target>, weight: f64, retries: u64 }
    traits! { Stop: Clone, Debug }

    fields! { Target:
        name: String, provider: Arc<Provider>, model: String, price: Option<Price>, baseline_price: Option<Price>,
        max_output_tokens: u64, embedding_space: String, max_concurrency: Option<u64>, retries: Option<u64>,
        resume: Resume, params: Params, breaker: BreakerSettings, timeouts: Timeouts,
    }
    traits! { Target: Debug }

    fields! { Timeouts: first_token: Millis, idle: Millis, response: Millis }
    traits! { Timeouts: Copy, Debug, Default }

    fields! { Secrets: webhook: Option<Endpoint>, redis: Option<RedisUrl> }
    functions! {
        Secrets::read(&Config, fn(&str) -> Option<String>) -> Result<Secrets, ConfigError>;
        Secrets::value(&Secrets, &Option<String>) -> Option<&str>;
        Secrets::provider_key(&Secrets, &Provider) -> Option<&str>;
        Secrets::tenant_with_key(&Secrets, &[u8]) -> Option<&Arc<Tenant>>;
        Secrets::is_admin_key(&Secrets, &[u8]) -> bool;
    }

    fields! { Share: 0: u64 }
    traits! { Share: Copy, Debug, Eq, DeserializeOwned }
    constants! { Share::WHOLE: u64 }
    functions! { Share::is_exceeded_by(Share, u64, u64) -> bool; }

    fields! { Config:
        providers: BTreeMap<String, Arc<Provider>>, targets: BTreeMap<String, Arc<Target>>,
        routes: BTreeMap<String, Arc<Route>>, tenants: BTreeMap<String, Arc<Tenant>>, tenant_from: Option<TenantFrom>,
        forward_headers: Vec<String>, mount: Mount, admin_key_env: Option<String>, alerts: Alerts, fleet: Option<Fleet>,
        limits: Limits, rendered: Option<Rendered>,
    }
    traits! { Config: Debug }
    constants! { Config::RENDERED_PREFIX: &str }
    functions! {
        Config::envoy_settings(&Config) -> BTreeMap<String, String>;
        Config::longest_silence(&Config) -> (String, Millis);
        Config::check_fit(&Config, u64, Millis, &str) -> Result<(), ConfigError>;
        Config::variables(&Config) -> Vec<(String, &str)>;
        Config::from_envoy(&[u8]) -> Result<Config, ConfigError>;
        Config::parse(&[u8]) -> Result<Config, ConfigError>;
        Config::placement(&Config) -> Placement;
        Config::route_for(&Config, Option<&str>) -> Option<&Arc<Route>>;
        Config::has_tenants(&Config) -> bool;
    }
}
