//! What a probe asks of which target, and the configuration in which each target is the only fallback.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fusebox::api::registry::{APIS, conversation_apis};
use fusebox::catalog::Abilities;
use fusebox::config::{Api, Config, Route, Target, Translate};
use fusebox::fit::can_serve;
use fusebox::fit::check::has_check_request;
use serde_json::{Map, Value, json};

use crate::cli::io::say;
use crate::cli::models::offers::{general_purpose, offers};

pub const ADMIN_KEY_VARIABLE: &str = "FUSEBOX_PROBE_ADMIN_KEY";
const PLACEHOLDER_PROVIDER: &str = "probe-placeholder";
/// The rest could refuse a probe, or would let it touch a running fleet, its spend or its alerts.
const KEPT: [&str; 4] = ["timeouts", "proxy", "proxy_login_env", "limits"];
const KEPT_OF_A_TARGET: [&str; 8] =
    ["base_model", "context_window", "lacks", "max_output_tokens", "output_limit", "resume", "params", "timeouts"];

/// One model at one target.
pub struct Subject {
    pub target: String,
    /// `None` for a target that passes the model through, where no model is known.
    pub model: Option<String>,
    pub apis: Vec<Api>,
    pub lacks: Abilities,
    provider: String,
    translates: bool,
    /// Of its target in the probe's configuration.
    pub name: String,
}

impl Subject {
    pub fn route(&self) -> String {
        format!("{}-route", self.name)
    }

    /// The gateway fits and mends requests only for a fallback. So each route lists this target first, and every
    /// request is a drill that treats it as down.
    pub fn placeholder(&self) -> String {
        format!("{}-first", self.name)
    }
}

/// `models` are as a client would name them.
pub fn subjects(config: &Config, targets: &[String], models: &[String]) -> Result<Vec<Subject>> {
    for name in targets {
        let target = config.targets.get(name).with_context(|| format!("--target: there is no target {name:?}"))?;
        ensure!(
            !target.provider.takes_clients_key(),
            "--target: {name:?} takes its clients' own keys, and a probe has none"
        );
    }
    let mut requests: Vec<(&Route, &str)> = Vec::new();
    for model in models {
        let route = config.route_for(Some(model)).with_context(|| format!("--model: no route takes {model:?}"))?;
        requests.push((route, model));
    }
    requests.extend(config.routes.iter().map(|(name, route)| (&**route, name.as_str())));
    let mut subjects = Vec::new();
    for target in config.targets.values().filter(|target| !target.provider.takes_clients_key()) {
        let lists = |route: &&Route| route.targets.iter().any(|listed| listed.target.name == target.name);
        let routes: Vec<&Route> = config.routes.values().map(|route| &**route).filter(lists).collect();
        if if targets.is_empty() { routes.is_empty() } else { !targets.contains(&target.name) } {
            continue;
        }
        let mut models = vec![Some(target.model.as_str())];
        if target.passes_model {
            let own = requests.iter().filter(|(route, _)| lists(route));
            models = own.filter_map(|(route, model)| route.passed_model(model)).map(Some).collect();
            models.sort_unstable();
            models.dedup();
            if models.is_empty() {
                models.push(cheapest_model(config, target, &routes));
            }
        }
        for model in models {
            let bound = if target.passes_model { &target.for_model(model.unwrap_or(&target.model)) } else { &**target };
            let apis = apis(bound, &routes);
            if !apis.iter().copied().all(has_check_request) {
                say(format!("{} is not probed, since an image is dear and speech needs a voice", target.name));
                continue;
            }
            subjects.push(Subject {
                target: target.name.clone(),
                model: model.map(str::to_owned),
                apis,
                lacks: bound.all_lacks(),
                provider: target.provider.name.clone(),
                translates: routes.iter().any(|route| route.translate != Translate::Never),
                name: format!("probe-{}", subjects.len()),
            });
        }
    }
    ensure!(
        !subjects.is_empty(),
        "there is nothing to probe: every target takes its clients' own keys, or is for images or speech"
    );
    Ok(subjects)
}

/// Of the catalog's models for any work that one of these routes would pass to the target.
fn cheapest_model(config: &Config, target: &Target, routes: &[&Route]) -> Option<&'static str> {
    let general = general_purpose(&offers(target.provider.models()?, target.provider.kind));
    let taken = general.iter().filter(|offer| routes.iter().any(|route| offer.is_taken_by(route, config)));
    taken.min_by(|one, other| one.price.dollars().total_cmp(&other.price.dollars())).map(|offer| offer.name)
}

/// A provider's list of APIs does not say which of its models embed, so the target has to.
fn apis(target: &Target, routes: &[&Route]) -> Vec<Api> {
    let provided = &target.provider.apis;
    if let Some(api) = target.task().map(Api::of_task).filter(|api| provided.contains(api)) {
        return vec![api];
    }
    let embeds = target.catalog.embeds || target.embedding_space != target.model;
    if embeds && provided.contains(&Api::Embeddings) {
        return vec![Api::Embeddings];
    }
    // Each question is paid for, and Gemini's clients are likely only where a route has one of its providers.
    let has_gemini = |route: &Route| route.targets.iter().any(|it| it.target.provider.apis.contains(&Api::Gemini));
    let is_likely = |route: &Route, api: Api| api != Api::Gemini || has_gemini(route);
    let is_served = |api: &Api| routes.iter().any(|route| can_serve(route, target, *api) && is_likely(route, *api));
    let apis: Vec<Api> = conversation_apis().filter(is_served).collect();
    if apis.is_empty() { provided.iter().take(1).copied().collect() } else { apis }
}

pub fn configuration(written: &Value, subjects: &[Subject], timeout: Duration) -> Value {
    let entry = |section: &str, name: &str| written.get(section)?.get(name);
    let apis = APIS.map(Api::label);
    let never_called = json!({ "base_url": "http://127.0.0.1:9/v1", "apis": apis });
    let mut providers = Map::from_iter([(PLACEHOLDER_PROVIDER.to_owned(), never_called)]);
    let mut targets = Map::new();
    let mut routes = Map::new();
    for subject in subjects {
        // A provider that is not probed needs no key. One that is not written is a vendor, here as in the user's file.
        providers.extend(entry("providers", &subject.provider).map(|it| (subject.provider.clone(), it.clone())));
        let own = only(entry("targets", &subject.target), &KEPT_OF_A_TARGET);
        targets.insert(subject.name.clone(), target(subject, &subject.provider, subject.model.as_deref(), own));
        targets.insert(subject.placeholder(), target(subject, PLACEHOLDER_PROVIDER, None, Map::new()));
        let listed = [subject.placeholder(), subject.name.clone()];
        let translate = if subject.translates { "always" } else { "never" };
        let route = json!({ "targets": listed, "translate": translate, "deadline": timeout.as_secs_f64() });
        routes.insert(subject.route(), route);
    }
    let mut config = only(Some(written), &KEPT);
    config.extend([
        ("providers".into(), providers.into()),
        ("targets".into(), targets.into()),
        ("routes".into(), routes.into()),
        ("breaker".into(), json!({ "failure_threshold": 1000, "min_requests": 1000, "detect_hangs": false })),
        ("admin_key_env".into(), ADMIN_KEY_VARIABLE.into()),
    ]);
    config.into()
}

fn target(subject: &Subject, provider: &str, model: Option<&str>, mut fields: Map<String, Value>) -> Value {
    fields.extend([
        ("provider".into(), provider.into()),
        ("model".into(), model.into()),
        ("retries".into(), 0.into()),
        ("check_every".into(), "off".into()),
    ]);
    // Embeddings fail over only within one space.
    if subject.apis.contains(&Api::Embeddings) {
        fields.insert("embedding_space".into(), subject.name.as_str().into());
    }
    fields.into()
}

fn only(object: Option<&Value>, keys: &[&str]) -> Map<String, Value> {
    keys.iter().filter_map(|key| Some(((*key).to_owned(), object?.get(key)?.clone()))).collect()
}
