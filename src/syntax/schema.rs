//! A JSON Schema as a tree, read in one pass. Only what holds further schemas is opened; all else stays as written.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::json::Json;

/// Their values hold schemas under names that the author chose.
const OF_NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const OF_SCHEMAS: [&str; 6] = ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"];

/// A key as it is written, without its quotes, and its value.
pub(crate) type Members<'a> = Vec<(&'a str, Schema<'a>)>;

pub(crate) enum Schema<'a> {
    /// One schema, by its keywords.
    Object(Members<'a>),
    /// Several, by name.
    Named(Members<'a>),
    List(Vec<Schema<'a>>),
    Plain(Json<'a>),
}

impl<'a> Schema<'a> {
    /// What is no schema stays plain, for the provider to judge.
    pub(crate) fn read(json: Json<'a>) -> Self {
        serde_json::from_str(json.raw()).unwrap_or(Self::Plain(json))
    }

    /// Visits the keywords of each schema, the inner ones first. A request's nesting is bounded, and so is this.
    pub(crate) fn each_schema(&mut self, visit: &mut dyn FnMut(&mut Members<'a>)) {
        match self {
            Self::Object(members) => {
                members.iter_mut().for_each(|(_, inner)| inner.each_schema(visit));
                visit(members);
            }
            Self::Named(members) => members.iter_mut().for_each(|(_, inner)| inner.each_schema(visit)),
            Self::List(items) => items.iter_mut().for_each(|inner| inner.each_schema(visit)),
            Self::Plain(_) => {}
        }
    }

    /// `null` for anything that was opened.
    pub(crate) fn plain(&self) -> Json<'a> {
        if let Self::Plain(json) = self { *json } else { Json::default() }
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }

    fn write(&self, out: &mut String) {
        match self {
            Self::Plain(json) => out.push_str(json.raw()),
            Self::Object(members) | Self::Named(members) => {
                out.push('{');
                for (position, (key, value)) in members.iter().enumerate() {
                    out.extend([if position == 0 { "\"" } else { ",\"" }, key, "\":"]);
                    value.write(out);
                }
                out.push('}');
            }
            Self::List(items) => {
                out.push('[');
                for (position, item) in items.iter().enumerate() {
                    out.push_str(if position == 0 { "" } else { "," });
                    item.write(out);
                }
                out.push(']');
            }
        }
    }
}

pub(crate) fn keyword<'m, 'a>(members: &'m Members<'a>, name: &str) -> Option<&'m Schema<'a>> {
    members.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value)
}

impl<'a> Deserialize<'a> for Schema<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Reader { is_named: false, lifetime: PhantomData })
    }
}

struct NamedSchemas<'a>(Schema<'a>);

impl<'a> Deserialize<'a> for NamedSchemas<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Reader { is_named: true, lifetime: PhantomData }).map(Self)
    }
}

struct Reader<'a> {
    is_named: bool,
    lifetime: PhantomData<&'a ()>,
}

impl<'a> Visitor<'a> for Reader<'a> {
    type Value = Schema<'a>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a schema")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Schema<'a>, E> {
        Ok(Schema::Plain(Json::new(if value { "true" } else { "false" })))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Schema<'a>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Schema::List)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Schema<'a>, A::Error> {
        let mut members = Members::new();
        while let Some(key) = entries.next_key::<&RawValue>()? {
            let key = Json::new(key.get()).escaped();
            let value = if self.is_named || OF_SCHEMAS.contains(&key) {
                entries.next_value()?
            } else if OF_NAMED_SCHEMAS.contains(&key) {
                entries.next_value::<NamedSchemas>()?.0
            } else {
                Schema::Plain(Json::new(entries.next_value::<&RawValue>()?.get()))
            };
            members.push((key, value));
        }
        Ok(if self.is_named { Schema::Named(members) } else { Schema::Object(members) })
    }
}
