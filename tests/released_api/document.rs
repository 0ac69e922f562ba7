//! What the release has in `fusebox::config::document`.

use std::fmt::Debug;

use fusebox::config::Share;
use fusebox::config::document::{
    AlertFormat, Alerts, Api, Breaker, Budget, Document, FailureRule, Fault, Fleet, Kind, Limits, Mount, Params,
    Period, Placement, Price, Provider, Queue, Rendered, Resume, Route, SpendAlert, Strategy, Target, Tenant,
    TenantFrom, Timeouts,
};
use serde::de::DeserializeOwned;

fn document() {
    aliases! {
        Kind = fusebox::config::Kind, Api = fusebox::config::Api, Fault = fusebox::config::Fault,
        Resume = fusebox::config::Resume, Strategy = fusebox::config::Strategy, Period = fusebox::config::Period,
        AlertFormat = fusebox::config::AlertFormat, Placement = fusebox::config::Placement,
        Params = fusebox::config::Params, Rendered = fusebox::config::Rendered,
    }

    fields! { Document:
        schema: Option<String>, providers: _, targets: _, routes: _, default_price: Option<Price>,
        baseline_price: Option<Price>, breaker: Breaker, timeouts: Timeouts, tenants: _,
        tenant_from: Option<TenantFrom>, forward_headers: Vec<String>, mount: Mount, admin_key_env: Option<String>,
        alerts: Alerts, fleet: Option<Fleet>, limits: Limits, rendered: Option<fusebox::config::Rendered>,
    }
    traits! { Document: Clone, Debug, Default, DeserializeOwned }

    fields! { Provider:
        base_url: String, api_key_env: Option<String>, kind: fusebox::config::Kind, api_version: Option<String>,
        apis: Option<Vec<fusebox::config::Api>>, cluster: Option<String>, headers: _, ca_file: Option<String>,
        failures: Vec<FailureRule>,
    }
    traits! { Provider: Clone, Debug, Default, DeserializeOwned }

    fields! { FailureRule: status: Option<_>, contains: Option<String>, means: fusebox::config::Fault }
    traits! { FailureRule: Clone, Debug, Default, DeserializeOwned }

    fields! { Target:
        provider: String, model: Option<String>, price: Option<Price>, baseline_price: Option<Price>,
        max_output_tokens: Option<_>, embedding_space: Option<String>, max_concurrency: Option<_>, retries: Option<_>,
        resume: fusebox::config::Resume, params: fusebox::config::Params, breaker: Breaker, timeouts: Timeouts,
    }
    traits! { Target: Clone, Debug, Default, DeserializeOwned }

    fields! { Price: input: Option<_>, output: Option<_>, cached_input: Option<_>, cache_write: Option<_> }
    traits! { Price: Clone, Debug, Default, DeserializeOwned }

    fields! { Route:
        targets: Vec<String>, strategy: fusebox::config::Strategy, weights: Option<_>, affinity: bool,
        max_targets: Option<_>, deadline: Option<_>, resume: Option<bool>, spill_after: Option<_>,
        hedge_after: Option<_>, hedge_share: Option<Share>, max_cost_usd: Option<_>, queue: Queue,
        fallback_message: Option<String>,
    }
    traits! { Route: Clone, Debug, Default, DeserializeOwned }

    fields! { Queue: size: Option<_>, timeout: Option<_> }
    traits! { Queue: Clone, Debug, Default, DeserializeOwned }

    fields! { Breaker:
        failure_threshold: Option<_>, error_rate_threshold: Option<Share>, min_requests: Option<_>, window: Option<_>,
        recovery_timeout: Option<_>, max_recovery_timeout: Option<_>, jitter: Option<_>, half_open_max_calls: Option<_>,
        success_threshold: Option<_>, stall_after: Option<_>,
    }
    traits! { Breaker: Clone, Debug, Default, DeserializeOwned }

    fields! { Timeouts: connect: Option<_>, first_token: Option<_>, idle: Option<_>, response: Option<_> }
    traits! { Timeouts: Clone, Debug, Default, DeserializeOwned }

    fields! { Tenant:
        key_env: Option<String>, key_sha256: Option<String>, routes: Option<Vec<String>>,
        requests_per_minute: Option<_>, tokens_per_minute: Option<_>, budget: Option<Budget>,
    }
    traits! { Tenant: Clone, Debug, Default, DeserializeOwned }

    fields! { Budget: usd: _, per: fusebox::config::Period }
    traits! { Budget: Clone, Debug, Default, DeserializeOwned }

    fields! { TenantFrom: header: Option<String>, metadata: Option<Vec<String>> }
    traits! { TenantFrom: Clone, Debug, Default, DeserializeOwned }

    fields! { Mount: hosts: Vec<String>, prefix: Option<String> }
    traits! { Mount: Clone, Debug, Default, DeserializeOwned }

    fields! { Alerts:
        webhook_url_env: Option<String>, format: fusebox::config::AlertFormat, routing_key_env: Option<String>,
        open_for: Option<_>, spend: Option<SpendAlert>,
    }
    traits! { Alerts: Clone, Debug, Default, DeserializeOwned }

    fields! { SpendAlert: usd: Option<_>, tokens: Option<_>, window: Option<_> }
    traits! { SpendAlert: Clone, Debug, Default, DeserializeOwned }

    fields! { Fleet: redis_url_env: String, sync_interval: Option<_>, prefix: Option<String>, ca_file: Option<String> }
    traits! { Fleet: Clone, Debug, Default, DeserializeOwned }

    fields! { Limits: max_request_bytes: Option<_>, max_buffered_bytes: Option<_> }
    traits! { Limits: Clone, Debug, Default, DeserializeOwned }
}

/// These types have no public path, but their values can be reached.
fn unnamed_types(document: &Document) {
    let route: &Route = &document.routes.0["name"];
    let _: [Option<u64>; 3] = [
        route.deadline.map(|span| span.0),
        route.max_targets.map(|count| count.0),
        route.max_cost_usd.map(|usd| usd.0),
    ];
    let _: Option<f64> = route.weights.as_ref().map(|weights| weights.0["name"].0);
}
