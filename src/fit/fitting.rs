//! The stage that every body goes through, translated or not. It applies mends, and names what they change.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::classes::{Class, LABELS, PROMPT_FIELDS, class_of};
use super::mend::{FieldPath, Mend};
use super::passes::Passes;
use crate::api::facts::Layout;
use crate::api::params::{LIMIT_NAMES, decides};
use crate::api::protocol::Protocol;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::collect::InsertEach;
use crate::config::{Api, Target};
use crate::syntax::draft::Draft;
use crate::syntax::fields::Fields;
use crate::syntax::json::Json;
use crate::syntax::path::{each_at, remove_at};
use crate::translate::changes::Changes;
use crate::translate::skip::Skip;

/// Bounds on the fields that a refusal can blame, whose names the client chose.
const MOST_PATHS: usize = 512;
const LONGEST_KEY: usize = 64;
const DEEPEST_PATH: usize = 4;
/// Within a prompt, only these hold fields of the API. The others hold the client's own data.
const OPENED_IN_PROMPT: [&str; 5] = ["content", "tool_calls", "function", "image_url", "cache_control"];

pub(super) struct Fitting<'a> {
    pub fields: Fields<'a>,
    pub request: &'a Request,
    pub target: &'a Target,
    pub api: Api,
    pub protocol: &'static dyn Protocol,
    pub changes: Changes,
    /// What the latest mend has changed.
    pub touched: Touched,
    /// The stop sequences that the gateway looks for itself.
    pub stops: Vec<String>,
    /// A call is asked for in words, so the gateway has to see that it is made.
    pub must_call: bool,
    /// Those that change the prompt, and those that only try a mend out.
    passes: Passes,
    trial_passes: Cell<Passes>,
}

/// A set of values, by their hashes.
#[derive(Default)]
pub(super) struct Touched(BTreeSet<u64>);

impl Touched {
    pub(super) fn add(&mut self, value: &str) {
        self.0.insert(xxh3_64(value.as_bytes()));
    }
}

impl<'a> Fitting<'a> {
    pub(super) fn new(
        fields: Fields<'a>,
        request: &'a Request,
        target: &'a Target,
        api: Api,
        changes: Changes,
    ) -> Self {
        Self {
            fields,
            request,
            target,
            api,
            protocol: protocol(api),
            changes,
            touched: Touched::default(),
            stops: Vec::new(),
            must_call: false,
            passes: Passes::default(),
            trial_passes: Cell::default(),
        }
    }

    /// The body as it is sent. No mend can follow.
    pub(super) fn draft(&mut self) -> Draft {
        self.protocol.unflatten(&mut self.fields, self.target, self.request.operation());
        self.request.draft(&self.fields)
    }

    /// False once the prompt is too heavy for one more pass, and so stays as it is.
    pub(super) fn may_edit_prompt(&mut self) -> bool {
        self.passes.take(&self.fields)
    }

    fn may_edit<K: AsRef<str>>(&mut self, path: &[K]) -> bool {
        !is_in_prompt(path) || self.may_edit_prompt()
    }

    pub(super) fn layout(&self) -> &'static Layout {
        &self.protocol.facts().layout
    }

    pub(super) fn is_translated(&self) -> bool {
        self.api != self.request.api()
    }

    /// Returns a digest of the values that it changed, or `None` if there were none.
    pub(super) fn apply(&mut self, mend: &Mend) -> Result<Option<u64>, Skip> {
        self.touched = Touched::default();
        match mend {
            Mend::Drop(path) => self.drop_field(path),
            Mend::Set(path, value) => self.set_field(path, value),
            Mend::DropAllHints => self.drop_all_hints(),
            Mend::Limit(most) => self.lower_limit(*most),
            Mend::RenameLimit => self.rename_limit(),
            Mend::Without(ability) => self.do_without(*ability)?,
            Mend::DropKeyword(keyword) => self.drop_keyword(keyword),
            Mend::OtherApi => return Err(Skip::unserved_api()),
        }
        Ok(self.touched.0.iter().copied().reduce(u64::wrapping_add))
    }

    /// What `apply` would return.
    pub(super) fn try_out(&self, mend: &Mend) -> Result<Option<u64>, Skip> {
        if *mend == Mend::OtherApi {
            return Ok(Some(0));
        }
        let mut trial = Fitting::new(self.fields.view(), self.request, self.target, self.api, Changes::default());
        trial.stops.clone_from(&self.stops);
        trial.passes = self.trial_passes.get();
        let outcome = trial.apply(mend);
        self.trial_passes.set(trial.passes);
        outcome
    }

    /// Equal for requests that differ only in their prompts, their labels and their output limits.
    pub(super) fn settings_digest(&self) -> u64 {
        let is_ignored = |name: &str| LABELS.contains(&name) || LIMIT_NAMES.contains(&name) || name == "stream";
        let digest_of = |(name, value): (&str, Json)| {
            let mut hash = Xxh3Default::new();
            hash.update(name.as_bytes());
            hash.update(if PROMPT_FIELDS.contains(&name) { b"" } else { value.raw().as_bytes() });
            hash.digest()
        };
        self.fields.members().filter(|(name, _)| !is_ignored(name)).map(digest_of).fold(0, u64::wrapping_add)
    }

    /// Each field that the body has, with one of its values. A prompt that is too heavy to be mended stays closed.
    pub(super) fn paths(&self) -> BTreeMap<FieldPath, Json<'_>> {
        let opens_prompt = Passes::default().take(&self.fields);
        let mut found = BTreeMap::new();
        let members = || self.fields.members().filter(|(name, _)| name.len() <= LONGEST_KEY);
        found.extend(members().map(|(name, value)| (vec![name.to_owned()], value)));
        for (name, value) in members() {
            let is_prompt = PROMPT_FIELDS.contains(&name);
            if opens_prompt || !is_prompt {
                add_inner_paths(&mut vec![name.to_owned()], value, is_prompt, &mut found);
            }
        }
        found
    }

    /// What the operator's `params` say of a field stands.
    pub(super) fn is_operators(&self, name: &str) -> bool {
        decides(&self.target.params, name)
    }

    /// A translation's fields are not the client's, so the common ones go by names that hold in every API.
    fn name_of<K: AsRef<str>>(&self, path: &[K]) -> String {
        let path: Vec<&str> = path.iter().map(AsRef::as_ref).collect();
        match path.as_slice() {
            _ if !self.is_translated() => path.join("."),
            known if known == self.layout().effort || known == ["thinking"] => "reasoning".to_owned(),
            known if known == self.layout().verbosity => "verbosity".to_owned(),
            _ => path.join("."),
        }
    }

    pub(super) fn note_changed<K: AsRef<str>>(&mut self, path: &[K]) {
        self.changes.changed(&self.name_of(path));
    }

    pub(super) fn note_dropped<K: AsRef<str>>(&mut self, path: &[K]) {
        self.changes.dropped(&self.name_of(path));
    }

    pub(super) fn value_at<K: AsRef<str>>(&self, path: &[K]) -> Json<'_> {
        let mut found = Json::default();
        if let Some((name, rest)) = path.split_first() {
            each_at(self.fields.get(name.as_ref()), rest, &mut |value| found = value);
        }
        found
    }

    pub(super) fn drop_field<K: AsRef<str>>(&mut self, path: &[K]) {
        if self.remove(path) {
            self.note_dropped(path);
        }
    }

    /// False if there was nothing to remove. It names nothing.
    pub(super) fn remove<K: AsRef<str>>(&mut self, path: &[K]) -> bool {
        let Some((name, rest)) = path.split_first() else { return false };
        let name = name.as_ref();
        if self.is_operators(name) || self.fields.members().all(|(other, _)| other != name) || !self.may_edit(path) {
            return false;
        }
        let touched = &mut self.touched;
        if rest.is_empty() {
            let value = self.fields.get(name).raw();
            if LABELS.contains(&name) { touched.add(&shape_of(value)) } else { touched.add(value) }
        } else if !self
            .fields
            .edit(name, &mut |patches, value| remove_at(patches, value, rest, &mut |it| touched.add(it.raw())))
        {
            return false;
        }
        if rest.is_empty() || !self.fields.get(name).is_set() {
            self.fields.remove(name);
        }
        self.protocol.drop_orphans(&mut self.fields);
        true
    }

    pub(super) fn set_field<K: AsRef<str>>(&mut self, path: &[K], text: &str) {
        let Some((name, rest)) =
            path.split_first().filter(|(name, _)| !self.is_operators(name.as_ref()) && self.may_edit(path))
        else {
            return;
        };
        let touched = &mut self.touched;
        let is_changed = self.fields.edit(name.as_ref(), &mut |patches, value| {
            each_at(value, rest, &mut |old| {
                if old.raw() != text {
                    touched.add(old.raw());
                    patches.replace(old, text.to_owned());
                }
            });
        });
        if is_changed {
            self.note_changed(path);
        }
    }

    fn drop_all_hints(&mut self) {
        self.fields.apply_patches(self.protocol.facts().history_field);
        let is_hint = |(path, value): &(FieldPath, Json)| class_of(self.api, path, *value) == Class::Hint;
        let mut hints: Vec<FieldPath> = self.paths().into_iter().filter(is_hint).map(|(path, _)| path).collect();
        hints.dedup_by(|inner, outer| inner.starts_with(outer));
        hints.iter().for_each(|path| self.drop_field(path));
    }

    /// The name and the value of the output limit.
    pub(super) fn limit(&self) -> Option<(&'static str, u64)> {
        let names = self.protocol.facts().limit_names.iter();
        names.filter_map(|name| Some((*name, self.fields.get(name).count()?))).max_by_key(|(_, limit)| *limit)
    }

    fn lower_limit(&mut self, most: u64) {
        let params = &self.target.params;
        while let Some((name, limit)) =
            self.limit().filter(|(name, limit)| *limit > most && !params.set.contains_key(*name))
        {
            // Whether a limit fits may depend on the prompt's size.
            self.touched.add(&format!("{limit} {}", self.request.size().max(4096).ilog2()));
            self.fields.set(name, most.to_string());
            super::rewrite::note_lowered_limit(self.request, &mut self.changes);
            self.protocol.fit_within_limit(&mut self.fields);
        }
    }

    fn rename_limit(&mut self) {
        let Some((name, _)) = self.limit().filter(|(name, _)| !self.is_operators(name)) else { return };
        let Some(other) = self.protocol.facts().limit_names.iter().find(|other| **other != name) else { return };
        // The refusal may have been about the value, and a server may ignore the other name.
        self.touched.add(&format!("{name} {:?}", self.request.stated_output_limit(self.target)));
        self.fields.rename(name, other);
        if !self.is_translated() {
            self.changes.changed(name);
        }
    }
}

/// The same for the labels that a provider would treat alike, such as two users' ids or two seeds.
fn shape_of(label: &str) -> String {
    const USUAL_LENGTH: usize = 32;
    let signs: BTreeSet<char> = label.chars().filter(|letter| !letter.is_ascii_alphanumeric()).insert_each();
    format!("{signs:?} {} {}", label.len().max(USUAL_LENGTH), label == "0")
}

pub(super) fn is_in_prompt<K: AsRef<str>>(path: &[K]) -> bool {
    matches!(path, [top, _, ..] if PROMPT_FIELDS.contains(&top.as_ref()))
}

fn add_inner_paths<'a>(
    path: &mut FieldPath,
    value: Json<'a>,
    is_prompt: bool,
    found: &mut BTreeMap<FieldPath, Json<'a>>,
) {
    let mut add_members_of = |object: Json<'a>| {
        object.each_member(&mut |key, inner| {
            let key = key.escaped();
            if key.len() > LONGEST_KEY || found.len() >= MOST_PATHS {
                return;
            }
            path.push(key.to_owned());
            if !found.contains_key(path) {
                found.insert(path.clone(), inner);
            }
            if is_prompt && path.len() < DEEPEST_PATH && OPENED_IN_PROMPT.contains(&key) {
                add_inner_paths(path, inner, is_prompt, found);
            }
            path.pop();
        });
    };
    if value.is_array() && is_prompt { value.each(add_members_of) } else { add_members_of(value) }
}
