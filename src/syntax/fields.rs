//! Edits an object's members while every byte that is not edited stays as it was written.

use std::borrow::Cow;
use std::ops::Range;

use strip_bom::StripBom;

use super::draft::Draft;
use super::json::{Json, quoted};
use super::patches::Patches;

const MOST_MEMBERS: usize = 1024;

/// Where one member lies in its object's text.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    key: Range<usize>,
    value: Range<usize>,
}

impl Member {
    pub(crate) fn name<'a>(&self, text: &'a str) -> Cow<'a, str> {
        Json::new(slice(text, self.key.clone())).text()
    }

    pub(crate) fn value<'a>(&self, text: &'a str) -> Json<'a> {
        Json::new(slice(text, self.value.clone()))
    }
}

fn slice(text: &str, range: Range<usize>) -> &str {
    text.get(range).unwrap_or_default()
}

/// Checks that `text` is one JSON object. Returns its members, and how deep it is nested.
pub(crate) fn members(text: &str) -> Result<(Vec<Member>, usize), String> {
    let mut members = Vec::new();
    let mut found = |key: Json, value: Json| {
        if members.len() <= MOST_MEMBERS {
            members.extend(key.span_in(text).zip(value.span_in(text)).map(|(key, value)| Member { key, value }));
        }
    };
    let object = Json::new(text);
    let depth = object.try_members(&mut found).ok_or_else(|| format!("is not valid JSON: {}", object.fault()))?;
    if members.len() > MOST_MEMBERS {
        return Err(format!("has more than {MOST_MEMBERS} top-level fields"));
    }
    Ok((members, depth))
}

/// Text to put in place of a part of a value.
pub(crate) type Patch = (Range<usize>, String);

pub(crate) fn sort(patches: &mut [Patch]) {
    patches.sort_by_key(|(range, _)| (range.start, range.end));
}

#[derive(Default)]
struct Field<'a> {
    name: Cow<'a, str>,
    space_before: &'a str,
    key: Cow<'a, str>,
    colon: &'a str,
    value: Cow<'a, str>,
    patches: Vec<Patch>,
    space_after: &'a str,
}

impl Field<'_> {
    fn view(&self) -> Field<'_> {
        Field {
            name: Cow::Borrowed(&self.name),
            key: Cow::Borrowed(&self.key),
            value: Cow::Borrowed(&self.value),
            patches: self.patches.clone(),
            ..*self
        }
    }

    fn write_value(&self, put: &mut dyn FnMut(&str)) {
        let mut done = 0;
        for (range, text) in &self.patches {
            put(slice(&self.value, done..range.start));
            put(text);
            done = range.end;
        }
        put(slice(&self.value, done..self.value.len()));
    }
}

pub struct Fields<'a> {
    opening: &'a str,
    fields: Vec<Field<'a>>,
    closing: &'a str,
}

impl<'a> Fields<'a> {
    /// Anything but an object gives an empty one.
    pub(crate) fn of(object: Json<'a>) -> Self {
        let (members, _) = object.is_object().then(|| members(object.raw()).ok()).flatten().unwrap_or_default();
        Self::new(object.raw(), &members)
    }

    pub(crate) fn new(text: &'a str, members: &[Member]) -> Self {
        let (Some(first), Some(last)) = (members.first(), members.last()) else {
            return Self { opening: "{", fields: Vec::new(), closing: "}" };
        };
        let mut fields = Vec::with_capacity(members.len() + 2);
        let mut space_before = "";
        for (position, member) in members.iter().enumerate() {
            let between = members.get(position + 1).map(|next| slice(text, member.value.end..next.key.start));
            let (space_after, before_next) = between.and_then(|between| between.split_once(',')).unwrap_or_default();
            fields.push(Field {
                name: member.name(text),
                space_before,
                key: slice(text, member.key.clone()).into(),
                colon: slice(text, member.key.end..member.value.start),
                value: slice(text, member.value.clone()).into(),
                patches: Vec::new(),
                space_after,
            });
            space_before = before_next;
        }
        let opening = slice(text, 0..first.key.start).strip_bom();
        Self { opening, fields, closing: slice(text, last.value.end..text.len()) }
    }

    /// A copy to edit, which borrows every value.
    pub(crate) fn view(&self) -> Fields<'_> {
        Fields { fields: self.fields.iter().map(Field::view).collect(), ..*self }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, Json<'_>)> {
        self.fields.iter().map(|field| (&*field.name, Json::new(&field.value)))
    }

    /// The value without its patches.
    pub(crate) fn get(&self, name: &str) -> Json<'_> {
        self.fields.iter().rfind(|field| field.name == name).map(|field| Json::new(&field.value)).unwrap_or_default()
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<Cow<'a, str>>) {
        let value = value.into();
        let mut found = false;
        self.fields.retain(|field| field.name != name || !std::mem::replace(&mut found, true));
        match self.fields.iter_mut().find(|field| field.name == name) {
            Some(field) => {
                field.value = value;
                field.patches.clear();
            }
            None => {
                let key = quoted(name).into();
                let name = name.to_owned().into();
                self.fields.push(Field { name, key, colon: ":", value, ..Field::default() });
            }
        }
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.fields.retain(|field| field.name != name);
    }

    /// Replaces any field that already has the new name.
    pub(crate) fn rename(&mut self, from: &str, to: &str) {
        if from == to || self.fields.iter().all(|field| field.name != from) {
            return;
        }
        self.remove(to);
        for field in self.fields.iter_mut().filter(|field| field.name == from) {
            field.key = quoted(to).into();
            field.name = to.to_owned().into();
        }
    }

    /// Changes parts of a large value without copying it. Patches must not overlap.
    pub(crate) fn patch(&mut self, name: &str, patches: Vec<Patch>) {
        if let Some(field) = self.fields.iter_mut().rfind(|field| field.name == name) {
            field.patches.extend(patches);
            sort(&mut field.patches);
        }
    }

    pub(crate) fn is_patched(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name && !field.patches.is_empty())
    }

    /// Makes a value's patches part of it, which copies it.
    pub(crate) fn apply_patches(&mut self, name: &str) {
        for field in self.fields.iter_mut().filter(|field| field.name == name && !field.patches.is_empty()) {
            let mut text = String::with_capacity(field.value.len());
            field.write_value(&mut |piece| text.push_str(piece));
            field.value = text.into();
            field.patches.clear();
        }
    }

    /// Changes a value as it now stands. False if `change` made no patch.
    pub(crate) fn edit(&mut self, name: &str, change: &mut dyn for<'v> FnMut(&mut Patches<'v>, Json<'v>)) -> bool {
        self.apply_patches(name);
        let value = self.get(name);
        let mut patches = Patches::of(value);
        if !value.is_null() {
            change(&mut patches, value);
        }
        let is_changed = !patches.is_empty();
        self.patch(name, patches.into_list());
        self.apply_patches(name);
        is_changed
    }

    /// Adds items, with commas between them, to the end of an array.
    pub(crate) fn push_items(&mut self, name: &str, items: &str) {
        let array = self.get(name);
        if array.is_array() {
            let end = array.raw().len() - 1;
            let comma = if array.is_set() { "," } else { "" };
            self.patch(name, vec![(end..end, format!("{comma}{items}"))]);
        }
    }

    pub(crate) fn size(&self) -> usize {
        let mut size = 0;
        self.write(|piece| size += piece.len());
        size
    }

    pub(crate) fn finish(&self) -> String {
        let mut text = String::with_capacity(self.size());
        self.write(|piece| text.push_str(piece));
        text
    }

    /// As `finish`, without the long runs that are still as they stand in `source`.
    pub(crate) fn draft(&self, source: &str) -> Draft {
        Draft::new(source, |put| self.write(put))
    }

    fn write(&self, mut put: impl FnMut(&str)) {
        put(self.opening);
        for (position, field) in self.fields.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            [comma, field.space_before, &field.key, field.colon].into_iter().for_each(&mut put);
            field.write_value(&mut put);
            put(field.space_after);
        }
        put(self.closing);
    }
}

/// `object` with some members replaced.
pub(crate) fn with(object: Json, changes: &[(&str, &str)]) -> String {
    let mut fields = Fields::of(object);
    for (name, value) in changes {
        fields.set(name, *value);
    }
    fields.finish()
}

pub(crate) fn object(members: &[(&str, &str)]) -> String {
    with(Json::default(), members)
}
