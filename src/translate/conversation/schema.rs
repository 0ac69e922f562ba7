//! The changes that providers need in a JSON Schema. A request's nesting is bounded, and so is the recursion here.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::syntax::compose::put_item;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::skip::Dropped;

const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// Each level reads its part of a schema again, so deeper ones are left as written.
const DEEPEST: usize = 16;

#[rustfmt::skip]
const BOUNDS: [&str; 9] = [
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems",
    "maxItems",
];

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

/// Visits the schemas directly inside the member `key` of a schema.
fn each_inner<'a>(key: &str, value: Json<'a>, visit: &mut dyn FnMut(Json<'a>)) {
    match key {
        "properties" | "$defs" | "definitions" => value.each_member(&mut |_, inner| visit(inner)),
        "items" if value.is_object() => visit(value),
        "items" | "prefixItems" | "anyOf" | "oneOf" | "allOf" => value.each(visit),
        _ => {}
    }
}

/// OpenAI enforces a schema only if each of its objects is closed and requires all of its properties.
pub(crate) fn stays_strict(schema: Json, is_strict: bool, dropped: &mut Dropped) -> bool {
    let stays = is_strict && schema.get("properties").is_object() && requires_everything(schema, 0);
    if is_strict && !stays {
        dropped.add("strict");
    }
    stays
}

fn requires_everything(schema: Json, depth: usize) -> bool {
    let [properties, required, additional] = schema.pick(["properties", "required", "additionalProperties"]);
    let mut optional = 0_i64;
    let mut holds = depth < DEEPEST;
    properties.each_member(&mut |_, _| optional += 1);
    required.each(|_| optional -= 1);
    holds &= properties.is_null() || (optional == 0 && additional.raw() == "false");
    schema.each_member(&mut |key, value| {
        each_inner(key.escaped(), value, &mut |inner| holds = holds && requires_everything(inner, depth + 1));
    });
    holds
}

/// Claude enforces a schema only if each of its objects is closed, and no number, string or list has bounds.
pub(crate) fn closed(schema: Json, dropped: &mut Dropped) -> String {
    let mut patches = Patches::of(schema);
    close(&mut patches, schema, 0, dropped);
    patches.apply()
}

fn close<'a>(patches: &mut Patches<'a>, schema: Json<'a>, depth: usize, dropped: &mut Dropped) {
    let mut has_properties = false;
    let mut says_if_closed = false;
    patches.retain_members(schema, &mut |patches, key, value| {
        has_properties |= key == "properties";
        says_if_closed |= key == "additionalProperties";
        if depth < DEEPEST {
            each_inner(key, value, &mut |inner| close(patches, inner, depth + 1, dropped));
        }
        let is_bound = BOUNDS.contains(&key);
        if is_bound {
            dropped.add(&format!("schema.{key}"));
        }
        !is_bound
    });
    if has_properties && !says_if_closed {
        patches.append(schema, r#","additionalProperties":false"#.into());
    }
}
