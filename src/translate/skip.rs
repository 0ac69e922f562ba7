//! Why a target cannot take a request.

use std::fmt;

use crate::syntax::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipCause {
    UnservedApi,
    /// The request asks for something that changes the answer, and that the target's API or model lacks.
    Unsupported,
    StoredState,
    /// No translation of the request exists.
    Invalid,
}

impl SkipCause {
    pub fn label(self) -> &'static str {
        match self {
            Self::UnservedApi => "unserved_api",
            Self::Unsupported => "unsupported",
            Self::StoredState => "stored_state",
            Self::Invalid => "untranslatable",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip {
    pub cause: SkipCause,
    /// A path in the request, such as `messages[2].content[0].type`.
    pub field: String,
    problem: &'static str,
}

impl Skip {
    pub(crate) fn new(cause: SkipCause, field: &str, problem: &'static str) -> Self {
        Self { cause, field: field.to_owned(), problem }
    }

    pub(crate) fn unserved_api() -> Self {
        Self::new(SkipCause::UnservedApi, "", "the target does not serve this API")
    }

    pub(crate) fn unsupported(field: &str) -> Self {
        Self::new(SkipCause::Unsupported, field, "has no counterpart in the target's API")
    }

    pub(crate) fn beyond_model(field: &str) -> Self {
        Self::new(SkipCause::Unsupported, field, "asks for something that the target's model cannot take")
    }

    pub(crate) fn prefill() -> Self {
        Self::new(SkipCause::Unsupported, "messages", "ends with a prefill, which the target is not set to continue")
    }

    pub(crate) fn invalid(field: &str, problem: &'static str) -> Self {
        Self::new(SkipCause::Invalid, field, problem)
    }

    pub(crate) fn inside(mut self, parent: &str) -> Self {
        self.field = if self.field.is_empty() { parent.to_owned() } else { format!("{parent}.{}", self.field) };
        self
    }

    /// The `code` of the error that a client gets. Clients answer OpenAI's own code by sending the whole history.
    pub fn code(&self) -> &'static str {
        match self.cause {
            SkipCause::Invalid | SkipCause::StoredState if self.field == "previous_response_id" => {
                "previous_response_not_found"
            }
            _ => "untranslatable",
        }
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.field.as_str() {
            "" => out.write_str(self.problem),
            field => write!(out, "\"{field}\" {}", self.problem),
        }
    }
}

/// Reads each item of the list `name`, which may be absent, up to the first that fails.
pub(crate) fn each_item<'a>(
    name: &str,
    list: Json<'a>,
    read: &mut dyn FnMut(Json<'a>) -> Result<(), Skip>,
) -> Result<(), Skip> {
    if !list.is_array() && !list.is_null() {
        return Err(Skip::invalid(name, "must be a list"));
    }
    let mut position = 0;
    let mut outcome = Ok(());
    list.each(|item| {
        if outcome.is_ok() {
            let read = if item.is_object() { read(item) } else { Err(Skip::invalid("", "must be an object")) };
            outcome = read.map_err(|skip| skip.inside(&format!("{name}[{position}]")));
            position += 1;
        }
    });
    outcome
}

/// The text of a field that must be a string, as written.
pub(crate) fn required<'a>(name: &str, value: Json<'a>) -> Result<&'a str, Skip> {
    if value.is_string() { Ok(value.escaped()) } else { Err(Skip::invalid(name, "must be a string")) }
}
