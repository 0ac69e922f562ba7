//! The configuration that matches a LiteLLM proxy's, and a note for all that differs.

mod any_model;
mod deployments;
mod providers;
mod request_fields;
mod routes;
mod section;
mod short_form;
mod work;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use self::deployments::{Deployment, Reader, budget, timeouts};
use self::providers::{FROM_ENVIRONMENT, Providers};
use self::routes::{Groups, Rules};
pub use self::section::ImportNotes;
use self::section::{Section, set, text};
use crate::config::{Timeouts, key_hash};

/// A route's default, in seconds.
const USUAL_DEADLINE: u64 = Timeouts::OF_SDKS / 1000;
const MASTER_KEY_VARIABLE: &str = "LITELLM_MASTER_KEY";

/// Reads a variable of the environment in which LiteLLM runs.
pub type Environment = fn(&str) -> Option<String>;

/// The top-level keys, in the order in which a person would read them.
pub fn convert(file: Value, environment: Environment, notes: &ImportNotes) -> Result<Vec<(&'static str, Value)>> {
    ensure!(file.get("model_list").is_some_and(Value::is_array), "there is no model_list, as LiteLLM's file has");
    let providers = Providers::of(&file, environment);
    let mut top = Section::new(String::new(), file, notes);
    let credential = |it: &Value| Some((text(it.get("credential_name")?)?, it.get("credential_values")?.clone()));
    let credentials = top.take("credential_list", |list| list.as_array()?.iter().map(credential).collect());
    let mut reader = Reader { providers, credentials: credentials.unwrap_or_default() };
    let mut deployments = Vec::new();
    let entries = top.sections("model_list");
    let names: Vec<String> =
        entries.iter().map(|it| it.fields.get("model_name").and_then(text).unwrap_or_default()).collect();
    for (position, (entry, name)) in entries.into_iter().zip(&names).enumerate() {
        let left_out = |why: &String| notes.not_carried(&format!("model_list[{position}] ({name})"), why);
        for entry in any_model::expand(entry, &names, &reader.providers) {
            deployments.extend(reader.deployment(entry).inspect_err(left_out));
        }
    }
    ensure!(!deployments.is_empty(), "no deployment could be carried");

    let [mut router, mut library, mut general] =
        ["router_settings", "litellm_settings", "general_settings"].map(|key| top.section(key));
    // The providers have been given it.
    library.fields.remove("api_base");
    provider_budgets(router.section("provider_budget_config"), &mut deployments);
    let mut groups = Groups::new(deployments, &reader, notes);
    let mut routes = groups.routes(&Rules::take(&mut router, &mut library));
    let mut targets = groups.targets;
    routes.iter().for_each(|(name, route)| join_embedding_spaces(name, route, &mut targets, notes));
    if routes.keys().any(|name| name.ends_with("/*")) {
        notes.add(
            "note: a route such as openai/* takes only names with its prefix; for bare names add one such as gpt-*"
                .to_owned(),
        );
    }
    let shared_timeouts = timeouts(&mut router, "timeout").or_else(|| timeouts(&mut library, "request_timeout"));
    routes.values_mut().for_each(|route| fit_deadline(route, &targets, shared_timeouts.as_ref()));
    let has_prices = targets.values().all(|target| target.get("price").is_some());
    let tenants = master_key(&mut general, environment).map(|mut tenant| {
        set(&mut tenant, "budget", budget(&mut library, ["max_budget", "budget_duration"], has_prices));
        notes.add("to do: add admin_key_env, since with a tenant the status page needs an admin key".to_owned());
        json!({ "master": tenant })
    });
    if tenants.is_none() {
        notes.add(format!("note: there is no master_key and no ${MASTER_KEY_VARIABLE}, so clients need no key"));
    }
    let breaker = breaker([&mut library, &mut router]);
    [router, library, general, top].into_iter().for_each(Section::finish);

    let mut providers = reader.providers.by_name;
    providers.retain(|name, _| targets.values().any(|target| target.get("provider").is_some_and(|it| it == name)));
    short_form::shorten(&mut providers, &mut targets, &mut routes);
    let main = [("providers", providers), ("targets", targets), ("routes", routes)];
    let main = main.into_iter().filter(|(_, entries)| !entries.is_empty()).map(|(key, it)| (key, it.into()));
    let optional = [("timeouts", shared_timeouts), ("breaker", breaker), ("tenants", tenants)];
    Ok(main.chain(optional.into_iter().filter_map(|(key, value)| Some((key, value?)))).collect())
}

/// Returns the name: `wish`, or that with a number.
fn insert_under_free_name(all: &mut Map<String, Value>, wish: &str, value: Value) -> String {
    let mut names = [wish.to_owned()].into_iter().chain((2..all.len() + 3).map(|number| format!("{wish}-{number}")));
    let name = names.find(|name| !all.contains_key(name)).unwrap_or_default();
    all.insert(name.clone(), value);
    name
}

/// Clients go on using the key. One that stood in the file is carried as its hash.
fn master_key(general: &mut Section, environment: Environment) -> Option<Value> {
    let of_environment =
        || environment(MASTER_KEY_VARIABLE).map(|_| format!("{FROM_ENVIRONMENT}{MASTER_KEY_VARIABLE}"));
    let written = general.text("master_key").or_else(of_environment)?;
    Some(match written.strip_prefix(FROM_ENVIRONMENT) {
        Some(variable) => json!({ "key_env": variable }),
        None => json!({ "key_sha256": hex::encode(key_hash(written.as_bytes())) }),
    })
}

/// Embeddings fail over only within one space, which a fallback shares if it has the same model.
fn join_embedding_spaces(name: &str, route: &Value, targets: &mut Map<String, Value>, notes: &ImportNotes) {
    let facts = |target: &Value, all: &Map<String, Value>| {
        let target = all.get(target.as_str()?)?;
        Some((target.get("embedding_space")?.clone(), target.get("model")?.clone()))
    };
    let mut listed = route.get("targets").and_then(Value::as_array).into_iter().flatten();
    let Some((space, model)) = listed.next().and_then(|first| facts(first, targets)) else { return };
    for fallback in listed {
        match facts(fallback, targets) {
            Some((other, _)) if other == space => {}
            Some((other, same)) if same == model => {
                let spaces = targets.values_mut().filter_map(|target| target.get_mut("embedding_space"));
                spaces.filter(|it| **it == other).for_each(|it| it.clone_from(&space));
            }
            _ => notes.not_carried(
                &format!("the fallback {fallback} of {name:?}"),
                "its vectors may differ; if they do not, give both targets one embedding_space",
            ),
        }
    }
}

/// A budget belongs to a target here, so a provider's carries only where it has one deployment.
fn provider_budgets(mut budgets: Section, deployments: &mut [Deployment]) {
    let vendors: Vec<String> = budgets.fields.keys().cloned().collect();
    for vendor in vendors {
        let mut written = budgets.section(&vendor);
        let mut own: Vec<_> = deployments.iter_mut().filter(|deployment| deployment.vendor == vendor).collect();
        match own.as_mut_slice() {
            [only] if only.target.get("budget").is_none() => {
                let has_price = only.target.get("price").is_some();
                set(&mut only.target, "budget", budget(&mut written, ["budget_limit", "time_period"], has_price));
                written.finish();
            }
            _ => budgets.not_carried(&vendor, "a budget is one target's or one tenant's; divide it among the targets"),
        }
    }
}

fn breaker(sections: [&mut Section; 2]) -> Option<Value> {
    let mut breaker = json!({});
    for section in sections {
        // LiteLLM cools a deployment down on the failure after the last one allowed.
        let allowed = section.take("allowed_fails", Value::as_u64);
        set(&mut breaker, "failure_threshold", allowed.map(|allowed| allowed.saturating_add(1)));
        set(&mut breaker, "recovery_timeout", section.number("cooldown_time").map(|seconds| format!("{seconds}s")));
    }
    Some(breaker).filter(|breaker| *breaker != json!({}))
}

/// LiteLLM has no deadline for a whole request, so the route's must leave time for a fallback after a long timeout.
fn fit_deadline(route: &mut Value, targets: &Map<String, Value>, shared: Option<&Value>) {
    let seconds = |timeouts: &Value| timeouts.get("response")?.as_str()?.strip_suffix('s')?.parse::<f64>().ok();
    let listed = route.get("targets").and_then(Value::as_array).into_iter().flatten();
    let own = listed.filter_map(|name| targets.get(name.as_str()?)?.get("timeouts"));
    let longest = own.chain(shared).filter_map(seconds).map(|seconds| seconds as u64).max().unwrap_or(0);
    set(route, "deadline", (longest >= USUAL_DEADLINE).then(|| format!("{}s", longest.saturating_mul(2))));
}
