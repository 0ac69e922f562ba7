//! The changes that providers need in a JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::syntax::compose::{escape, put_item};
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::schema::{Members, Schema, keyword};
use crate::translate::changes::Changes;

const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// Neither OpenAI nor Claude enforces these.
#[rustfmt::skip]
const NEVER_ENFORCED: [&str; 15] = [
    "not", "if", "then", "else", "uniqueItems", "contains", "minContains", "maxContains", "patternProperties",
    "propertyNames", "minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "unevaluatedProperties",
];
/// Claude does not enforce these either.
#[rustfmt::skip]
const BOUNDS: [&str; 9] = [
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems",
    "maxItems",
];
/// Both know these formats of a string. Claude also knows `uri`.
const FORMATS: [&str; 9] = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

/// The keywords that only narrow or describe, so that a schema still has its shape without them.
pub(crate) fn details() -> impl Iterator<Item = &'static str> {
    let others = ["$schema", "$id", "additionalProperties", "default", "examples", "format", "pattern", "title"];
    others.into_iter().chain(BOUNDS).chain(NEVER_ENFORCED)
}

/// A tool's schema must describe an object, with no union at its root. The properties of a union's branches merge.
pub(crate) fn plain_object(schema: Json) -> Cow<str> {
    let [kind, properties, required, any, one, all] =
        schema.pick(["type", "properties", "required", "anyOf", "oneOf", "allOf"]);
    if kind.is("object") && properties.is_object() && [any, one, all].iter().all(|union| union.is_null()) {
        return schema.raw().into();
    }
    let mut names = BTreeSet::new();
    let mut merged = String::from("{");
    let mut merge = |properties| {
        Json::each_member(properties, &mut |key, value| {
            if names.insert(key.raw()) {
                put_item!(&mut merged, "{}:{}", key.raw(), value.raw());
            }
        });
    };
    merge(properties);
    for union in [any, one, all] {
        union.each(|branch| merge(branch.get("properties")));
    }
    let mut names = BTreeSet::new();
    let mut needed = String::from("[");
    let mut need = |list| {
        Json::each(list, |name| {
            if names.insert(name.raw()) {
                put_item!(&mut needed, "{}", name.raw());
            }
        });
    };
    need(required);
    all.each(|branch| need(branch.get("required")));

    let mut fields = Fields::of(schema);
    for name in UNIONS {
        fields.remove(name);
    }
    fields.set("type", "\"object\"");
    fields.set("properties", merged + "}");
    if needed.len() > 1 {
        fields.set("required", needed + "]");
    }
    fields.finish().into()
}

/// OpenAI enforces a schema only if it knows every keyword, and each object is closed and requires all its properties.
pub(crate) fn stays_strict(schema: Json, is_strict: bool, changes: &mut Changes) -> bool {
    if !is_strict {
        return false;
    }
    let mut stays = schema.get("properties").is_object();
    Schema::read(schema).each_schema(&mut |members| stays &= suits_openai(members));
    if !stays {
        changes.dropped("strict");
    }
    stays
}

fn suits_openai(members: &Members) -> bool {
    let plain = |name| keyword(members, name).map(Schema::plain).unwrap_or_default();
    let is_known =
        |(key, _): &(&str, _)| !NEVER_ENFORCED.contains(key) && !["oneOf", "allOf", "prefixItems"].contains(key);
    let mut required = 0;
    plain("required").each(|_| required += 1);
    let is_complete = match keyword(members, "properties") {
        Some(Schema::Named(properties)) => {
            properties.len() == required && plain("additionalProperties").raw() == "false"
        }
        _ => !plain("type").is("object"),
    };
    is_complete
        && members.iter().all(is_known)
        && (plain("$ref").is_null() || members.len() == 1)
        && (plain("format").is_null() || FORMATS.contains(&plain("format").escaped()))
}

/// The schema in the subset that Claude enforces. `None` if it has an object with free keys, which would come out empty.
pub(crate) fn for_claude(schema: Json, changes: &mut Changes) -> Option<String> {
    let mut tree = Schema::read(schema);
    let mut has_free_keys = false;
    tree.each_schema(&mut |members| {
        has_free_keys |= is_dictionary(members);
        loosen(members, changes);
        close(members, changes);
    });
    (!has_free_keys).then(|| tree.text())
}

fn is_dictionary(members: &Members) -> bool {
    let is_object = keyword(members, "type").is_some_and(|kind| kind.plain().raw().contains("\"object\""));
    let has_properties = matches!(keyword(members, "properties"), Some(Schema::Named(named)) if !named.is_empty());
    let is_closed = keyword(members, "additionalProperties").is_some_and(|more| more.plain().raw() == "false");
    let is_union = UNIONS.iter().any(|union| keyword(members, union).is_some());
    is_object && !has_properties && !is_union && (!is_closed || keyword(members, "patternProperties").is_some())
}

fn loosen(members: &mut Members, changes: &mut Changes) {
    let is_tuple = keyword(members, "prefixItems").is_some();
    members.retain(|(key, value)| {
        let format = value.plain().escaped();
        let is_unknown_format = *key == "format" && format != "uri" && !FORMATS.contains(&format);
        let is_kept = !NEVER_ENFORCED.contains(key) && !BOUNDS.contains(key) && !is_unknown_format;
        if !is_kept {
            changes.dropped(&format!("schema.{key}"));
        }
        is_kept && !(is_tuple && *key == "items")
    });
    for (key, value) in members {
        match (*key, &mut *value) {
            ("oneOf", _) => {
                changes.changed("schema.oneOf");
                *key = "anyOf";
            }
            // Each place in a tuple may hold what any of them does.
            ("prefixItems" | "items", Schema::List(places)) => {
                changes.changed(&format!("schema.{key}"));
                *value = Schema::Object(vec![("anyOf", Schema::List(std::mem::take(places)))]);
                *key = "items";
            }
            _ => {}
        }
    }
}

/// An answer with only the listed properties is still valid.
fn close(members: &mut Members, changes: &mut Changes) {
    const KEY: &str = "additionalProperties";
    let more = keyword(members, KEY).map(|more| more.plain().raw());
    if keyword(members, "properties").is_some() && more != Some("false") {
        changes.changed("schema.additionalProperties");
        members.retain(|(key, _)| *key != KEY);
        members.push((KEY, Schema::Plain(Json::new("false"))));
    }
}

/// Asks for JSON where nothing can enforce it. The text is escaped.
pub(crate) fn in_words(schema: Option<Json>) -> String {
    match schema {
        None => "Reply with one JSON object and nothing else: no comment and no code fence.".to_owned(),
        Some(schema) => format!(
            "Reply with JSON and nothing else: no comment and no code fence. It must be valid against this schema:\\n{}",
            escape(schema.raw())
        ),
    }
}
