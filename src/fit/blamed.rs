//! Which parts of a request a refusal blames: those whose names stand in it.

use std::cmp::Reverse;

use super::classes::{Class, class_of};
use super::fitting::Fitting;
use super::mend::FieldPath;
use super::refusal_text::{Emphasis, Mention, RefusalText, spelling};
use crate::catalog::Ability;
use crate::syntax::json::Json;
use crate::translate::conversation::schema;

/// A shorter value, or name of an inner field, would stand in a refusal by chance.
const SHORTEST_VALUE: usize = 3;

/// The names of what is no single field, as `spelling` gives them. Of two abilities, the milder form is first.
#[rustfmt::skip]
const NAMES_OF_ABILITIES: &[(&[&str], &[Ability])] = &[
    (&["image", "images", "imageurl", "inputimage", "vision", "multimodal"], &[Ability::Images]),
    (&["pdf", "file", "files", "filedata", "inputfile", "document", "documenturl"], &[Ability::Pdf]),
    (&["audio", "inputaudio"], &[Ability::Audio]),
    (&["system", "developer", "role", "roles"], &[Ability::SystemMessages]),
    (&["toolcallid", "toolcallids", "toolcallsid"], &[Ability::ForeignIds]),
    (&["toolchoice"], &[Ability::ForcedTools]),
    (&["strict", "tools", "parameters", "inputschema"], &[Ability::StrictSchemas]),
    (
        &["responseformat", "outputformat", "format", "jsonschema", "jsonobject", "schema", "structuredoutputs"],
        &[Ability::StrictSchemas, Ability::JsonSchema],
    ),
];

pub(super) enum Part<'a> {
    Field {
        path: FieldPath,
        class: Class,
        value: Json<'a>,
    },
    Ability(Ability),
    /// Of the schemas of tools.
    Keyword(&'static str),
}

pub(super) struct Suspect<'a> {
    pub part: Part<'a>,
    pub mention: Mention,
    /// How many of the fields around it are named too.
    named_parents: usize,
}

impl Fitting<'_> {
    /// The likeliest first.
    pub(super) fn suspects(&self, text: &RefusalText) -> Vec<Suspect<'_>> {
        let mut suspects = Vec::new();
        let mut add = |part, mention: Option<Mention>, named_parents| {
            suspects.extend(mention.map(|mention| Suspect { part, mention, named_parents }));
        };
        let tools = self.fields.get("tools").raw();
        for keyword in schema::details() {
            // A keyword such as `maximum` is an ordinary word too.
            let mention = text.mention(&spelling(keyword)).filter(|mention| mention.emphasis > Emphasis::Plain);
            add(Part::Keyword(keyword), mention.filter(|_| tools.contains(keyword)), 1);
        }
        for (path, value) in self.paths() {
            let named_parents = path.iter().rev().skip(1).filter(|name| text.mentions(&spelling(name))).count();
            let mention = mention_of_field(text, &path, value, named_parents);
            add(Part::Field { class: class_of(self.api, &path, value), path, value }, mention, named_parents);
        }
        for (names, abilities) in NAMES_OF_ABILITIES {
            let mention =
                names.iter().filter_map(|name| text.mention(name)).max_by_key(|it| (it.emphasis, Reverse(it.position)));
            abilities.iter().for_each(|ability| add(Part::Ability(*ability), mention, 0));
        }
        suspects.sort_by_key(|it| (Reverse(it.mention.emphasis), Reverse(it.named_parents), it.mention.position));
        suspects
    }
}

fn mention_of_field(text: &RefusalText, path: &[String], value: Json, named_parents: usize) -> Option<Mention> {
    let own_name = spelling(path.last()?);
    let by_name =
        text.mention(&own_name).filter(|it| own_name.len() >= SHORTEST_VALUE || it.emphasis > Emphasis::Plain);
    if path.len() > 1 && named_parents == 0 {
        let by_whole_path = text.mention(&spelling(&path.concat()));
        let weaker =
            |mention: Mention| Mention { emphasis: mention.emphasis.min(Emphasis::Marked), position: usize::MAX - 1 };
        return by_whole_path.or(by_name.map(weaker)).or_else(|| mention_of_value(text, path, value));
    }
    by_name.or_else(|| mention_of_value(text, path, value))
}

/// Some refusals quote only the value.
fn mention_of_value(text: &RefusalText, path: &[String], value: Json) -> Option<Mention> {
    let is_word = (SHORTEST_VALUE..=32).contains(&value.string_len()) && !super::fitting::is_in_prompt(path);
    let mention = is_word.then(|| text.mention(&spelling(value.escaped()))).flatten()?;
    (mention.emphasis > Emphasis::Plain).then_some(Mention { emphasis: Emphasis::Plain, position: usize::MAX })
}
