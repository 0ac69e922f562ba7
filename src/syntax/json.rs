//! Reads JSON in place, one level at a time: no tree, no copy and no recursion.
//!
//! A value of an unexpected type reads as absent, since providers disagree about nearly every field.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use memchr::{memchr, memchr2};
use serde::Deserializer as _;
use serde::de::{IgnoredAny, Visitor};
use serde_json::{Deserializer, Value};
use strip_bom::StripBom;

use super::scanner::Scanner;

/// The text of one value. A missing value is `null`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

impl Default for Json<'_> {
    fn default() -> Self {
        Self("null")
    }
}

impl<'a> Json<'a> {
    /// The text is not checked here; `try_members` and `try_pick` do that as they read.
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text.strip_bom().trim_matches([' ', '\t', '\n', '\r']))
    }

    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(Self::new)
    }

    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(crate) fn is_true(self) -> bool {
        self.0 == "true"
    }

    pub(crate) fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// Anything but `null`, `false`, `0` and an empty string, array or object.
    pub(crate) fn is_set(self) -> bool {
        match self.0.as_bytes() {
            b"" | b"null" | b"false" | b"0" | b"\"\"" => false,
            [b'[' | b'{', inside @ .., _] => !inside.trim_ascii_start().is_empty(),
            _ => true,
        }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    fn between_quotes(self) -> Option<&'a str> {
        self.0.strip_prefix('"')?.strip_suffix('"')
    }

    /// A string as it is written, without its quotes. Empty for any other value.
    pub(crate) fn escaped(self) -> &'a str {
        self.between_quotes().unwrap_or_default()
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        self.0.parse().ok()
    }

    pub(crate) fn number(self) -> Option<f64> {
        self.0.parse().ok()
    }

    /// A string's length as it is written, or 0.
    pub(crate) fn string_len(self) -> usize {
        self.between_quotes().map_or(0, str::len)
    }

    /// Half of a surrogate pair, which JavaScript writes when it cuts a string, is replaced rather than refused.
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        let written = self.between_quotes()?;
        if memchr(b'\\', written.as_bytes()).is_none() {
            return Some(Cow::Borrowed(written));
        }
        Deserializer::from_str(self.0).deserialize_bytes(Lossy).ok().map(Cow::Owned)
    }

    pub(crate) fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or_default()
    }

    pub(crate) fn is(self, text: &str) -> bool {
        self.string().is_some_and(|string| string == text)
    }

    /// A number that is not negative, also where it is written as `12.0` or `"12"`.
    pub(crate) fn count(self) -> Option<u64> {
        let digits = self.between_quotes().unwrap_or(self.0);
        if !digits.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        digits.parse().ok().or_else(|| digits.parse::<f64>().ok().map(|number| number as u64))
    }

    /// Visits each key and value, and returns how deep the object is nested. `None` unless the whole text is one valid
    /// object. The visitor is not generic, so that the module holds one copy of the scanner.
    pub(crate) fn try_members(self, visit: &mut dyn FnMut(Self, Self)) -> Option<usize> {
        let mut scanner = Scanner::new(self.0);
        scanner.object(|key, value| visit(Self(key), Self(value)))?;
        Some(1 + scanner.deepest)
    }

    /// What is wrong, and where, with text that `try_members` refuses.
    pub(crate) fn fault(self) -> String {
        let mut reader = Deserializer::from_str(self.0);
        let read = reader.deserialize_map(IgnoredAny).and_then(|_| reader.end());
        read.err().map(|error| error.to_string()).unwrap_or_default()
    }

    /// Visits nothing unless this is an object.
    pub(crate) fn each_member(self, visit: &mut dyn FnMut(Self, Self)) {
        if self.is_object() {
            // Unchecked text simply ends at its first fault.
            self.try_members(visit);
        }
    }

    /// The named members, in one pass. Of a repeated key the last counts, as it does for providers.
    pub(crate) fn try_pick<const N: usize>(self, names: [&str; N]) -> Option<[Self; N]> {
        let mut picked = [Self::default(); N];
        self.pick_into(&names, &mut picked).then_some(picked)
    }

    fn pick_into(self, names: &[&str], picked: &mut [Self]) -> bool {
        let mut pick = |key: Self, value| {
            let key = key.text();
            if let Some((slot, _)) = picked.iter_mut().zip(names).find(|(_, name)| **name == key) {
                *slot = value;
            }
        };
        self.is_object() && self.try_members(&mut pick).is_some()
    }

    pub(crate) fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.try_pick(names).unwrap_or([Self::default(); N])
    }

    pub(crate) fn get(self, name: &str) -> Self {
        let [value] = self.pick([name]);
        value
    }

    /// Visits nothing unless this is an array.
    pub(crate) fn each(self, mut visit: impl FnMut(Self)) {
        self.each_item(&mut visit);
    }

    fn each_item(self, visit: &mut dyn FnMut(Self)) {
        if self.is_array() {
            // Unchecked text simply ends at its first fault.
            Scanner::new(self.0).array(|item| visit(Self(item)));
        }
    }

    /// As `each`, with each item's position.
    pub(crate) fn each_numbered(self, mut visit: impl FnMut(u64, Self)) {
        let mut position = 0;
        self.each(|item| {
            visit(position, item);
            position += 1;
        });
    }

    pub(crate) fn any(self, mut test: impl FnMut(Self) -> bool) -> bool {
        let mut found = false;
        self.each(|item| found = found || test(item));
        found
    }

    pub(crate) fn first(self) -> Self {
        let mut first = None;
        self.each(|item| first = first.or(Some(item)));
        first.unwrap_or_default()
    }

    pub(crate) fn last(self) -> Self {
        let mut last = Self::default();
        self.each(|item| last = item);
        last
    }

    /// Where this value lies in the text that it was read from.
    pub(crate) fn span_in(self, whole: &str) -> Option<Range<usize>> {
        span_in(self.0, whole)
    }

    /// Keys and string values in the order written, at any depth, without their quotes and with their escapes.
    pub(crate) fn strings(self) -> JsonStrings<'a> {
        JsonStrings { text: self.0, at: 0 }
    }
}

/// `None` unless `part` is a slice of `whole`.
pub(crate) fn span_in(part: &str, whole: &str) -> Option<Range<usize>> {
    let start = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    let end = start.checked_add(part.len())?;
    (end <= whole.len()).then_some(start..end)
}

pub(crate) fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub(crate) struct JsonStrings<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Iterator for JsonStrings<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        self.at += bytes.get(self.at..)?.iter().position(|byte| *byte == b'"')? + 1;
        let start = self.at;
        loop {
            let found = self.at + memchr2(b'"', b'\\', bytes.get(self.at..)?)?;
            if bytes.get(found) == Some(&b'"') {
                self.at = found + 1;
                return self.text.get(start..found);
            }
            self.at = found + 2;
        }
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
