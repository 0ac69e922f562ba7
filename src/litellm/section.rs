//! A part of the imported file. Settings are taken out of it as they are carried, so what is left is what was not.

use std::cell::RefCell;

use serde_json::{Map, Value};

/// What the import has to say. A note names a setting and never repeats its value, which may be a key.
#[derive(Default)]
pub struct ImportNotes(RefCell<Vec<String>>);

impl ImportNotes {
    pub(super) fn add(&self, note: String) {
        let mut notes = self.0.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn not_carried(&self, field: &str, why: &str) {
        self.add(format!("not carried: {field}{}{why}", if why.is_empty() { "" } else { ": " }));
    }

    pub fn into_lines(self) -> Vec<String> {
        self.0.into_inner()
    }
}

const SETTING_OF_A_REQUEST: &str = "a target's params.default can give it, in the provider's own terms";
const RETRIES: &str = "a request tries each target of its route; a target's `retries` adds more tries";

const ADVICE: [(&str, &str); 15] = [
    (
        "database_url",
        "virtual keys, teams and their budgets are in that database; make a tenant for each key, under `teams`",
    ),
    ("redis_host", "`fleet` shares state through Redis"),
    ("redis_url", "`fleet` shares state through Redis"),
    ("include", "join the files into one, and import that"),
    ("num_retries", RETRIES),
    ("retry_policy", RETRIES),
    ("drop_params", "fields that a kind of provider is known to refuse are always left out"),
    ("content_policy_fallbacks", "a refusal of content always goes back to the client"),
    ("cache", "Fusebox has no cache of responses"),
    ("guardrails", "Fusebox has no guardrails"),
    ("alerting", "`alerts` sends to Slack, PagerDuty or a webhook"),
    ("environment_variables", "set them in the gateway's environment"),
    ("seed", SETTING_OF_A_REQUEST),
    ("stop", SETTING_OF_A_REQUEST),
    ("thinking", SETTING_OF_A_REQUEST),
];

#[derive(Clone)]
pub(super) struct Section<'n> {
    at: String,
    pub fields: Map<String, Value>,
    pub notes: &'n ImportNotes,
}

impl<'n> Section<'n> {
    pub(super) fn new(at: String, value: Value, notes: &'n ImportNotes) -> Self {
        if !value.is_object() && !value.is_null() {
            notes.not_carried(&at, "it is not a mapping");
        }
        let mut fields = if let Value::Object(fields) = value { fields } else { Map::new() };
        fields.retain(|_, value| !value.is_null());
        Self { at, fields, notes }
    }

    pub(super) fn field(&self, key: &str) -> String {
        if self.at.is_empty() { key.to_owned() } else { format!("{}.{key}", self.at) }
    }

    pub(super) fn not_carried(&self, key: &str, why: &str) {
        self.notes.not_carried(&self.field(key), why);
    }

    /// A value that `read` cannot use stays, and so is named in the end.
    pub(super) fn take<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let value = read(self.fields.get(key)?)?;
        self.fields.remove(key);
        Some(value)
    }

    pub(super) fn text(&mut self, key: &str) -> Option<String> {
        self.take(key, text)
    }

    /// Above 0.
    pub(super) fn number(&mut self, key: &str) -> Option<f64> {
        self.take(key, |value| number(value).filter(|number| *number > 0.0))
    }

    pub(super) fn count(&mut self, key: &str) -> Option<u64> {
        self.take(key, |value| number(value).filter(|number| *number >= 1.0).map(|number| number as u64))
    }

    pub(super) fn section(&mut self, key: &str) -> Self {
        Self::new(self.field(key), self.fields.remove(key).unwrap_or_default(), self.notes)
    }

    pub(super) fn sections(&mut self, key: &str) -> Vec<Self> {
        let items = self.take(key, |value| value.as_array().cloned()).unwrap_or_default().into_iter().enumerate();
        items.map(|(position, item)| Self::new(format!("{}[{position}]", self.field(key)), item, self.notes)).collect()
    }

    /// Names what is left.
    pub(super) fn finish(self) {
        for key in self.fields.keys() {
            self.not_carried(key, ADVICE.iter().find(|(known, _)| known == key).map_or("", |(_, advice)| advice));
        }
    }
}

pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.trim().to_owned()).or_else(|| value.as_number().map(ToString::to_string))
}

pub(super) fn texts(value: &Value) -> Option<Vec<String>> {
    value.as_array()?.iter().map(text).collect()
}

pub(super) fn number(value: &Value) -> Option<f64> {
    text(value)?.parse().ok().filter(|number| (0.0..=1e15).contains(number))
}

/// Sets the key of an object, if there is a value.
pub(super) fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let (Some(object), Some(value)) = (object.as_object_mut(), value) {
        object.insert(key.to_owned(), value.into());
    }
}
