//! Providers, targets and routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::access::Tenant;
use super::auth::{self, Auth};
use super::checks::{self, count, positive, positive_span};
use super::clouds;
use super::document::{self, Api, Document, Fault, Kind, Params, Resume, Strategy, Translate};
use super::endpoint::Endpoint;
use super::error::{ConfigError, require};
use super::keys::{self, SecretField};
use super::prices::{self, ModelPrices, Price, PriceList};
use super::proxy::Proxy;
use super::target_limits;
use super::units::{Millis, NanoUsd, Share, SpanOrOff};

/// The route for models that name no other, and the tenant for names that are not listed.
pub const WILDCARD: &str = "*";

pub const USUAL_CONNECT_TIMEOUT: Millis = 5_000;

const MOST_TARGETS_IN_A_ROUTE: usize = 64;
const MOST_RETRIES: u64 = 10;
const LONGEST_QUEUE: u64 = 10_000;
const RETRIES_OF_AN_ONLY_TARGET: u64 = 2;

type ByName<T> = BTreeMap<String, Arc<T>>;

#[derive(Debug)]
pub struct Provider {
    pub name: String,
    /// Its path has no trailing slash, and it has no query.
    pub endpoint: Endpoint,
    pub api_key_env: Option<String>,
    /// From `api_key_file` or `api_keys`.
    pub(crate) keys: Vec<SecretField>,
    pub(super) auth: Option<Auth>,
    pub kind: Kind,
    pub api_version: Option<String>,
    pub apis: Vec<Api>,
    /// Nobody said which it serves, and that depends on the server and its version.
    pub apis_are_guessed: bool,
    pub cluster: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub ca_file: Option<String>,
    pub proxy: Option<Proxy>,
    pub failures: Vec<FailureRule>,
    /// A cluster has one, so all of a provider's targets agree on it.
    pub connect_timeout: Millis,
}

#[derive(Debug)]
pub struct FailureRule {
    pub status: Option<u16>,
    /// In lower case.
    pub contains: Option<String>,
    pub means: Fault,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub provider: Arc<Provider>,
    pub model: String,
    /// Its `model` is written as `*`. Each request gets a copy of it that names the model.
    pub passes_model: bool,
    /// `None` means that its cost is unknown, not that it is free.
    pub price: Option<Price>,
    pub baseline_price: Option<Price>,
    /// The same two, in full.
    pub(crate) prices: Option<PriceList>,
    pub(crate) baseline_prices: Option<PriceList>,
    /// Where it passes the model through, and those prices are `"list"`.
    pub(super) price_list: Option<Arc<ModelPrices>>,
    pub(super) baseline_list: Option<Arc<ModelPrices>>,
    /// For the other models that a caller can get the provider to use.
    pub(crate) model_prices: Arc<ModelPrices>,
    pub max_output_tokens: u64,
    pub output_limit: Option<u64>,
    pub embedding_space: String,
    pub max_concurrency: Option<u64>,
    /// Its own rates and budget, under the name of the account that counts them.
    pub(crate) limits: Option<Arc<Tenant>>,
    pub retries: Option<u64>,
    pub check_every: Option<Millis>,
    pub resume: Resume,
    pub params: Params,
    pub breaker: BreakerSettings,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug)]
pub struct BreakerSettings {
    pub failure_threshold: u64,
    pub error_rate_threshold: Share,
    pub min_requests: u64,
    pub window: Millis,
    pub recovery_timeout: Millis,
    pub max_recovery_timeout: Millis,
    pub jitter: Millis,
    pub half_open_max_calls: u64,
    pub success_threshold: u64,
    pub stall_after: Millis,
    pub min_tokens_per_second: Option<f64>,
    pub(crate) detects_hangs: bool,
    pub(crate) confirms_failures: bool,
    /// `max_recovery_timeout` was written, so the open period doubles after a quick failure too.
    pub(crate) always_backs_off: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub first_token: Millis,
    pub idle: Millis,
    pub response: Millis,
    /// `None` is off.
    pub keep_alive: Option<Millis>,
    pub stream: Option<Millis>,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub name: String,
    pub targets: Vec<RouteTarget>,
    pub strategy: Strategy,
    pub affinity: bool,
    pub max_targets: usize,
    pub deadline: Millis,
    pub resume: bool,
    pub hold_tool_calls: bool,
    pub retry_rejected: bool,
    pub translate: Translate,
    pub spill_after: Millis,
    pub hedge_after: Option<Millis>,
    pub hedge_share: Share,
    pub max_cost: Option<NanoUsd>,
    pub queue_size: usize,
    pub queue_timeout: Millis,
    pub fallback_message: Option<String>,
}

/// A target's place in one route.
#[derive(Clone, Debug)]
pub struct RouteTarget {
    pub target: Arc<Target>,
    /// 0 for a target that comes after all the weighted ones.
    pub weight: f64,
    pub retries: u64,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self {
            failure_threshold: 5,
            error_rate_threshold: Share(450_000),
            min_requests: 15,
            window: 10_000,
            recovery_timeout: 12_000,
            max_recovery_timeout: 30_000,
            jitter: 2_000,
            half_open_max_calls: 3,
            success_threshold: 2,
            stall_after: 30_000,
            min_tokens_per_second: None,
            detects_hangs: true,
            confirms_failures: true,
            always_backs_off: false,
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { first_token: 120_000, idle: 120_000, response: 300_000, keep_alive: Some(45_000), stream: None }
    }
}

fn each<W, T>(
    section: &str,
    written: &BTreeMap<String, W>,
    resolve: impl Fn(&str, &str, &W) -> Result<T, ConfigError>,
) -> Result<ByName<T>, ConfigError> {
    require(!written.is_empty(), section, "needs at least one entry")?;
    let entry = |(name, written): (&String, &W)| {
        let at = format!("{section}.{name}");
        checks::name(&at, name)?;
        Ok((name.clone(), Arc::new(resolve(&at, name, written)?)))
    };
    written.iter().map(entry).collect()
}

pub(super) fn providers(document: &Document) -> Result<ByName<Provider>, ConfigError> {
    each("providers", &document.providers.0, |at, name, written| {
        let endpoint = base_url(&format!("{at}.base_url"), &clouds::base_url(at, written)?)?;
        let azure = written.kind == Kind::Azure;
        require(azure || written.api_version.is_none(), &format!("{at}.api_version"), "applies only to kind azure")?;
        require(endpoint.tls || written.ca_file.is_none(), &format!("{at}.ca_file"), "needs an https base_url")?;
        let apis = written.apis.clone().unwrap_or_else(|| default_apis(written.kind));
        require(!apis.is_empty(), &format!("{at}.apis"), "needs at least one API")?;
        let rendered = document.rendered.as_ref().and_then(|rendered| rendered.providers.get(name));
        let live_cluster = rendered.and_then(|rendered| rendered.live_cluster.as_ref());
        let cluster = live_cluster.or(written.cluster.as_ref()).map_or(name, String::as_str);
        checks::name(&format!("{at}.cluster"), cluster)?;
        Ok(Provider {
            name: name.to_owned(),
            endpoint,
            api_key_env: checks::variable(&format!("{at}.api_key_env"), &written.api_key_env)?,
            keys: keys::resolve(at, written)?,
            auth: auth::resolve(at, written, rendered.and_then(|rendered| rendered.token_service.as_ref()))?,
            kind: written.kind,
            api_version: written.api_version.clone(),
            apis,
            apis_are_guessed: written.apis.is_none()
                && matches!(written.kind, Kind::Compatible | Kind::Vllm | Kind::Ollama | Kind::Llamacpp),
            cluster: cluster.to_owned(),
            headers: headers(at, &written.headers.0)?,
            ca_file: written.ca_file.clone(),
            proxy: Proxy::of_provider(at, written, document)?,
            failures: failure_rules(at, &written.failures)?,
            connect_timeout: connect_timeout(document, name)?,
        })
    })
}

fn base_url(field: &str, url: &str) -> Result<Endpoint, ConfigError> {
    let mut endpoint = Endpoint::parse(url).map_err(|problem| ConfigError::new(field, problem))?;
    require(endpoint.query.is_none(), field, "cannot have a query; Azure's version goes in api_version")?;
    endpoint.path.truncate(endpoint.path.trim_end_matches('/').len());
    let whole_call = ["/completions", "/embeddings", "/responses", "/messages"].map(|end| endpoint.path.ends_with(end));
    require(
        !whole_call.contains(&true),
        field,
        "must stop before the API's own path, as https://api.openai.com/v1 does",
    )?;
    Ok(endpoint)
}

fn default_apis(kind: Kind) -> Vec<Api> {
    use Api::{Chat, Completions, Embeddings, Messages, Responses};
    match kind {
        Kind::Anthropic | Kind::Vertex => vec![Chat, Messages],
        Kind::Bedrock => vec![Chat, Responses, Messages],
        Kind::Deepseek => vec![Chat],
        Kind::Gemini | Kind::Mistral => vec![Chat, Embeddings],
        Kind::Groq => vec![Chat, Responses],
        Kind::Ollama => vec![Chat, Completions, Embeddings, Responses, Messages],
        _ => vec![Chat, Completions, Embeddings, Responses],
    }
}

fn headers(at: &str, written: &BTreeMap<String, String>) -> Result<Vec<(String, String)>, ConfigError> {
    let header = |(name, value): (&String, &String)| {
        let field = format!("{at}.headers.{name}");
        require(!value.trim().contains(char::is_control), &field, "a header's value cannot hold control characters")?;
        Ok((checks::upstream_header_name(&field, name)?, value.trim().to_owned()))
    };
    written.iter().map(header).collect()
}

fn failure_rules(at: &str, written: &[document::FailureRuleSpec]) -> Result<Vec<FailureRule>, ConfigError> {
    let rule = |(position, rule): (usize, &document::FailureRuleSpec)| {
        let at = format!("{at}.failures[{position}]");
        let contains = rule.contains.as_ref().filter(|text| !text.is_empty()).map(|text| text.to_ascii_lowercase());
        require(rule.status.is_some() || contains.is_some(), &at, "needs status, contains or both")?;
        let status = count(&format!("{at}.status"), rule.status, 200..=599)?.map(|status| status as u16);
        Ok(FailureRule { status, contains, means: rule.means })
    };
    written.iter().enumerate().map(rule).collect()
}

fn connect_timeout(document: &Document, provider: &str) -> Result<Millis, ConfigError> {
    let shared = positive_span("timeouts.connect", document.timeouts.connect)?.unwrap_or(USUAL_CONNECT_TIMEOUT);
    let mut agreed = None;
    for (name, target) in document.targets.0.iter().filter(|(_, target)| target.provider == provider) {
        let field = format!("targets.{name}.timeouts.connect");
        let own = positive_span(&field, target.timeouts.connect)?.unwrap_or(shared);
        let problem =
            format!("the targets of provider {provider:?} share connections, so give them all the same value");
        require(*agreed.get_or_insert(own) == own, &field, &problem)?;
    }
    Ok(agreed.unwrap_or(shared))
}

pub(super) fn targets(document: &Document, providers: &ByName<Provider>) -> Result<ByName<Target>, ConfigError> {
    let shared_breaker = breaker("breaker", &document.breaker, BreakerSettings::default())?;
    let shared_timeouts = timeouts("timeouts", &document.timeouts, Timeouts::default())?;
    prices::check_shared(document)?;
    let lists = prices::Lists::of(document)?;
    let model_prices = lists.with_targets(document)?;
    each("targets", &document.targets.0, |at, name, written| {
        let provider = providers.get(&written.provider).ok_or_else(|| {
            ConfigError::unknown(format!("{at}.provider"), "provider", &written.provider, providers.keys())
        })?;
        let written_model = written.model.as_deref().unwrap_or(name).trim();
        let (model, passes_model) = (clouds::model_name(provider.kind, written_model), written_model == WILDCARD);
        let check_every = written.check_every.and_then(|every| every.0);
        let problem = "a check needs a model to ask for, and this target has none of its own; name one in `model`";
        require(!passes_model || check_every.is_none(), &format!("{at}.check_every"), problem)?;
        let problem = "a body is read before its target is known, so set it in the top-level timeouts";
        require(written.timeouts.upload.is_none(), &format!("{at}.timeouts.upload"), problem)?;
        require(!model.is_empty(), &format!("{at}.model"), "cannot be empty")?;
        check_params(at, &written.params)?;
        let price = |key, own: &Option<_>, shared: &Option<_>| {
            lists.for_target(&format!("{at}.{key}"), own.as_ref().or(shared.as_ref()), (&provider.name, written_model))
        };
        let (prices, price_list) = price("price", &written.price, &document.default_price)?;
        let (baseline_prices, baseline_list) =
            price("baseline_price", &written.baseline_price, &document.baseline_price)?;
        Ok(Target {
            name: name.to_owned(),
            provider: Arc::clone(provider),
            price: prices.map(|prices| prices.tokens.usual),
            baseline_price: baseline_prices.map(|prices| prices.tokens.usual),
            prices,
            baseline_prices,
            model_prices: model_prices.get(written.provider.as_str()).cloned().unwrap_or_default(),
            max_output_tokens: positive(&format!("{at}.max_output_tokens"), written.max_output_tokens)?.unwrap_or(4096),
            output_limit: positive(&format!("{at}.output_limit"), written.output_limit)?,
            embedding_space: written.embedding_space.clone().unwrap_or_else(|| model.clone()),
            max_concurrency: positive(&format!("{at}.max_concurrency"), written.max_concurrency)?,
            limits: target_limits::resolve(at, name, written, prices.is_some() || price_list.is_some())?,
            retries: count(&format!("{at}.retries"), written.retries, 0..=MOST_RETRIES)?,
            check_every: positive_span(&format!("{at}.check_every"), check_every)?,
            resume: written.resume,
            params: written.params.clone(),
            breaker: breaker(&format!("{at}.breaker"), &written.breaker, shared_breaker)?,
            timeouts: timeouts(&format!("{at}.timeouts"), &written.timeouts, shared_timeouts)?,
            model,
            passes_model,
            price_list,
            baseline_list,
        })
    })
}

fn check_params(at: &str, params: &Params) -> Result<(), ConfigError> {
    let mut touched = params.set.keys().chain(&params.drop).chain(params.rename.keys()).chain(params.rename.values());
    let reserved = touched.any(|field| field == "model" || field == "stream");
    require(!reserved, &format!("{at}.params"), "cannot change \"model\" or \"stream\"")
}

fn breaker(at: &str, written: &document::BreakerSpec, base: BreakerSettings) -> Result<BreakerSettings, ConfigError> {
    let number = |key, value, base| Ok(positive(&format!("{at}.{key}"), value)?.unwrap_or(base));
    let span = |key, value, base| Ok(positive_span(&format!("{at}.{key}"), value)?.unwrap_or(base));
    let recovery_timeout = span("recovery_timeout", written.recovery_timeout, base.recovery_timeout)?;
    let longest = base.max_recovery_timeout.max(recovery_timeout);
    let max_recovery_timeout = span("max_recovery_timeout", written.max_recovery_timeout, longest)?;
    // An inherited recovery_timeout yields to a shorter maximum; one written beside it is a contradiction.
    let consistent = written.recovery_timeout.is_none() || recovery_timeout <= max_recovery_timeout;
    require(consistent, &format!("{at}.max_recovery_timeout"), "cannot be shorter than recovery_timeout")?;
    let least_rate = written.min_tokens_per_second.map(|rate| rate.0);
    require(least_rate != Some(0.0), &format!("{at}.min_tokens_per_second"), "must be above 0")?;
    Ok(BreakerSettings {
        failure_threshold: number("failure_threshold", written.failure_threshold, base.failure_threshold)?,
        error_rate_threshold: written.error_rate_threshold.unwrap_or(base.error_rate_threshold),
        min_requests: number("min_requests", written.min_requests, base.min_requests)?,
        window: span("window", written.window, base.window)?,
        recovery_timeout: recovery_timeout.min(max_recovery_timeout),
        max_recovery_timeout,
        jitter: written.jitter.map_or(base.jitter, |jitter| jitter.0),
        half_open_max_calls: number("half_open_max_calls", written.half_open_max_calls, base.half_open_max_calls)?,
        success_threshold: number("success_threshold", written.success_threshold, base.success_threshold)?,
        stall_after: span("stall_after", written.stall_after, base.stall_after)?,
        min_tokens_per_second: least_rate.or(base.min_tokens_per_second),
        detects_hangs: written.detect_hangs.unwrap_or(base.detects_hangs),
        confirms_failures: written.confirm_failures.unwrap_or(base.confirms_failures),
        always_backs_off: base.always_backs_off || written.max_recovery_timeout.is_some(),
    })
}

fn timeouts(at: &str, written: &document::TimeoutsSpec, base: Timeouts) -> Result<Timeouts, ConfigError> {
    let span = |key, value, base| Ok(positive_span(&format!("{at}.{key}"), value)?.unwrap_or(base));
    Ok(Timeouts {
        first_token: span("first_token", written.first_token, base.first_token)?,
        idle: span("idle", written.idle, base.idle)?,
        response: span("response", written.response, base.response)?,
        keep_alive: match written.keep_alive {
            Some(SpanOrOff(span)) => positive_span(&format!("{at}.keep_alive"), span)?,
            None => base.keep_alive,
        },
        stream: positive_span(&format!("{at}.stream"), written.stream)?.or(base.stream),
    })
}

pub(super) fn routes(document: &Document, targets: &ByName<Target>) -> Result<ByName<Route>, ConfigError> {
    each("routes", &document.routes.0, |at, name, written| {
        let listed = route_targets(at, written, targets)?;
        let weighted = written.strategy == Strategy::Weighted;
        require(weighted || !written.affinity, &format!("{at}.affinity"), "needs the strategy weighted")?;
        let hedged = written.hedge_after.is_some();
        require(hedged || written.hedge_share.is_none(), &format!("{at}.hedge_share"), "needs hedge_after")?;
        if written.max_cost_usd.is_some() {
            require_prices(&format!("{at}.max_cost_usd"), name, &listed)?;
        }
        let most = positive(&format!("{at}.max_targets"), written.max_targets)?.unwrap_or(u64::MAX);
        let queue_size = count(&format!("{at}.queue.size"), written.queue.size, 0..=LONGEST_QUEUE)?;
        Ok(Route {
            name: name.to_owned(),
            strategy: written.strategy,
            affinity: written.affinity,
            max_targets: most.min(listed.len() as u64) as usize,
            deadline: positive_span(&format!("{at}.deadline"), written.deadline)?.unwrap_or(540_000),
            resume: written.resume.unwrap_or(true),
            hold_tool_calls: written.hold_tool_calls,
            retry_rejected: written.retry_rejected,
            translate: written.translate,
            spill_after: written.spill_after.map_or(0, |span| span.0),
            hedge_after: positive_span(&format!("{at}.hedge_after"), written.hedge_after)?,
            hedge_share: written.hedge_share.unwrap_or(Share(100_000)),
            max_cost: written.max_cost_usd.map(|usd| usd.0),
            queue_size: queue_size.unwrap_or(1000) as usize,
            queue_timeout: written.queue.timeout.map_or(10_000, |span| span.0),
            fallback_message: written.fallback_message.clone(),
            targets: listed,
        })
    })
}

pub(super) fn require_prices(field: &str, route: &str, listed: &[RouteTarget]) -> Result<(), ConfigError> {
    match listed.iter().find(|entry| !entry.target.has_prices()) {
        None => Ok(()),
        Some(RouteTarget { target, .. }) => Err(ConfigError::new(
            field,
            format!("target {:?} of route {route:?} has no price; give it one, or set default_price", target.name),
        )),
    }
}

fn route_targets(
    at: &str,
    route: &document::RouteSpec,
    targets: &ByName<Target>,
) -> Result<Vec<RouteTarget>, ConfigError> {
    let listed = &route.targets;
    require((1..=MOST_TARGETS_IN_A_ROUTE).contains(&listed.len()), &format!("{at}.targets"), "needs 1 to 64 targets")?;
    if let Some(weights) = &route.weights {
        let field = format!("{at}.weights");
        let uses_weights = matches!(route.strategy, Strategy::Weighted | Strategy::LeastBusy);
        require(uses_weights, &field, "needs the strategy weighted or least_busy")?;
        if let Some(name) = weights.0.keys().find(|name| !listed.contains(name)) {
            return Err(ConfigError::unknown(format!("{field}.{name}"), "target in this route", name, listed.iter()));
        }
        require(weights.0.values().any(|weight| weight.0 > 0.0), &field, "needs a weight above 0")?;
    }
    let entry = |(position, name): (usize, &String)| {
        let field = format!("{at}.targets[{position}]");
        let repeated = listed.iter().take(position).any(|earlier| earlier == name);
        require(!repeated, &field, &format!("{name:?} is listed twice; to try it again, set its retries"))?;
        let target = targets.get(name).ok_or_else(|| ConfigError::unknown(field, "target", name, targets.keys()))?;
        Ok(RouteTarget {
            target: Arc::clone(target),
            weight: route.weights.as_ref().map_or(1.0, |weights| weights.0.get(name).map_or(0.0, |weight| weight.0)),
            retries: target.retries.unwrap_or(if listed.len() == 1 { RETRIES_OF_AN_ONLY_TARGET } else { 0 }),
        })
    };
    listed.iter().enumerate().map(entry).collect()
}
