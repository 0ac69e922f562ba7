mod guards;
mod rendered;

use fusebox::config::{Config, ConfigError, Secrets, key_hash};
use serde_json::{Value, json};

use crate::test;

fn smallest() -> Value {
    json!({
        "providers": { "p": { "base_url": "https://llm.example/v1" } },
        "targets": { "large": { "provider": "p", "price": { "input": 2, "output": 8 } }, "small": { "provider": "p" } },
        "routes": { "r": { "targets": ["large", "small"] } },
    })
}

/// `path` is dotted, and objects on the way are made as needed.
fn set(mut document: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut document, |inner, key| &mut inner[key]) = value;
    document
}

fn parse(document: &Value) -> Result<Config, ConfigError> {
    Config::parse(document.to_string().as_bytes())
}

fn with(path: &str, value: Value) -> Config {
    parse(&set(smallest(), path, value)).unwrap()
}

/// Each row is a path, the value to put there, the field that the refusal must name, and words of its reason.
/// A field that is empty or starts with `.` or `[` is relative to the path.
fn assert_refusals(rows: &[(&str, Value, &str, &str)]) {
    for (path, value, field, reason) in rows {
        let relative = field.is_empty() || field.starts_with(['.', '[']);
        let field = if relative { format!("{path}{field}") } else { field.to_string() };
        let error = parse(&set(smallest(), path, value.clone())).expect_err(&format!("{path}: {value}"));
        assert_eq!(error.field, field, "{path}: {value} gave {error}");
        assert!(error.problem.contains(reason), "{path}: {value} gave {error}");
    }
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let config = parse(&smallest()).unwrap();
    let (target, route) = (&config.targets["large"], &config.routes["r"]);
    let (breaker, timeouts) = (target.breaker, target.timeouts);
    assert_eq!((breaker.failure_threshold, breaker.error_rate_threshold.0, breaker.min_requests), (5, 450_000, 15));
    assert_eq!((breaker.window, breaker.recovery_timeout, breaker.max_recovery_timeout), (10_000, 12_000, 30_000));
    assert_eq!((breaker.jitter, breaker.stall_after), (2_000, 30_000));
    assert_eq!((breaker.half_open_max_calls, breaker.success_threshold), (3, 2));
    assert_eq!((timeouts.first_token, timeouts.idle, timeouts.response), (None, None, 600_000));
    assert_eq!((target.provider.connect_timeout, target.provider.cluster.as_str()), (5_000, "p"));
    assert_eq!((target.model.as_str(), target.embedding_space.as_str()), ("large", "large"));
    assert_eq!((route.max_targets, route.deadline, route.queue_size, route.queue_timeout), (2, 600_000, 1000, 10_000));
    assert_eq!((config.limits.max_request_bytes, config.limits.max_buffered_bytes), (32 << 20, 256 << 20));
}

#[test]
fn a_missing_price_is_unknown_and_a_missing_part_has_its_default() {
    assert_eq!(parse(&smallest()).unwrap().targets["small"].price, None);
    let price = with("default_price", json!({ "input": 0.42, "output": 0 })).targets["small"].price.unwrap();
    assert_eq!([price.input, price.cached_input, price.cache_write], [420_000_000; 3]);
    assert_eq!(price.output, 0);
}

#[test]
fn a_target_overrides_the_breaker_field_by_field() {
    let shared = set(smallest(), "breaker", json!({ "failure_threshold": 2, "recovery_timeout": "1m" }));
    let config = parse(&set(shared, "targets.large.breaker.failure_threshold", json!(9))).unwrap();
    let [large, small] = ["large", "small"].map(|name| config.targets[name].breaker);
    assert_eq!((large.failure_threshold, small.failure_threshold), (9, 2));
    assert_eq!((large.recovery_timeout, large.max_recovery_timeout), (60_000, 60_000));
}

#[test]
fn every_spelling_of_a_duration_means_the_same() {
    for written in [json!(90), json!(90.0), json!("90"), json!("90s"), json!(" 90 s "), json!("1m30s"), json!("1.5m")] {
        assert_eq!(with("routes.r.deadline", written).routes["r"].deadline, 90_000);
    }
    assert_eq!(with("routes.r.deadline", json!(0.25)).routes["r"].deadline, 250);
}

#[test]
fn every_spelling_of_a_base_url_means_the_same() {
    for written in ["https://llm.example/v1/", " https://LLM.example/v1//\n", "HTTPS://llm.example/v1"] {
        let endpoint = &with("providers.p.base_url", json!(written)).providers["p"].endpoint;
        assert_eq!(*endpoint, parse(&smallest()).unwrap().providers["p"].endpoint, "{written}");
    }
    let endpoint = &with("providers.p.base_url", json!("http://[::1]:8000")).providers["p"].endpoint;
    assert_eq!((endpoint.host.as_str(), endpoint.port, endpoint.path.as_str()), ("::1", 8000, ""));
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = format!("{:?}", parse(&smallest()).unwrap());
    let pretty = format!("{:#}", smallest());
    for text in [format!("\u{feff}{}\r\n", pretty.replace('\n', "\r\n")), format!("\n{pretty}")] {
        assert_eq!(format!("{:?}", Config::from_envoy(text.as_bytes()).unwrap()), clean);
    }
}

#[test]
fn a_protobuf_struct_means_what_its_json_does() {
    use prost_types::{ListValue, Struct, value::Kind};
    fn fields(object: &Value) -> Struct {
        Struct {
            fields: object.as_object().unwrap().iter().map(|(name, field)| (name.clone(), value(field))).collect(),
        }
    }
    fn value(json: &Value) -> prost_types::Value {
        let kind = match json {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(*flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
            Value::String(text) => Kind::StringValue(text.clone()),
            Value::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(value).collect() }),
            Value::Object(_) => Kind::StructValue(fields(json)),
        };
        kind.into()
    }
    let from_struct = |document: &Value| Config::from_envoy(&prost::Message::encode_to_vec(&fields(document)));

    let params = json!({ "max_tokens": 1_000_000, "seed": -7, "top_p": 0.5, "stop": ["é", null], "store": false });
    let document = set(smallest(), "targets.small.params.set", params);
    assert_eq!(format!("{:?}", from_struct(&document).unwrap()), format!("{:?}", parse(&document).unwrap()));
    for path in ["breaker.windw", "targets.small.params.set.top_p"] {
        assert_eq!(from_struct(&set(document.clone(), path, json!("0.5"))).unwrap_err().field, path);
    }
}

#[test]
fn a_number_in_quotes_means_the_same() {
    let weighted = set(smallest(), "routes.r.strategy", json!("weighted"));
    for (path, number) in [
        ("targets.large.price.input", json!(0.42)),
        ("breaker.error_rate_threshold", json!(0.5)),
        ("breaker.jitter", json!(0.25)),
        ("breaker.min_requests", json!(5_000_000_000_u64)),
        ("routes.r.weights.small", json!(0.3)),
    ] {
        let read = |value| format!("{:?}", parse(&set(weighted.clone(), path, value)).unwrap());
        assert_eq!(read(json!(number.to_string())), read(number));
        for bad in ["0,5", "NaN", "inf", "1e999", ""] {
            assert_eq!(parse(&set(weighted.clone(), path, json!(bad))).unwrap_err().field, path);
        }
    }
}

#[test]
fn a_document_that_cannot_be_read_is_refused_with_the_cause() {
    let deep = format!(r#"{{"breaker": {{"window": {}"#, "[".repeat(100_000));
    let cases: [(&[u8], &str); 10] = [
        (b" \r\n", "is empty"),
        (b"\xff\xfe{\0}\0", "saved as UTF-8"),
        (b"{\n// a comment\n}", "at line 2 column 1; JSON has no comments"),
        (b"{\"providers\": {},\n}", "trailing comma at line 2"),
        (b"providers:\n  p: {}", "not valid JSON"),
        (br#"{"providers": {"p": {"kind": 7}}}"#, "providers.p.kind: this value does not fit"),
        (b"{}", "missing field `routes`"),
        (br#"{"tenants": {"a": {}, "a": {}}}"#, "tenants: \"a\" is defined twice"),
        (br#"{"breaker": {}, "breaker": {}}"#, "duplicate field `breaker`"),
        (deep.as_bytes(), "recursion limit"),
    ];
    for (text, reason) in cases {
        let error = Config::from_envoy(text).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert!(Config::parse(format!("{0}{0}", smallest()).as_bytes()).unwrap_err().problem.contains("trailing"));
}

#[test]
fn a_mistyped_name_gets_the_nearest_one() {
    assert_refusals(&[
        ("breakers", json!({}), "", "did you mean \"breaker\"?"),
        ("providers.p.baseUrl", json!(""), "", "did you mean \"base_url\"?"),
        ("providers.p.kind", json!("OpenAI"), "", "did you mean \"openai\"?"),
        ("routes.r.strategy", json!("least-busy"), "", "did you mean \"least_busy\"?"),
        ("routes.r.targets", json!(["small", "lagre"]), "[1]", "did you mean \"large\"?"),
        ("targets.small.provider", json!("nothing like it"), "", "the choices are: p"),
    ]);
}

#[test]
fn a_refusal_of_a_provider_names_its_field() {
    let plain_with_ca = json!({ "base_url": "http://llm.example", "ca_file": "ca.pem" });
    assert_refusals(&[
        ("providers", json!({}), "", "at least one"),
        ("providers", json!([]), "", "an object keyed by name"),
        ("providers.p", json!({}), "", "base_url"),
        ("providers.a;b", json!({ "base_url": "http://llm.example" }), "", "no `;`"),
        ("providers.p.base_url", json!("llm.example/v1"), "", "a whole URL"),
        ("providers.p.base_url", json!("ftp://llm.example"), "", "a whole URL"),
        ("providers.p.base_url", json!("https://${HOST}/v1"), "", "a whole URL"),
        ("providers.p.base_url", json!("https://me:pw@llm.example"), "", "password"),
        ("providers.p.base_url", json!("https://llm.example:70000"), "", "port"),
        ("providers.p.base_url", json!("https://llm.example/v1?api-version=1"), "", "query"),
        ("providers.p.base_url", json!("https://llm.example/v1/chat/completions/"), "", "must stop before"),
        ("providers.p.api_key_env", json!("$OPENAI_API_KEY"), "", "the name of an environment variable"),
        ("providers.p.api_version", json!("2024-10-21"), "", "kind azure"),
        ("providers.p.apis", json!([]), "", "at least one"),
        ("providers.p.cluster", json!(""), "", "1 to 128 bytes"),
        ("providers.p", plain_with_ca, ".ca_file", "https"),
        ("providers.p.headers.Host", json!("x"), "", "manages"),
        ("providers.p.headers.a b", json!("x"), "", "not a header name"),
        ("providers.p.headers.a", json!("x\r\nb: y"), "", "control characters"),
        ("providers.p.failures", json!([{ "means": "quota" }]), "[0]", "status, contains or both"),
        ("providers.p.failures", json!([{ "status": 99, "means": "quota" }]), "[0].status", "200 to 599"),
    ]);
}

#[test]
fn a_refusal_of_a_target_names_its_field() {
    assert_refusals(&[
        ("targets.large.model", json!(" "), "", "empty"),
        ("targets.large.price", json!({}), "", "input and output"),
        ("targets.large.price", json!([2, 8]), "", "an object"),
        ("targets.large.price.input", json!("$2"), "", "plain number"),
        ("targets.large.baseline_price.output", json!(-1), "", "plain number"),
        ("targets.large.price.long_context", json!({ "above": 200_000 }), "", "input, output or both"),
        ("targets.large.price.fast_multiplier", json!(0.5), "", "from 1 to 100"),
        ("targets.large.timeouts.upload", json!("5s"), "", "top-level"),
        ("default_price", json!(0.5), "", "an object"),
        ("targets.large.max_output_tokens", json!(0), "", "at least 1"),
        ("targets.large.max_concurrency", json!(1.5), "", "whole number"),
        ("targets.large.retries", json!(11), "", "0 to 10"),
        ("targets.large.params", json!({ "drop": ["stream"] }), "", "cannot change"),
        ("targets.small.timeouts.connect", json!("1s"), "", "the same value"),
        ("targets.small.timeouts.idle", json!(0), "", "at least 1ms"),
        ("timeouts.response", json!("soon"), "", "not a duration"),
        ("timeouts.first_token", json!("40d"), "", "31 days"),
        ("breaker.error_rate_threshold", json!(45), "", "write 45% as 0.45"),
        ("breaker", json!({ "recovery_timeout": 9, "max_recovery_timeout": 8 }), ".max_recovery_timeout", "shorter"),
        ("targets.small.breaker.half_open_max_calls", json!(0), "", "at least 1"),
    ]);
}

#[test]
fn a_refusal_of_a_route_names_its_field() {
    let weighted = |weights| json!({ "targets": ["large"], "strategy": "weighted", "weights": weights });
    assert_refusals(&[
        ("routes.r.targets", json!([]), "", "1 to 64"),
        ("routes.r.targets", json!("large"), "", "a sequence"),
        ("routes.r.targets", json!(["large", "large"]), "[1]", "twice"),
        ("routes.r.weights", json!({ "large": 1 }), "", "weighted or least_busy"),
        ("routes.r", weighted(json!({ "small": 1 })), ".weights.small", "no target in this route"),
        ("routes.r", weighted(json!({ "large": -1 })), ".weights.large", "from 0"),
        ("routes.r", weighted(json!({ "large": 0 })), ".weights", "above 0"),
        ("routes.r.affinity", json!(true), "", "weighted"),
        ("routes.r.hedge_share", json!(0.5), "", "hedge_after"),
        ("routes.r.max_cost_usd", json!(1), "", "\"small\" of route \"r\" has no price"),
        ("routes.r.max_targets", json!(0), "", "at least 1"),
        ("routes.r.queue.size", json!(10_001), "", "0 to 10000"),
    ]);
}

#[test]
fn a_refusal_of_tenants_alerts_or_limits_names_its_field() {
    let tenant = |key: &str, value| set(json!({ "key_env": "K" }), key, value);
    assert_refusals(&[
        ("tenants.t", json!({}), "", "key_env or key_sha256"),
        ("tenants.t", tenant("key_sha256", json!("00")), "", "key_env or key_sha256"),
        ("tenants.t.key_sha256", json!("00"), "", "64 hex digits"),
        ("tenants.*", json!({}), "", "tenant_from"),
        ("namespace", json!("a:b"), "", "letters, digits"),
        ("limits.max_reply_bytes", json!(0), "", "from 1 to"),
        ("tenants.t", tenant("routes", json!(["x"])), ".routes", "no route \"x\""),
        ("tenants.t", tenant("requests_per_minute", json!(0)), ".requests_per_minute", "at least 1"),
        ("tenants.t", tenant("budget", json!({ "usd": 1, "per": "year" })), ".budget.per", "day, month, week"),
        ("tenants.t", tenant("budget", json!({ "usd": 1, "per": "day" })), ".budget", "has no price"),
        ("tenant_from", json!({ "header": "x-team" }), "", "needs tenants"),
        ("forward_headers", json!(["x-team", "Cookie"]), "[1]", "credentials"),
        ("forward_headers", json!(["x-envoy-retry-on"]), "[0]", "manages"),
        ("mount.prefix", json!("/a b"), "", "plain path"),
        ("mount.hosts", json!(["https://llm.example"]), "", "not a host name"),
        ("admin_key_env", json!(""), "", "the name of an environment variable"),
        ("alerts.format", json!("slack"), "alerts.webhook_url_env", "needed"),
        ("alerts.format", json!("pagerduty"), "alerts.routing_key_env", "both or neither"),
        ("alerts.spend", json!({}), "", "usd, tokens or both"),
        ("limits.max_request_bytes", json!(1_u64 << 32), "", "from 1 to"),
        ("limits", json!({ "max_request_bytes": 2, "max_buffered_bytes": 1 }), ".max_buffered_bytes", "less than"),
    ]);
}

#[test]
fn a_key_pasted_in_place_of_its_variable_is_not_repeated() {
    for (path, value) in [
        ("providers.p.api_key_env", "sk-secret"),
        ("providers.p.api_key", "sk-secret"),
        ("providers.p.base_url", "https://me:secret@llm.example"),
        ("tenants.t.key_sha256", "fbx-secret"),
        ("alerts.webhook_url_env", "https://hooks.example/secret"),
    ] {
        let error = parse(&set(smallest(), path, json!(value))).unwrap_err().to_string();
        assert!(error.starts_with(path) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_key_is_trimmed_and_a_bad_one_names_its_field() {
    let document = set(smallest(), "providers.p.api_key_env", json!("P_KEY"));
    let config = parse(&document).unwrap();
    let read = |value: &str| Secrets::read(&config, |_| Some(value.to_owned()));
    assert_eq!(read(" secret\r\n").unwrap().provider_key(&config.providers["p"]), Some("secret"));
    for bad in ["", "\n", "secret\nsecret", "\u{201c}secret\u{201d}"] {
        let error = read(bad).err().unwrap().to_string();
        assert!(error.starts_with("providers.p.api_key_env: ") && !error.contains("secret"), "{error}");
    }

    let digest = hex::encode_upper(key_hash(b"same"));
    let twins = with("tenants", json!({ "a": { "key_env": "A_KEY" }, "b": { "key_sha256": digest } }));
    let error = Secrets::read(&twins, |_| Some("same".to_owned())).err().unwrap();
    assert_eq!(error.to_string(), "tenants.b: has the same key as a");
}

#[test]
fn a_targets_limits_are_checked_like_a_tenants() {
    assert_refusals(&[
        ("targets.large.requests_per_minute", json!(0), "", "at least 1"),
        ("targets.large.tokens_per_minute", json!(0), "", "at least 1"),
        ("targets.small.budget", json!({"usd": 1, "per": "day"}), "", "price"),
    ]);
}

#[test]
fn a_tenant_can_hold_several_keys() {
    let hash = |key: &str| hex::encode(key_hash(key.as_bytes()));
    let tenants = json!({"a": {"key_sha256": [hash("old"), hash("new")]}, "b": {"key_sha256": hash("other")}});
    let secrets = Secrets::read(&with("tenants", tenants), |_| None).unwrap();
    let owner = |key: &str| secrets.tenant_with_key(key.as_bytes()).map(|tenant| tenant.name.as_str());
    assert_eq!(["old", "new", "other", "none"].map(owner), [Some("a"), Some("a"), Some("b"), None]);

    let shared = json!({"a": {"key_sha256": [hash("old"), hash("new")]}, "b": {"key_sha256": hash("new")}});
    assert!(Secrets::read(&with("tenants", shared), |_| None).is_err());
    assert_refusals(&[
        ("tenants.a.key_sha256", json!([]), "", "64 hex digits"),
        ("tenants.a.key_sha256", json!([hash("old"), "new"]), "", "64 hex digits"),
        ("tenants.a.key_sha256", json!(format!("{},{}", hash("old"), hash("new"))), "", "64 hex digits"),
        ("tenants.a.key_sha256", json!(7), "", "a list of texts"),
    ]);
}

#[test]
fn a_provider_has_its_keys_in_one_way() {
    let pool = json!([{"env": "A"}, {"file": "/keys/b"}]);
    let config = with("providers.p.api_keys", pool.clone());
    assert_eq!(config.variables(), [("providers.p.api_keys[0].env".to_owned(), "A")]);
    assert_eq!(Vec::from_iter(config.secret_files()), [("providers.p.api_keys[1].file", "/keys/b")]);
    let both = json!({"base_url": "https://llm.example/v1", "api_key_env": "A", "api_keys": pool});
    assert_refusals(&[
        ("providers.p", both, "", "only one of"),
        ("providers.p.api_key_file", json!(" "), "", "path of a file"),
        ("providers.p.api_keys", json!([]), "", "1 to 32"),
        ("providers.p.api_keys", json!([{}]), "[0]", "either env or file"),
        ("providers.p.api_keys", json!([{"env": "sk-the-key"}]), "[0].env", "not its value"),
        ("providers.p.api_keys", json!([{"env": "A"}, {"env": "A"}]), "[1].env", "twice"),
    ]);
}

#[test]
fn a_provider_has_the_shared_proxy_its_own_or_none() {
    let shared = set(set(smallest(), "proxy", json!("proxy.example:3128")), "proxy_login_env", json!("LOGIN"));
    let proxy_of = |document: Value| {
        let proxy = parse(&document).unwrap().providers["p"].proxy.clone();
        proxy.map(|proxy| (proxy.endpoint.origin(), proxy.login_env))
    };
    assert_eq!(proxy_of(shared.clone()), Some(("http://proxy.example:3128".into(), Some("LOGIN".into()))));
    assert_eq!(proxy_of(set(shared.clone(), "providers.p.proxy", Value::Null)), None);
    let own = set(shared.clone(), "providers.p.proxy", json!("http://other.example/"));
    assert_eq!(proxy_of(own), Some(("http://other.example".into(), None)));
    let refusal = Secrets::read(&parse(&shared).unwrap(), |_| Some("password".into())).err().unwrap();
    assert_eq!(refusal.to_string(), "proxy_login_env: its value must be USER:PASSWORD");
    assert_refusals(&[
        ("proxy", json!("http://me:secret@proxy.example"), "", "proxy_login_env"),
        ("proxy", json!("socks5://proxy.example"), "", "an HTTP proxy"),
        ("providers.p.proxy_login_env", json!("LOGIN"), "", "needs a proxy"),
    ]);
}

#[test]
fn a_cloud_needs_its_place_and_one_way_to_sign_in() {
    let entra = json!({"entra": {"tenant_id": "t", "client_id": "c", "client_secret_env": "SECRET"}});
    let azure = with("providers.p.auth", entra.clone());
    let service = azure.providers["p"].token_service().unwrap();
    assert_eq!(service.endpoint.url(), "https://login.microsoftonline.com/t/oauth2/v2.0/token");
    let with_key = json!({"base_url": "https://llm.example", "api_key_env": "KEY", "auth": entra});
    assert_refusals(&[
        ("providers.p", json!({"kind": "bedrock", "auth": {"aws": {}}}), ".region", "us-east-1"),
        ("providers.p", json!({"kind": "bedrock", "region": "a/b"}), ".region", "us-east-1"),
        ("providers.p", json!({"kind": "bedrock", "region": "us-east-1"}), "", "needs a key, or"),
        ("providers.p", json!({"kind": "vertex", "api_key_env": "KEY"}), ".project", "my-project"),
        ("providers.p", with_key, ".auth", "the place of a key"),
        ("providers.p.region", json!("us-east-1"), "", "only to kind bedrock"),
        ("providers.p.project", json!("p"), "", "only to kind vertex"),
        ("providers.p.auth", json!({"aws": {}}), ".aws", "only to kind bedrock"),
        ("providers.p.auth", json!({"google": {}}), ".google", "only to kind vertex"),
        ("providers.p.auth", json!({"azure": {}}), "", "entra"),
        ("providers.p.auth", json!({"entra": {"tenant_id": "t", "client_id": "c"}}), ".entra", "client_secret_env"),
    ]);
}

#[test]
fn a_key_in_the_wrong_place_is_not_repeated() {
    for path in ["providers.p.api_key", "providers.p.api_keys", "tenants.t"] {
        let error = parse(&set(smallest(), path, json!("sk-secret"))).unwrap_err();
        assert!(error.field == path && !error.problem.contains("secret"), "{error}");
    }
}

#[test]
fn resume_may_be_the_false_that_yaml_makes_of_off() {
    assert_eq!(with("targets.small.resume", json!(false)).targets["small"].resume, Some(fusebox::config::Resume::Off));
}
