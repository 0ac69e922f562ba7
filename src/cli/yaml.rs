//! Reads YAML as the JSON that it stands for, and remembers the line of each field.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{Options, Spanned};

/// Unlike a `Value`, it keeps the order of keys.
pub enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    /// An error never shows the text around it, which may hold a key.
    pub fn read(bytes: &[u8], mut options: Options) -> Result<Self, serde_saphyr::Error> {
        options.with_snippet = false;
        serde_saphyr::from_reader_with_options(bytes, options)
    }

    /// The line of a field such as `routes.a.targets[1]`, or else of the nearest one that holds it.
    pub fn line_of(&self, field: &str) -> Option<u64> {
        let mut lines = BTreeMap::new();
        self.add_lines("", &mut lines);
        let holders = field.rmatch_indices(['.', '[', ':']).filter_map(|(end, _)| field.get(..end));
        [field].into_iter().chain(holders).find_map(|field| lines.get(field).copied())
    }

    fn add_lines(&self, at: &str, lines: &mut BTreeMap<String, u64>) {
        let mut add = |field: String, line, node: &Self| {
            node.add_lines(&field, lines);
            lines.insert(field, line);
        };
        let dot = if at.is_empty() { "" } else { "." };
        match self {
            Self::Scalar(_) => {}
            Self::List(items) => {
                for (position, item) in items.iter().enumerate() {
                    add(format!("{at}[{position}]"), item.defined.line(), &item.value);
                }
            }
            Self::Map(entries) => {
                for (key, node) in entries {
                    add(format!("{at}{dot}{}", key.value), key.defined.line(), node);
                }
            }
        }
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Scalar(value) => value.serialize(out),
            Self::List(items) => out.collect_seq(items.iter().map(|item| &item.value)),
            Self::Map(entries) => out.collect_map(entries.iter().map(|(key, node)| (&key.value, node))),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
