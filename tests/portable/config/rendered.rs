//! What Envoy was rendered for, and the edits that disagree with it.

use fusebox::config::{Placement, Rendered};
use serde_json::{Value, json};

use super::{parse, set, smallest};
use crate::test;

fn as_rendered(written: Value, placement: Placement) -> Value {
    let record = Rendered::new(&parse(&written).unwrap(), placement, true);
    set(written, "rendered", json!(record))
}

fn assert_must_render_again(document: &Value, field: &str) {
    let error = parse(document).expect_err(field);
    assert_eq!(error.field, field);
    assert!(error.problem.ends_with("run `fusebox render` again"), "{error}");
}

#[test]
fn a_record_of_another_shape_is_refused_with_one_message() {
    let today = as_rendered(smallest(), Placement::Full);
    for (path, value) in [
        ("rendered", json!({"placement": "full", "settings": {"listeners": "pipe, lanes"}})),
        ("rendered", json!({"placement": "drop_in"})),
        ("rendered", json!({})),
        ("rendered", json!("full")),
        ("rendered.placement", json!(7)),
        ("rendered.placement", json!("relay")),
        ("rendered.providers.p.later", json!(true)),
    ] {
        assert_must_render_again(&set(today.clone(), path, value), "rendered");
    }
}

#[test]
fn an_edit_that_needs_other_parts_of_envoy_is_refused() {
    let mut written = smallest();
    written["proxy"] = json!("http://proxy.example:3128");
    written["proxy_login_env"] = json!("LOGIN");
    written["tracing"] = json!({"otlp_url": "http://collector.example"});
    written["providers"]["p"]["api_key_file"] = json!("key");
    written["providers"]["b"] = json!({"kind": "bedrock", "region": "us-east-1", "auth": {"aws": {}}});
    let rendered = as_rendered(written, Placement::DropIn);
    assert!(parse(&rendered).is_ok());
    let vertex =
        json!({"kind": "vertex", "project": "p", "base_url": "https://llm.example/v1", "auth": {"google": {}}});
    for (path, value, field) in [
        ("mount.prefix", json!("/llm"), "mount.prefix"),
        ("proxy", json!("http://other.example:3128"), "proxy"),
        ("providers.p.proxy", Value::Null, "providers.p.proxy"),
        ("providers.p.api_key_file", json!("other"), "providers.p.api_key_file"),
        ("providers.p", vertex, "providers.p.auth: token_url"),
        ("providers.b.auth.aws.credentials", json!("file"), "providers.b.auth.aws"),
        ("tracing", json!({}), "tracing.otlp_url"),
        // Envoy passes this variable on, but has no cluster for the host in it.
        ("alerts.webhook_url_env", json!("LOGIN"), "alerts.webhook_url_env"),
        ("fleet.redis_url_env", json!("LOGIN"), "fleet.redis_url_env"),
    ] {
        assert_must_render_again(&set(rendered.clone(), path, value), field);
    }
    let mut without_login = rendered;
    without_login.as_object_mut().unwrap().remove("proxy_login_env");
    assert_must_render_again(&without_login, "proxy_login_env");
}

#[test]
fn after_rendering_only_what_envoy_does_not_repeat_can_be_edited() {
    let written = set(smallest(), "providers.p.ca_file", json!("ca.pem"));
    let written = set(written, "limits.max_reply_bytes", json!(32 << 20));
    let rendered = as_rendered(written, Placement::Full);
    let edit = |path, value| parse(&set(rendered.clone(), path, value));
    for (path, value) in [
        ("breaker.failure_threshold", json!(1)),
        ("timeouts.response", json!("1m")),
        ("targets.large.price.input", json!(1)),
        ("routes.new.targets", json!(["small"])),
        ("providers.p.base_url", json!("https://llm.example/v2")),
        ("limits.max_request_bytes", json!(1000)),
    ] {
        assert!(edit(path, value).is_ok(), "{path}");
    }
    for (path, value, field) in [
        ("providers.p.base_url", json!("https://other.example/v1"), "providers.p.base_url"),
        ("providers.p.ca_file", json!("other.pem"), "providers.p.ca_file"),
        ("providers.p.ca_file", Value::Null, "providers.p.ca_file"),
        ("providers.p.cluster", json!("other"), "providers.p.cluster"),
        ("providers.p.api_key_env", json!("NEW"), "providers.p.api_key_env"),
        ("providers.new.base_url", json!("https://llm.example"), "providers.new.base_url"),
        ("timeouts.connect", json!("1s"), "providers.p: timeouts.connect"),
        ("admin_key_env", json!("NEW"), "admin_key_env"),
        ("limits.max_request_bytes", json!(64 << 20), "limits.max_request_bytes"),
        ("limits.max_reply_bytes", Value::Null, "limits.max_reply_bytes"),
        ("routes.r.deadline", json!("1h"), "routes.r.deadline"),
        ("timeouts.response", json!("1h"), "targets.small: timeouts.response"),
    ] {
        let error = edit(path, value).expect_err(path);
        assert_eq!((error.field.as_str(), error.problem.contains("fusebox render")), (field, true));
    }
}
