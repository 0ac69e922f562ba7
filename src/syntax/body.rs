//! A request's JSON body, checked and indexed once.

use std::borrow::Cow;

use super::fields::{Fields, Member, members};
use super::json::Json;

const DEEPEST_NESTING: usize = 128;

/// Has no `Debug`, so that a prompt cannot end up in a log.
pub struct JsonBody {
    text: String,
    members: Vec<Member>,
}

impl JsonBody {
    /// The error is the message of a 400.
    pub(crate) fn index(text: String) -> Result<Self, String> {
        let body = Json::new(&text);
        if body.raw().is_empty() {
            return Err("the request has no body; send a JSON object".into());
        }
        if !body.is_object() {
            return Err("the request body must be a JSON object".into());
        }
        let (members, depth) = members(&text).map_err(|problem| format!("the request body {problem}"))?;
        if depth > DEEPEST_NESTING {
            return Err(format!("the request body is nested more than {DEEPEST_NESTING} levels deep"));
        }
        Ok(Self { text, members })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn field(&self, name: &str) -> Json<'_> {
        let member = self.members.iter().rfind(|member| member.name(&self.text) == name);
        member.map(|member| member.value(&self.text)).unwrap_or_default()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (Cow<'_, str>, Json<'_>)> {
        self.members.iter().map(|member| (member.name(&self.text), member.value(&self.text)))
    }

    pub(crate) fn fields(&self) -> Fields<'_> {
        Fields::new(&self.text, &self.members)
    }

    /// A field that the gateway acts on must not be one that a provider could read differently.
    /// Servers written in Go match keys in any letter case.
    pub(crate) fn only(&self, name: &str) -> Result<Json<'_>, String> {
        let Self { text, members } = self;
        let mut found = members.iter().filter(|member| member.name(text).eq_ignore_ascii_case(name));
        match (found.next(), found.next()) {
            (None, _) => Ok(Json::default()),
            (Some(member), None) if member.name(text) == name => Ok(member.value(text)),
            (Some(_), None) => Err(format!("write \"{name}\" in lower case")),
            (Some(_), Some(_)) => Err(format!("the request body has a duplicate \"{name}\" key")),
        }
    }
}
