//! The import of a LiteLLM file: the same each time, with no key in what it prints, and no empty value.

#![no_main]

use fusebox::config::Config;
use fusebox::litellm::{ImportNotes, convert};
use serde_json::{Map, Value};

const KEY: &str = "sk-0f3a9c-only-in-keys";

/// Gives every key in the file a value that no other setting has.
fn plant_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(plant_keys),
        Value::Object(members) => members.iter_mut().for_each(|(name, inner)| match name.as_str() {
            "api_key" | "master_key" | "client_secret" | "Authorization" if inner.is_string() => *inner = KEY.into(),
            _ => plant_keys(inner),
        }),
        _ => {}
    }
}

fn import(file: Value) -> (Option<Value>, Vec<String>) {
    let notes = ImportNotes::default();
    let sections = convert(file, |name| name.ends_with("_BASE").then(|| "https://llm.example/v1".to_owned()), &notes);
    let document =
        sections.ok().map(|all| Map::from_iter(all.into_iter().map(|(key, it)| (key.to_owned(), it))).into());
    (document, notes.into_lines())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut file) = serde_saphyr::from_slice::<Value>(input) else { return };
    if file.to_string().contains(KEY) {
        return;
    }
    plant_keys(&mut file);
    let imported = import(file.clone());
    assert_eq!(imported, import(file));
    assert!(!format!("{imported:?}").contains(KEY), "a key was printed");
    if let Some(Err(error)) = imported.0.map(|document| Config::parse(document.to_string().as_bytes())) {
        assert!(!error.problem.contains("has no value") && !error.problem.contains("unknown key"), "{error}");
    }
});
