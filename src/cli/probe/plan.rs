//! What a probe asks of which target, and the configuration in which each target answers alone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fusebox::api::registry::conversation_apis;
use fusebox::config::{Api, Config, Route, Target, Translate};
use fusebox::fit::can_serve;
use serde_json::{Map, Value, json};

/// The rest could refuse a probe, or would let it touch a running fleet, its spend or its alerts.
const KEPT: [&str; 5] = ["providers", "timeouts", "proxy", "proxy_login_env", "limits"];
const KEPT_OF_A_TARGET: [&str; 7] =
    ["provider", "model", "max_output_tokens", "output_limit", "resume", "params", "timeouts"];

/// One model at one target.
pub struct Subject {
    pub target: String,
    /// `None` for a target that passes the model through, where no model is known.
    pub model: Option<String>,
    pub apis: Vec<Api>,
    translates: bool,
    /// Of its route and its target in the probe's configuration.
    pub name: String,
}

/// `models` are as a client would name them.
pub fn subjects(config: &Config, targets: &[String], models: &[String]) -> Result<Vec<Subject>> {
    for name in targets {
        ensure!(config.targets.contains_key(name), "--target: there is no target {name:?}");
    }
    let mut requests: Vec<(&Route, &str)> = Vec::new();
    for model in models {
        let route = config.route_for(Some(model)).with_context(|| format!("--model: no route takes {model:?}"))?;
        requests.push((route, model));
    }
    requests.extend(config.routes.iter().map(|(name, route)| (&**route, name.as_str())));
    let mut subjects = Vec::new();
    for target in config.targets.values() {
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
            models.resize(models.len().max(1), None);
        }
        for model in models {
            subjects.push(Subject {
                target: target.name.clone(),
                model: model.map(str::to_owned),
                apis: apis(&target.for_model(model.unwrap_or(&target.model)), &routes),
                translates: routes.iter().any(|route| route.translate != Translate::Never),
                name: format!("probe-{}", subjects.len()),
            });
        }
    }
    Ok(subjects)
}

/// A provider's list of APIs does not say which of its models embed, so the target has to.
fn apis(target: &Target, routes: &[&Route]) -> Vec<Api> {
    let provided = &target.provider.apis;
    let embeds = target.model.to_ascii_lowercase().contains("embed") || target.embedding_space != target.model;
    if embeds && provided.contains(&Api::Embeddings) {
        return vec![Api::Embeddings];
    }
    let is_served = |api: &Api| routes.iter().any(|route| can_serve(route, target, *api));
    let apis: Vec<Api> = conversation_apis().filter(is_served).collect();
    if apis.is_empty() { provided.iter().take(1).copied().collect() } else { apis }
}

pub fn configuration(written: &Value, subjects: &[Subject], timeout: Duration) -> Value {
    let only = |object: Option<&Value>, keys: &[&str]| -> Map<String, Value> {
        keys.iter().filter_map(|key| Some(((*key).to_owned(), object?.get(key)?.clone()))).collect()
    };
    let mut targets = Map::new();
    let mut routes = Map::new();
    for Subject { target, model, name, translates, .. } in subjects {
        let mut own = only(written.get("targets").and_then(|targets| targets.get(target)), &KEPT_OF_A_TARGET);
        own.extend([("model".into(), json!(model)), ("retries".into(), json!(0))]);
        targets.insert(name.clone(), own.into());
        let translate = if *translates { "always" } else { "never" };
        routes.insert(
            name.clone(),
            json!({ "targets": [name], "translate": translate, "deadline": timeout.as_secs_f64() }),
        );
    }
    let mut config = only(Some(written), &KEPT);
    // A provider that is not probed needs no key.
    if let Some(providers) = config.get_mut("providers").and_then(Value::as_object_mut) {
        providers.retain(|name, _| targets.values().any(|target| target.get("provider").is_some_and(|it| it == name)));
    }
    let breaker = json!({ "failure_threshold": 1000, "min_requests": 1000, "detect_hangs": false });
    config.extend([("targets".into(), targets.into()), ("routes".into(), routes.into()), ("breaker".into(), breaker)]);
    config.into()
}
