//! Checks a value against a JSON Schema. The libraries for that would add a third or more to the module.
//!
//! It errs on the side of refusal: a keyword or a reference that it cannot check makes the value invalid.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use regex_lite::{Regex, RegexBuilder};
use serde_json::{Map, Value};

/// The schema is the client's, and the worker has other streams.
const MOST_STEPS: usize = 1 << 20;
const DEEPEST: usize = 128;
/// A search may visit each state of a pattern for each byte of a text.
const STATE_VISITS_PER_STEP: usize = 16;
const SMALLEST_STATE_BYTES: usize = 16;

pub fn is_valid(value: &Value, schema: &Value) -> bool {
    Validator { root: schema, steps_left: Cell::new(MOST_STEPS), regexes: RefCell::default() }.check(value, schema, 0)
        == Some(true)
}

struct Validator<'s> {
    root: &'s Value,
    steps_left: Cell<usize>,
    regexes: RefCell<BTreeMap<String, (Regex, usize)>>,
}

/// Each check returns `None` where it cannot tell.
impl Validator<'_> {
    fn spend(&self, steps: usize) -> Option<()> {
        self.steps_left.set(self.steps_left.get().checked_sub(steps)?);
        Some(())
    }

    fn check(&self, value: &Value, schema: &Value, depth: usize) -> Option<bool> {
        self.spend(1).filter(|()| depth < DEEPEST)?;
        let Some(schema) = schema.as_object() else { return schema.as_bool() };
        if value.is_null() && schema.get("nullable") == Some(&Value::Bool(true)) {
            return Some(true);
        }
        all(&mut schema.iter().map(|(keyword, rule)| self.check_keyword(value, (keyword, rule), schema, depth + 1)))
    }

    fn check_keyword(
        &self,
        value: &Value,
        (keyword, rule): (&str, &Value),
        schema: &Map<String, Value>,
        depth: usize,
    ) -> Option<bool> {
        self.spend(1)?;
        let passed = |list: &Value| {
            let mut outcomes = list.as_array()?.iter().map(|inner| self.check(value, inner, depth));
            outcomes.try_fold(0, |count, outcome| Some(count + usize::from(outcome?)))
        };
        match (keyword, value) {
            ("type", _) => {
                let names = rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice);
                self.spend(names.len())?;
                Some(names.iter().filter_map(Value::as_str).any(|name| has_type(value, name)))
            }
            ("const", _) => self.is_equal(value, rule),
            ("enum", _) => {
                all(&mut rule.as_array()?.iter().map(|it| Some(!self.is_equal(value, it)?))).map(|none| !none)
            }
            ("$ref", _) => self.check(value, self.resolve(rule.as_str()?)?, depth),
            ("allOf", _) => all(&mut rule.as_array()?.iter().map(|inner| self.check(value, inner, depth))),
            ("anyOf", _) => {
                all(&mut rule.as_array()?.iter().map(|it| Some(!self.check(value, it, depth)?))).map(|none| !none)
            }
            ("oneOf", _) => Some(passed(rule)? == 1),
            ("not", _) => Some(!self.check(value, rule, depth)?),
            ("if", _) => {
                let branch = schema.get(if self.check(value, rule, depth)? { "then" } else { "else" });
                branch.map_or(Some(true), |branch| self.check(value, branch, depth))
            }
            // An inner `$id` changes what references mean.
            ("$id", _) if !self.root.as_object().is_some_and(|root| std::ptr::eq(root, schema)) => None,
            ("$dynamicRef" | "$recursiveRef" | "unevaluatedItems" | "unevaluatedProperties", _) => None,
            (_, Value::Number(number)) => check_number(number.as_f64()?, (keyword, rule), schema),
            ("minLength" | "maxLength", Value::String(text)) => {
                self.spend(text.len() / 256)?;
                is_within(text.chars().count(), keyword, rule)
            }
            ("pattern", Value::String(text)) => self.matches(text, rule.as_str()?),
            (_, Value::Array(items)) => self.check_array(items, (keyword, rule), schema, depth),
            (_, Value::Object(members)) => self.check_object((value, members), (keyword, rule), schema, depth),
            _ => Some(true),
        }
    }

    fn check_array(
        &self,
        items: &[Value],
        (keyword, rule): (&str, &Value),
        schema: &Map<String, Value>,
        depth: usize,
    ) -> Option<bool> {
        let listed = |keyword| schema.get(keyword).and_then(Value::as_array).map(Vec::len);
        let each_from = |first| all(&mut items.iter().skip(first).map(|item| self.check(item, rule, depth)));
        match (keyword, rule) {
            ("minItems" | "maxItems", _) => is_within(items.len(), keyword, rule),
            ("prefixItems" | "items", Value::Array(schemas)) => {
                all(&mut items.iter().zip(schemas).map(|(item, inner)| self.check(item, inner, depth)))
            }
            ("items", _) => each_from(listed("prefixItems").unwrap_or(0)),
            ("additionalItems", _) => listed("items").map_or(Some(true), each_from),
            ("uniqueItems", Value::Bool(true)) => {
                let mut pairs = items.iter().enumerate().flat_map(|(at, a)| items.iter().take(at).map(move |b| (a, b)));
                all(&mut pairs.by_ref().map(|(a, b)| Some(!self.is_equal(a, b)?)))
            }
            ("contains", _) => {
                let found =
                    items.iter().try_fold(0, |sum, it| Some(sum + usize::from(self.check(it, rule, depth)?)))?;
                let bound = |keyword| schema.get(keyword).map(|rule| is_within(found, keyword, rule));
                Some(bound("minContains").unwrap_or(Some(found > 0))? && bound("maxContains").unwrap_or(Some(true))?)
            }
            _ => Some(true),
        }
    }

    fn check_object(
        &self,
        (value, members): (&Value, &Map<String, Value>),
        (keyword, rule): (&str, &Value),
        schema: &Map<String, Value>,
        depth: usize,
    ) -> Option<bool> {
        let has_all = |names: &Value| {
            let names = names.as_array()?;
            self.spend(names.len())?;
            all(&mut names.iter().map(|name| Some(members.contains_key(name.as_str()?))))
        };
        let each_rule = |check: &dyn Fn(&String, &Value) -> Option<bool>| {
            all(&mut rule.as_object()?.iter().map(|(name, inner)| self.spend(1).and_then(|()| check(name, inner))))
        };
        let each_member = |check: &dyn Fn(&String, &Value) -> Option<bool>| {
            all(&mut members.iter().map(|(name, member)| self.spend(1).and_then(|()| check(name, member))))
        };
        match keyword {
            "minProperties" | "maxProperties" => is_within(members.len(), keyword, rule),
            "required" => has_all(rule),
            "properties" => {
                each_rule(&|name, inner| members.get(name).map_or(Some(true), |it| self.check(it, inner, depth)))
            }
            "patternProperties" => each_rule(&|pattern, inner| {
                each_member(&|name, member| Some(!self.matches(name, pattern)? || self.check(member, inner, depth)?))
            }),
            "additionalProperties" => {
                each_member(&|name, member| Some(self.is_listed(name, schema)? || self.check(member, rule, depth)?))
            }
            "propertyNames" => each_member(&|name, _| self.check(&Value::from(name.as_str()), rule, depth)),
            "dependencies" | "dependentRequired" | "dependentSchemas" => each_rule(&|name, inner| match inner {
                _ if !members.contains_key(name) => Some(true),
                Value::Array(_) => has_all(inner),
                _ => self.check(value, inner, depth),
            }),
            _ => Some(true),
        }
    }

    fn is_listed(&self, name: &str, schema: &Map<String, Value>) -> Option<bool> {
        let is_named = schema.get("properties").is_some_and(|named| named.get(name).is_some());
        let patterns = schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
        Some(is_named || !all(&mut patterns.map(|pattern| Some(!self.matches(name, pattern)?)))?)
    }

    fn matches(&self, text: &str, pattern: &str) -> Option<bool> {
        let mut regexes = self.regexes.try_borrow_mut().ok()?;
        self.spend(pattern.len() / 16)?;
        if !regexes.contains_key(pattern) {
            regexes.insert(pattern.to_owned(), self.compile(pattern)?);
        }
        let (regex, states) = regexes.get(pattern)?;
        self.spend(states.saturating_mul(text.len() + 1) / STATE_VISITS_PER_STEP)?;
        Some(regex.is_match(text))
    }

    /// With the most states that it can have. Only the limit under which it compiles tells that.
    fn compile(&self, pattern: &str) -> Option<(Regex, usize)> {
        (4..=16).map(|power| 1 << power).find_map(|states: usize| {
            self.spend(states + pattern.len())?;
            Some((RegexBuilder::new(pattern).size_limit(states * SMALLEST_STATE_BYTES).build().ok()?, states))
        })
    }

    /// Only a place in the same schema is followed.
    fn resolve(&self, reference: &str) -> Option<&Value> {
        self.spend(reference.len() / 16)?;
        self.root.pointer(&percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
    }

    /// To a schema, `1` and `1.0` are the same number.
    fn is_equal(&self, a: &Value, b: &Value) -> Option<bool> {
        self.spend(1 + a.as_str().map_or(0, |text| text.len() / 1024))?;
        match (a, b) {
            (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => Some(a.as_f64() == b.as_f64()),
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                all(&mut a.iter().zip(b).map(|(a, b)| self.is_equal(a, b)))
            }
            (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
                all(&mut a.iter().map(|(name, a)| b.get(name).map_or(Some(false), |b| self.is_equal(a, b))))
            }
            _ => Some(a == b),
        }
    }
}

/// Stops at the first check that does not pass.
fn all(checks: &mut dyn Iterator<Item = Option<bool>>) -> Option<bool> {
    Iterator::find(&mut &mut *checks, |outcome| *outcome != Some(true)).unwrap_or(Some(true))
}

/// Gemini's schemas write the names in capitals.
fn has_type(value: &Value, name: &str) -> bool {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let own = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    name.eq_ignore_ascii_case(own) || (is_whole && name.eq_ignore_ascii_case("integer"))
}

fn is_within(count: usize, keyword: &str, bound: &Value) -> Option<bool> {
    let (count, bound) = (count as f64, bound.as_f64()?);
    Some(if keyword.starts_with("min") { count >= bound } else { count <= bound })
}

fn check_number(number: f64, (keyword, rule): (&str, &Value), schema: &Map<String, Value>) -> Option<bool> {
    // In old drafts, a flag makes the plain bound exclusive.
    let exclusive = |plain| match rule {
        Value::Bool(flag) => schema.get(plain).filter(|_| *flag).and_then(Value::as_f64),
        _ => rule.as_f64(),
    };
    Some(match keyword {
        "minimum" => number >= rule.as_f64()?,
        "maximum" => number <= rule.as_f64()?,
        "exclusiveMinimum" => exclusive("minimum").is_none_or(|bound| number > bound),
        "exclusiveMaximum" => exclusive("maximum").is_none_or(|bound| number < bound),
        "multipleOf" => {
            let times = number / rule.as_f64()?;
            (times - times.round()).abs() <= 4.0 * f64::EPSILON * times.abs()
        }
        _ => true,
    })
}
