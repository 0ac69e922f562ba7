//! Bytes that no rule touches reach the provider as the client wrote them.

use fastrand::Rng;
use fusebox::config::Api;
use serde_json::{Value, json};

use super::{body_for, json_of, parse, target, target_with};
use crate::test;

#[test]
fn only_the_top_level_model_changes() {
    let body = r#" { "tools":[] ,"schema" : {"z":1.0,"a":12345678901234567890123,"model":"nested","e":1E+2},
        "mod\u0065l"	:  "MODEL" , "messages":[{"content":"\"model\":\"x\" \u00e9 é \/ \ud83d"}],"n":-0,"n":1 }
    "#;
    for kind in ["compatible", "openai", "mistral"] {
        assert_eq!(body_for(&parse(Api::Chat, body), &target(kind), None), body.replace("MODEL", "m").as_bytes());
    }
}

#[test]
fn a_model_is_added_or_escaped_as_needed() {
    let target = target_with(Value::Null, json!({"model": "a\"b\\é"}));
    for (body, expected) in [("{}", "{M}"), ("\u{feff}{\"a\":1}", "{\"a\":1,M}"), ("{\"model\":null}\r\n", "{M}\r\n")] {
        let expected = expected.replace('M', r#""model":"a\"b\\é""#);
        assert_eq!(body_for(&parse(Api::Chat, body), &target, None), expected.as_bytes());
    }
}

#[test]
fn one_attempts_changes_do_not_reach_the_next() {
    let body = r#"{"model":"m","seed":1,"max_completion_tokens":5,"messages":[{"role":"developer"}]}"#;
    let request = parse(Api::Chat, body);
    let first = target_with(json!({"kind": "mistral"}), json!({"params": {"set": {"temperature": 0}}}));
    let expected = r#"{"model":"m","random_seed":1,"max_tokens":5,"messages":[{"role":"system"}],"temperature":0}"#;
    assert_eq!(body_for(&request, &first, None), expected.as_bytes());
    assert_eq!(body_for(&request, &target("compatible"), None), body.as_bytes());
}

fn space(rng: &mut Rng) -> &'static str {
    rng.choice(["", "", " ", "\n  ", "\r\n\t"]).unwrap()
}

fn joined(rng: &mut Rng, parts: &[String]) -> String {
    parts.iter().map(|part| format!("{}{part}{}", space(rng), space(rng))).collect::<Vec<_>>().join(",")
}

fn member(rng: &mut Rng, key: &str, depth: u8) -> String {
    format!("\"{key}\"{}:{}{}", space(rng), space(rng), value(rng, depth))
}

fn value(rng: &mut Rng, depth: u8) -> String {
    #[rustfmt::skip]
    const LEAVES: [&str; 12] = [
        "null", "true", "1.0", "-0", "1e3", "98765432109876543210", r#""""#, r#""\\""#, r#""\",\"model\":}""#,
        r#""é世🌍""#, r#""\ud83c\udf0d\n""#, r#""developer""#,
    ];
    let (shape, length) = (if depth == 0 { 0 } else { rng.u8(..3) }, rng.u8(..4));
    let mut part = |_| match (shape, rng.choice(["model", "stream", "z", "a", ""]).unwrap()) {
        (1, _) => value(rng, depth - 1),
        (_, key) => member(rng, key, depth.saturating_sub(1)),
    };
    let parts: Vec<String> = if shape == 0 { Vec::new() } else { (0..length).map(&mut part).collect() };
    match shape {
        0 => rng.choice(LEAVES).unwrap().into(),
        1 => format!("[{}]", joined(rng, &parts)),
        _ => format!("{{{}}}", joined(rng, &parts)),
    }
}

/// A body whose model is `MODEL`, and its other members as they are written.
fn random_body(seed: u64) -> (String, Vec<String>) {
    let rng = &mut Rng::with_seed(seed);
    let keys: Vec<_> = (0..rng.u8(..7)).map(|_| rng.choice(["a", "b", "c", "d", "tools", "é,"]).unwrap()).collect();
    let others: Vec<String> = keys.iter().map(|key| member(rng, key, 3)).collect();
    let mut members = others.clone();
    members.insert(rng.u8(..=others.len() as u8).into(), format!("\"model\":{}\"MODEL\"", space(rng)));
    (format!("{}{{{}}}{}", space(rng), joined(rng, &members), space(rng)), others)
}

#[test]
fn any_body_keeps_every_other_byte() {
    let target = target("compatible");
    for seed in 0..2000 {
        let (body, _) = random_body(seed);
        assert_eq!(body_for(&parse(Api::Chat, &body), &target, None), body.replace("MODEL", "m").as_bytes(), "{body}");
    }
}

#[test]
fn params_on_any_body_agree_with_editing_a_tree() {
    let target = target_with(Value::Null, json!({"params": {"drop": ["a"], "rename": {"b": "c"}, "set": {"d": [1]}}}));
    for seed in 0..2000 {
        let (body, members) = random_body(seed);
        let mut expected = json_of(body.as_bytes()).as_object().cloned().unwrap();
        expected.remove("a");
        if let Some(value) = expected.remove("b") {
            expected.insert("c".into(), value);
        }
        expected.extend([("d".into(), json!([1])), ("model".into(), json!("m"))]);

        let sent = String::from_utf8(body_for(&parse(Api::Chat, &body), &target, None)).unwrap();
        assert_eq!(json_of(sent.as_bytes()), Value::Object(expected), "{body}");
        for untouched in members.iter().filter(|member| member.starts_with("\"tools") || member.starts_with("\"é")) {
            assert!(sent.contains(untouched), "{body}");
        }
    }
}
