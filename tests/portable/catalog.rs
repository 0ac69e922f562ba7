//! The catalog of models, and the short configuration that it makes whole.

use fusebox::catalog::{Ability, catalog};
use fusebox::config::{Config, ConfigError, Kind};
use serde_json::{Value, json};

use crate::api::merged;
use crate::test;

fn parse(document: Value) -> Result<Config, ConfigError> {
    Config::parse(document.to_string().as_bytes())
}

#[test]
fn three_lines_are_a_whole_configuration() {
    let routes =
        json!({"claude-*": ["anthropic/*", "openai/gpt-5.6"], "gpt-*": ["openai/*", "anthropic/claude-sonnet-5-5"]});
    let config = parse(json!({"routes": routes})).unwrap();
    assert_eq!(config.targets.len(), 4);
    let claude = &config.targets["anthropic/claude-sonnet-5-5"];
    assert_eq!(
        (claude.provider.kind, claude.provider.endpoint.origin()),
        (Kind::Anthropic, "https://api.anthropic.com".into())
    );
    assert!(claude.price.is_some() && claude.catalog.output_limit.is_some());
    for model in ["gpt-5.6", "gpt-9-unheard-of"] {
        assert!(config.targets["openai/*"].for_model(model).price.is_some(), "{model} reads as free");
    }
}

#[test]
fn a_declared_name_wins_and_a_vendors_key_goes_to_no_other_address() {
    let config = parse(json!({
        "providers": {"openai": {"base_url": "https://llm.example/v1"}},
        "targets": {"groq/fast": {"provider": "openai", "model": "m"}},
        "routes": {"*": ["groq/fast", "openai/org/model", "mistral/*"]},
    }))
    .unwrap();
    assert_eq!(config.targets["groq/fast"].provider.name, "openai");
    assert_eq!(config.targets["openai/org/model"].model, "org/model");
    assert_eq!(Vec::from_iter(config.variables().into_iter().map(|(_, name)| name)), ["MISTRAL_API_KEY"]);
}

#[test]
fn a_slip_in_a_short_route_is_named() {
    let cases = [
        (json!(["antropic/*"]), "routes.r[0]", "did you mean \"anthropic\"?"),
        (json!(["openai/*", "openai/"]), "routes.r[1]", "needs a model"),
        (json!(["gpt-5.6"]), "routes.r[0]", "write PROVIDER/MODEL"),
        (json!("openai/*"), "routes.r", "a list of targets"),
    ];
    for (route, field, problem) in cases {
        let error = parse(json!({"routes": {"r": route}})).unwrap_err();
        assert!(error.field == field && error.problem.contains(problem), "{error}");
    }
}

#[test]
fn a_deployment_takes_after_its_base_model_and_the_configuration_wins() {
    let target = |more: Value| {
        let target = crate::api::merged(json!({"provider": "p", "model": "prod-7", "base_model": "gpt-5.6"}), more);
        let provider = json!({"base_url": "https://llm.example/v1"});
        parse(json!({"providers": {"p": provider}, "targets": {"t": target}, "routes": {"*": ["t"]}}))
            .map(|it| it.targets["t"].clone())
    };
    let deployment = target(Value::Null).unwrap();
    assert!(deployment.price.is_some() && deployment.all_lacks().contains(Ability::Stop));
    assert!(target(json!({"lacks": ["images"]})).unwrap().all_lacks().contains(Ability::Images));
    assert_eq!(target(json!({"base_model": "gpt-56x"})).unwrap_err().field, "targets.t.base_model");
    assert!(target(json!({"lacks": ["image"]})).unwrap_err().problem.contains("did you mean \"images\"?"));
}

#[test]
fn every_price_in_the_catalog_is_one_that_a_configuration_could_hold() {
    let mut priced = 0;
    for list in catalog().list_names().map(|name| catalog().list(name).unwrap()) {
        // The catalog gives no price for the output of a model that has none.
        let whole = |price: &str| {
            let rest = if price.contains("per_") { json!({}) } else { json!({"output": 0}) };
            merged(rest, serde_json::from_str(price).unwrap())
        };
        let prices = list.entries().filter_map(|(model, entry)| Some((model.to_owned(), whole(entry.price?.get()))));
        let prices: serde_json::Map<String, Value> = prices.collect();
        priced += prices.len();
        let provider = json!({"base_url": "https://llm.example/v1"});
        parse(json!({"providers": {"p": provider}, "price_lists": {"p": prices}, "routes": {"*": ["p/m"]}})).unwrap();
    }
    assert!(priced > 1000);
}
