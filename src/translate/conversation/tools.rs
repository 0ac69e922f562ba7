//! The tools that a request offers, all as plain functions with names that every provider accepts.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::schema;
use crate::provider::kinds::ToolIds;
use crate::syntax::compose::{Escaped, put};
use crate::syntax::json::Json;
use crate::translate::changes::Changes;
use crate::translate::skip::Skip;

const MOST_TOOLS: usize = 4096;
/// In bytes, for all of them.
pub(crate) const LONGEST_TOOLS: usize = 4 << 20;
const LONGEST_NAME: usize = 64;
/// A namespace is written once and copied for each of its tools.
const LONGEST_NAMESPACE: usize = 256;
/// The namespace of the tools that name none.
const DEFAULT_NAMESPACE: &str = "functions";
pub(crate) const ONE_INPUT: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}"#;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    /// A name that `flat_name` gave.
    Named(String),
}

impl ToolChoice {
    /// Reads the words that OpenAI's APIs use.
    pub(crate) fn from_word(word: Json) -> Result<Self, Skip> {
        match word.escaped() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "required" | "any" => Ok(Self::Required),
            _ if word.is_null() => Ok(Self::Auto),
            _ => Err(Skip::invalid("tool_choice", "must be auto, none, required or a tool")),
        }
    }
}

#[derive(Default)]
pub(crate) struct Tool<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub description: Escaped<'a>,
    pub schema: Json<'a>,
    pub is_strict: bool,
    /// It takes free text, and is offered as a function with one string argument.
    pub is_custom: bool,
    /// The model sees it only once the history has named it.
    pub is_deferred: bool,
    /// Its `cache_control`.
    pub cache_mark: Json<'a>,
}

impl Tool<'_> {
    pub(crate) fn flat_name(&self) -> Escaped<'_> {
        flat_name(self.namespace, self.name)
    }

    /// Writes the members that every API has. `schema_key` is the API's name for the schema.
    pub(crate) fn write(&self, out: &mut String, schema_key: &str) {
        put!(out, r#""name":"{}","#, self.flat_name());
        if !self.description.is_empty() {
            put!(out, r#""description":"{}","#, self.description);
        }
        put!(out, r#""{schema_key}":{}"#, schema::plain_object(self.schema));
    }

    /// Whether OpenAI can be asked to enforce the schema.
    pub(crate) fn stays_strict(&self, changes: &mut Changes) -> bool {
        schema::stays_strict(self.schema, self.is_strict, changes)
    }
}

/// The name that a provider sees. It depends on nothing else in the request, so it is the same in every turn.
pub(crate) fn flat_name<'a>(namespace: &str, name: &'a str) -> Escaped<'a> {
    let joined: Escaped =
        if matches!(namespace, "" | DEFAULT_NAMESPACE) { name.into() } else { format!("{namespace}__{name}").into() };
    if (1..=LONGEST_NAME).contains(&joined.len()) && ToolIds::WordCharacters.accepts(&joined) {
        return joined;
    }
    let safe = joined.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' });
    format!("{}_{:08x}", safe.take(LONGEST_NAME - 9).collect::<String>(), xxh3_64(joined.as_bytes()) as u32).into()
}

/// A tool as the client knows it.
#[derive(Clone, Default)]
pub(crate) struct ClientTool {
    pub namespace: String,
    pub name: String,
    pub is_custom: bool,
}

/// By flat name, the tools that a provider knows differently from the client.
pub(crate) type ClientTools = BTreeMap<String, ClientTool>;

#[derive(Default)]
pub(crate) struct Tools<'a> {
    list: Vec<Tool<'a>>,
    positions: BTreeMap<String, usize>,
    loaded: BTreeSet<&'a str>,
    schema_bytes: usize,
    /// Tools that only the client's own vendor can run were left out.
    pub has_hosted: bool,
    /// The tool that would find deferred ones was among those, so all of them are offered.
    pub offers_deferred: bool,
}

impl<'a> Tools<'a> {
    /// A later definition of a tool replaces an earlier one.
    pub(crate) fn add(&mut self, tool: Tool<'a>) -> Result<(), Skip> {
        if !tool.schema.is_object() && !tool.schema.is_null() {
            return Err(Skip::invalid("", "needs a schema that is an object"));
        }
        self.schema_bytes += tool.schema.raw().len();
        if self.schema_bytes > LONGEST_TOOLS {
            return Err(Skip::invalid("", "is past the 4 MiB of tools that are translated"));
        }
        if tool.namespace.len() > LONGEST_NAMESPACE {
            return Err(Skip::invalid("", "is in a namespace whose name is longer than 256 bytes"));
        }
        let position = *self.positions.entry(tool.flat_name().into_owned()).or_insert(self.list.len());
        match self.list.get_mut(position) {
            Some(earlier) if earlier.name == tool.name => *earlier = tool,
            Some(_) => return Err(Skip::invalid("name", "is another tool's too, once joined to its namespace")),
            None if position < MOST_TOOLS => self.list.push(tool),
            None => return Err(Skip::invalid("", "is past the 4,096 tools that are translated")),
        }
        Ok(())
    }

    pub(crate) fn leave_out(&mut self, name: &str, changes: &mut Changes) {
        changes.dropped(name);
        self.has_hosted = true;
        self.offers_deferred |= name.starts_with("tool_search");
    }

    /// Notes that the history names a deferred tool.
    pub(crate) fn load(&mut self, name: &'a str) {
        if self.loaded.len() < MOST_TOOLS {
            self.loaded.insert(name);
        }
    }

    pub(crate) fn offered(&self) -> impl Iterator<Item = &Tool<'a>> {
        self.list.iter().filter(|tool| !tool.is_deferred || self.offers_deferred || self.loaded.contains(tool.name))
    }

    pub(crate) fn cache_marks(&mut self) -> impl Iterator<Item = &mut Json<'a>> {
        self.list.iter_mut().map(|tool| &mut tool.cache_mark).filter(|mark| mark.is_object())
    }

    pub(crate) fn any_offered(&self) -> bool {
        self.offered().next().is_some()
    }

    /// A call that the request forces must be one that the target can make. And a model that has lost every tool, such as
    /// a web search, would answer from memory.
    pub(crate) fn check(&self, choice: &ToolChoice) -> Result<(), Skip> {
        if self.has_hosted && !self.any_offered() && *choice == ToolChoice::Auto {
            return Err(Skip::unsupported("tools"));
        }
        let is_possible = match choice {
            ToolChoice::Auto | ToolChoice::None => true,
            ToolChoice::Required => self.any_offered(),
            ToolChoice::Named(name) => self.offered().any(|tool| tool.flat_name() == *name),
        };
        match (is_possible, self.has_hosted) {
            (true, _) => Ok(()),
            (false, true) => Err(Skip::unsupported("tool_choice")),
            (false, false) => Err(Skip::invalid("tool_choice", "forces a tool that the request does not offer")),
        }
    }

    pub(crate) fn as_the_client_knows_them(&self) -> ClientTools {
        let mut tools = ClientTools::new();
        for tool in self
            .list
            .iter()
            .filter(|tool| tool.is_custom || !tool.namespace.is_empty() || tool.flat_name() != tool.name)
        {
            let known =
                ClientTool { namespace: tool.namespace.into(), name: tool.name.into(), is_custom: tool.is_custom };
            tools.insert(tool.flat_name().into_owned(), known);
        }
        tools
    }
}
