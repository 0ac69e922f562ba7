//! For each ability, the form of a request that does not need it. Where there is none, the target is skipped.

use super::fitting::Fitting;
use crate::catalog::Ability;
use crate::config::Api;
use crate::syntax::json::Json;
use crate::syntax::path::each_at;
use crate::syntax::schema::Schema;
use crate::translate::conversation::schema::in_words;
use crate::translate::conversation::tools::LONGEST_TOOLS;
use crate::translate::skip::Skip;

const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
/// Every piece of the answer is searched for each sequence.
const MOST_STOPS: usize = 32;
const LONGEST_STOP: usize = 256;
/// A schema in words is part of the prompt.
const LONGEST_SCHEMA_IN_WORDS: usize = 1 << 20;

impl Fitting<'_> {
    pub(super) fn do_without(&mut self, ability: Ability) -> Result<(), Skip> {
        let history = self.protocol.facts().history_field;
        match ability {
            Ability::Images | Ability::Pdf | Ability::Audio => self.do_without_media(ability)?,
            Ability::Tools if self.fields.get("tools").is_set() => return Err(Skip::beyond_model("tools")),
            Ability::ForcedTools => self.ask_for_call_in_words()?,
            Ability::JsonSchema => self.ask_for_json_in_words()?,
            Ability::StrictSchemas => self.loosen_schemas(),
            Ability::Stop => self.take_over_stops()?,
            Ability::Sampling => self.drop_sampling(),
            Ability::Verbosity => self.drop_field(self.layout().verbosity),
            Ability::Effort => self.drop_effort(),
            Ability::AdaptiveThinking | Ability::ThinkingBudget => self.change_thinking(ability),
            Ability::SystemMessages
                if self.may_edit_prompt() && self.protocol.join_system_messages(&mut self.fields) =>
            {
                self.note_rewritten(history)
            }
            Ability::ForeignIds if self.may_edit_prompt() && self.protocol.replace_call_ids(&mut self.fields) => {
                self.note_rewritten(history)
            }
            Ability::Tools | Ability::SystemMessages | Ability::ForeignIds | Ability::Chat | Ability::ToolsInChat => {}
        }
        Ok(())
    }

    /// For a change that is the same whatever the values are.
    fn note_rewritten(&mut self, name: &str) {
        self.touched.add(name);
        let is_history = name == self.protocol.facts().history_field;
        self.changes.changed(if is_history { self.request.protocol().facts().history_field } else { name });
    }

    fn drop_sampling(&mut self) {
        for name in SAMPLING {
            let is_default = self.fields.get(name).is_null() || self.fields.get(name).number() == Some(1.0);
            if self.remove(&[name]) && !is_default {
                self.changes.dropped(name);
            }
        }
    }

    fn drop_effort(&mut self) {
        let path = self.layout().effort;
        if path.first().is_none_or(|name| self.is_operators(name)) {
            return;
        }
        let effort = self.value_at(path);
        // A model that thinks within a budget has been given one for the effort.
        let is_lost =
            effort.is_set() && !effort.is("none") && !(self.is_translated() && self.fields.get("thinking").is_set());
        self.remove(path);
        let had_settings = self.protocol.drop_effort_settings(&mut self.fields);
        if had_settings {
            self.touched.add("effort");
        }
        if is_lost || (had_settings && !self.is_translated()) {
            self.note_dropped(path);
        }
    }

    fn change_thinking(&mut self, lacking: Ability) {
        if self.is_operators("thinking") || !self.protocol.think_without(&mut self.fields, lacking) {
            return;
        }
        self.touched.add("thinking");
        if self.fields.get("thinking").is_null() {
            self.note_dropped(&["thinking"]);
        } else if !self.is_translated() {
            self.note_changed(&["thinking"]);
        }
    }

    /// The client's stop sequences.
    pub(super) fn clients_stops(&self) -> Vec<String> {
        let Some(name) = self.request.protocol().facts().layout.stop else { return Vec::new() };
        let written = self.request.body().field(name);
        let mut stops = Vec::from_iter(written.string().map(String::from));
        written.each(|stop| stops.extend(stop.string().filter(|_| stops.len() <= MOST_STOPS).map(String::from)));
        stops.retain(|stop| !stop.is_empty());
        stops
    }

    /// The gateway cuts the answer itself, for which it has to be able to write that answer anew.
    fn take_over_stops(&mut self) -> Result<(), Skip> {
        let Some(clients_name) = self.request.protocol().facts().layout.stop else { return Ok(()) };
        let own_name = self.layout().stop;
        let stops = self.clients_stops();
        let is_decided = self.is_operators(clients_name) || own_name.is_some_and(|name| self.is_operators(name));
        if is_decided || !self.stops.is_empty() {
            return Ok(());
        }
        let was_sent = own_name.is_some_and(|name| self.remove(&[name]));
        if stops.is_empty() || (own_name.is_some() && !was_sent) {
            return Ok(());
        }
        let can_be_written = self.request.choices() == 1 && self.request.protocol().can_be_encoded(self.request.body());
        if !can_be_written || stops.len() > MOST_STOPS || stops.iter().any(|stop| stop.len() > LONGEST_STOP) {
            return Err(Skip::beyond_model(clients_name));
        }
        self.stops = stops;
        self.note_rewritten(clients_name);
        Ok(())
    }

    /// A tool that is forced by name becomes the only one, so that any call is the right one.
    fn ask_for_call_in_words(&mut self) -> Result<(), Skip> {
        let choice = self.fields.get("tool_choice");
        let [kind, name, function, serial] = choice.pick(["type", "name", "function", "disable_parallel_tool_use"]);
        let name = name.or(function.get("name")).escaped().to_owned();
        let kind = kind.or(choice).escaped();
        if choice.is_null() || matches!(kind, "auto" | "none") || self.is_operators("tool_choice") {
            return Ok(());
        }
        let is_any = matches!(kind, "required" | "any");
        let unforced = serial.is_true().then_some(r#"{"type":"auto","disable_parallel_tool_use":true}"#);
        let mut has_callable = false;
        self.fields.edit("tools", &mut |patches, tools| {
            patches.retain_items(tools, &mut |_, tool| {
                let [kind, own_name, function] = tool.pick(["type", "name", "function"]);
                let is_kept = is_any || own_name.or(function.get("name")).escaped() == name;
                // The gateway sees no call of a tool that the provider runs.
                has_callable |= is_kept && matches!(kind.escaped(), "" | "function" | "custom" | "namespace");
                is_kept
            });
        });
        if !has_callable || self.request.choices() > 1 {
            return Err(Skip::beyond_model("tool_choice"));
        }
        match unforced {
            Some(choice) => self.fields.set("tool_choice", choice),
            None => self.fields.remove("tool_choice"),
        }
        let tool = if is_any { "one of your tools".to_owned() } else { format!("the tool {name}") };
        self.protocol
            .add_instruction(&mut self.fields, &format!("You must answer by calling {tool}. Write no other text."));
        self.must_call = true;
        self.note_rewritten("tool_choice");
        Ok(())
    }

    /// A schema leaves OpenAI's mode for any JSON object on. That mode, if it is refused as well, leaves only the words.
    fn ask_for_json_in_words(&mut self) -> Result<(), Skip> {
        let path = self.layout().format;
        let Some(name) = path.first().filter(|name| !self.is_operators(name)) else { return Ok(()) };
        let format = self.value_at(path);
        let schema = format.get("schema").or(format.get("json_schema").get("schema"));
        if !schema.is_object() && !format.get("type").is("json_object") {
            return Ok(());
        }
        if schema.raw().len() > LONGEST_SCHEMA_IN_WORDS {
            return Err(Skip::beyond_model(name));
        }
        let has_object_mode = self.api != Api::Messages && schema.get("type").is("object");
        let instruction = in_words(schema.is_object().then_some(schema));
        self.changes.is_schema_in_words |= schema.is_object();
        if has_object_mode {
            self.set_field(path, r#"{"type":"json_object"}"#);
        } else {
            self.remove(path);
            self.note_changed(path);
        }
        self.protocol.add_instruction(&mut self.fields, &instruction);
        Ok(())
    }

    /// For the rest of a document, which no format would allow. The gateway checks the whole against the schema.
    pub(super) fn leave_format_to_words(&mut self) {
        let had_format = self.remove(self.layout().format) | self.remove(&["output_format"]);
        let schema = self.request.output_schema();
        let is_new = had_format && !self.changes.is_schema_in_words;
        if is_new && schema.is_object() && schema.raw().len() <= LONGEST_SCHEMA_IN_WORDS {
            self.protocol.add_instruction(&mut self.fields, &in_words(Some(schema)));
        }
    }

    /// Responses takes a tool for strict unless it says otherwise, so the flag is set and not dropped.
    fn loosen_schemas(&mut self) {
        if !self.may_edit_prompt() {
            return;
        }
        let format = self.layout().format;
        let in_tools = [&["tools", "strict"][..], &["tools", "function", "strict"]];
        let in_format = [[format, &["strict"]].concat(), [format, &["json_schema", "strict"]].concat()];
        for path in in_tools.into_iter().chain(in_format.iter().map(Vec::as_slice)) {
            let Some((name, rest)) = path.split_first().filter(|(name, _)| !self.is_operators(name)) else { continue };
            let touched = &mut self.touched;
            let was_strict = self.fields.edit(name, &mut |patches, value| {
                each_at(value, rest, &mut |flag| {
                    if flag.is_true() {
                        patches.replace(flag, "false".to_owned());
                    }
                });
                if !patches.is_empty() {
                    touched.add(value.raw());
                }
            });
            if was_strict {
                self.changes.dropped("strict");
            }
        }
    }

    pub(super) fn drop_keyword(&mut self, keyword: &str) {
        if self.is_operators("tools") || self.fields.get("tools").raw().len() > LONGEST_TOOLS || !self.may_edit_prompt()
        {
            return;
        }
        let touched = &mut self.touched;
        let had_it = self.fields.edit("tools", &mut |patches, tools| {
            tools.each(|tool| {
                let [parameters, input, function] = tool.pick(["parameters", "input_schema", "function"]);
                let written = parameters.or(input).or(function.get("parameters"));
                if let Some(text) = without_keyword(written, keyword) {
                    touched.add(written.raw());
                    patches.replace(written, text);
                }
            });
        });
        if had_it {
            self.changes.dropped(&format!("schema.{keyword}"));
        }
    }
}

/// `None` if the schema does not have it.
fn without_keyword(schema: Json, keyword: &str) -> Option<String> {
    let mut tree = Schema::read(schema);
    let mut had_it = false;
    tree.each_schema(&mut |members| {
        had_it |= members.iter().any(|(key, _)| *key == keyword);
        members.retain(|(key, _)| *key != keyword);
    });
    had_it.then(|| tree.text())
}
