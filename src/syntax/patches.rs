//! Collects changes deep inside one JSON value, so that every other byte stays as it was written.

use std::ops::Range;

use super::fields::{Patch, sort};
use super::json::Json;

pub struct Patches<'a> {
    text: &'a str,
    list: Vec<Patch>,
}

/// How far a walk over an array's items or an object's members has come.
#[derive(Default)]
struct Walk {
    end_of_last: Option<usize>,
    kept: usize,
}

impl<'a> Patches<'a> {
    pub(crate) fn of(value: Json<'a>) -> Self {
        Self { text: value.raw(), list: Vec::new() }
    }

    pub(crate) fn replace(&mut self, value: Json, text: String) {
        self.list.extend(value.span_in(self.text).map(|span| (span, text)));
    }

    /// As `replace`, in place of any patch inside the value.
    pub(crate) fn replace_whole(&mut self, value: Json, text: String) {
        let span = value.span_in(self.text).unwrap_or_default();
        self.list.retain(|(inner, _)| !span.contains(&inner.start));
        self.replace(value, text);
    }

    /// The same where those are the latest patches, which spares a search of all.
    pub(crate) fn replace_last(&mut self, value: Json, text: String) {
        let span = value.span_in(self.text).unwrap_or_default();
        while self.list.pop_if(|(inner, _)| span.contains(&inner.start)).is_some() {}
        self.replace(value, text);
    }

    /// Puts `text` before the last character of a string, an array or an object.
    pub(crate) fn append(&mut self, value: Json, text: String) {
        self.list.extend(value.span_in(self.text).map(|span| (span.end - 1..span.end - 1, text)));
    }

    pub(crate) fn set_member(&mut self, object: Json, name: &str, text: &str) {
        let old = object.get(name);
        if old.span_in(self.text).is_some() {
            self.replace(old, text.to_owned());
        } else if object.is_object() {
            let comma = if object.is_set() || self.has_added_to(object) { "," } else { "" };
            self.append(object, format!(r#"{comma}"{name}":{text}"#));
        }
    }

    fn has_added_to(&self, object: Json) -> bool {
        let span = object.span_in(self.text).unwrap_or_default();
        let mut since = self.list.iter().rev().take_while(|(patched, _)| patched.start > span.start);
        since.any(|(patched, _)| patched.start + 1 == span.end)
    }

    pub(crate) fn insert_before(&mut self, value: Json, text: String) {
        self.list.extend(value.span_in(self.text).map(|span| (span.start..span.start, text)));
    }

    pub(crate) fn insert_after(&mut self, value: Json, text: String) {
        self.list.extend(value.span_in(self.text).map(|span| (span.end..span.end, text)));
    }

    /// Cuts a string down to its first `length` bytes, as written.
    pub(crate) fn truncate(&mut self, string: Json, length: usize) {
        let span = string.span_in(self.text).filter(|_| length < string.string_len());
        self.list.extend(span.map(|span| (span.start + 1 + length..span.end - 1, String::new())));
    }

    /// Removes the items that `keep` refuses, with any patch that it made inside them. Returns how many are left.
    pub(crate) fn retain_items(&mut self, array: Json<'a>, keep: &mut dyn FnMut(&mut Self, Json<'a>) -> bool) -> usize {
        let mut walk = Walk::default();
        array.each(|item| {
            let earlier = self.list.len();
            let is_kept = keep(self, item);
            self.step(&mut walk, item.span_in(self.text).unwrap_or_default(), is_kept, earlier);
        });
        walk.kept
    }

    /// As `retain_items`, for an object's members.
    pub(crate) fn retain_members(
        &mut self,
        object: Json<'a>,
        keep: &mut dyn FnMut(&mut Self, &str, Json<'a>) -> bool,
    ) -> usize {
        let mut walk = Walk::default();
        object.each_member(&mut |key, value| {
            let earlier = self.list.len();
            let is_kept = keep(self, &key.text(), value);
            let span = key.span_in(self.text).zip(value.span_in(self.text)).map(|(key, value)| key.start..value.end);
            self.step(&mut walk, span.unwrap_or_default(), is_kept, earlier);
        });
        walk.kept
    }

    fn step(&mut self, walk: &mut Walk, span: Range<usize>, is_kept: bool, earlier_patches: usize) {
        let comma = walk.end_of_last.replace(span.end).unwrap_or(span.start);
        if !is_kept {
            self.list.truncate(earlier_patches);
            self.list.push((comma..span.end, String::new()));
        } else if walk.kept == 0 && comma < span.start {
            self.list.push((comma..span.start, String::new()));
        }
        walk.kept += usize::from(is_kept);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn into_list(self) -> Vec<Patch> {
        self.list
    }

    /// The value with its patches.
    pub(crate) fn apply(&mut self) -> String {
        self.applied_to(Json::new(self.text))
    }

    /// A part of the value, with the patches that lie inside it.
    pub(crate) fn applied_to(&mut self, part: Json) -> String {
        let Some(span) = part.span_in(self.text) else { return part.raw().to_owned() };
        sort(&mut self.list);
        let mut patched = String::with_capacity(span.len() + 64);
        let mut done = span.start;
        for (range, text) in self.list.iter().filter(|(range, _)| span.start <= range.start && range.end <= span.end) {
            patched.push_str(self.text.get(done..range.start).unwrap_or_default());
            patched.push_str(text);
            done = range.end;
        }
        patched + self.text.get(done..span.end).unwrap_or_default()
    }
}
