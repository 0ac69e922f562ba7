//! The check of joined JSON against a request's schema.

use fusebox::syntax::validate::is_valid;
use serde_json::{Value, json};

use crate::test;

#[test]
fn each_keyword_accepts_one_value_and_refuses_another() {
    let tree = json!({"$defs": {"a/b": {"items": {"$ref": "#"}, "type": "array"}}, "$ref": "#/$defs/a~1b"});
    let cases = [
        (json!({"type": "integer"}), json!(1.0), json!(1.5)),
        (json!({"type": ["string", "null"]}), Value::Null, json!(1)),
        (json!({"type": "STRING", "nullable": true}), Value::Null, json!(1)),
        (json!({"enum": [1, "a"]}), json!(1.0), json!("b")),
        (json!({"const": {"a": [1]}}), json!({"a": [1.0]}), json!({"a": [2]})),
        (tree, json!([[], [[]]]), json!([[1]])),
        (json!({"allOf": [{"minimum": 1}, {"exclusiveMaximum": 3}]}), json!(1), json!(3)),
        (json!({"anyOf": [{"maximum": 1}, {"multipleOf": 0.1}]}), json!(1.3), json!(1.35)),
        (json!({"oneOf": [{"minimum": 1}, {"minimum": 2}]}), json!(1), json!(2)),
        (json!({"not": {"minimum": 1, "exclusiveMinimum": true}}), json!(1), json!(2)),
        (json!({"if": {"type": "string"}, "then": {"maxLength": 1}, "else": false}), json!("é"), json!("ab")),
        (json!({"pattern": "^\\d{3}-[a-z]+$", "format": "email"}), json!("123-a"), json!("12-a")),
        (json!({"prefixItems": [true], "items": false, "minItems": 1}), json!([1]), json!([1, 2])),
        (json!({"items": [true], "additionalItems": {"type": "null"}}), json!([1, null]), json!([1, 2])),
        (json!({"uniqueItems": true}), json!([1, 2]), json!([1, 1.0])),
        (json!({"contains": {"const": 1}, "maxContains": 1}), json!([1, 2]), json!([1, 1])),
        (json!({"required": ["a"], "properties": {"a": {"type": "null"}}}), json!({"a": null}), json!({"b": null})),
        (json!({"patternProperties": {"^x": true}, "additionalProperties": false}), json!({"xy": 1}), json!({"y": 1})),
        (json!({"propertyNames": {"maxLength": 1}, "maxProperties": 1}), json!({"a": 1}), json!({"ab": 1})),
        (json!({"dependentRequired": {"a": ["b"]}}), json!({"c": 1}), json!({"a": 1})),
    ];
    for (schema, valid, invalid) in cases {
        assert!(is_valid(&valid, &schema) && !is_valid(&invalid, &schema), "{schema}");
    }
}

#[test]
fn what_cannot_be_checked_is_invalid() {
    let doubling = (0..40).map(|level| {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        (level.to_string(), json!({"allOf": [next, next]}))
    });
    let defs: Value = doubling.chain([("40".to_owned(), json!(true))]).collect();
    let schemas = [
        json!({"$ref": "#"}),
        json!({"$ref": "https://schemas.example/a"}),
        json!({"not": {"pattern": "(?=b)"}}),
        json!({"pattern": "(a{1000}){1000}|a"}),
        json!({"unevaluatedProperties": false}),
        json!({"$defs": defs, "$ref": "#/$defs/0"}),
    ];
    schemas.iter().for_each(|schema| assert!(!is_valid(&json!("a"), schema), "{schema}"));
}

#[test]
fn a_pattern_is_matched_only_where_that_is_quick() {
    let ids = Value::from(vec!["123e4567-e89b-12d3-a456-426614174000"; 500]);
    assert!(is_valid(&ids, &json!({"items": {"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}})));
    let nested = json!({"pattern": "([a-z ]{1,80}\n?){1,100}$"});
    assert!(is_valid(&json!("a few words"), &nested) && !is_valid(&json!("word ".repeat(800)), &nested));
}
