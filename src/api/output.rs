//! What a request asks its answer to be, in the terms that the APIs share.

use super::request::Request;
use crate::syntax::json::Json;
use crate::syntax::path::each_at;
use crate::translate::sent::OutputForm;

/// Whether a `tool_choice` leaves the model no way but to call a tool.
pub(super) fn forces_call(choice: Json) -> bool {
    let [kind, mode, allowed] = choice.pick(["type", "mode", "allowed_tools"]);
    let mode = mode.or(allowed.get("mode")).or(kind).or(choice);
    choice.is_set() && !mode.is("auto") && !mode.is("none")
}

pub(super) fn format_form(format: Json) -> OutputForm {
    match format.get("type").escaped() {
        "json_schema" | "json_object" => OutputForm::Json,
        kind if kind == "text" || !format.is_set() => OutputForm::Text,
        _ => OutputForm::Other,
    }
}

impl Request {
    pub fn output_form(&self) -> OutputForm {
        self.protocol().output_form(self.body())
    }

    /// Chat reports a plain stop after such a call.
    pub(crate) fn forces_named_function(&self) -> bool {
        self.body().field("tool_choice").get("function").is_set()
    }

    /// `null` where the request has none.
    pub(crate) fn output_schema(&self) -> Json<'_> {
        let mut format = self.body().field("output_format");
        if let Some((name, rest)) = self.protocol().facts().layout.format.split_first() {
            each_at(self.body().field(name), rest, &mut |found| format = found.or(format));
        }
        format.get("schema").or(format.get("json_schema").get("schema"))
    }

    /// The schema of a function's arguments, or `null`.
    pub(crate) fn tool_schema(&self, wanted: &str) -> Json<'_> {
        let mut schema = Json::default();
        self.body().field("tools").each(|tool| {
            let [name, parameters, input] = tool.get("function").or(tool).pick(["name", "parameters", "input_schema"]);
            if name.is(wanted) {
                schema = parameters.or(input);
            }
        });
        schema
    }
}
