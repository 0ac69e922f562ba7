//! Which models are known to give a finish reason, so that a stream which ends without one has broken.

use std::rc::Rc;

use crate::config::{Api, Kind, Target, Vendor};
use crate::store::{Shared, Tag, tag};

/// For each target. The oldest makes way for a new one.
const MOST_KNOWN: usize = 128;

/// Whether a finish reason is due, by how the answer ends. Some servers give one only after text.
#[derive(Clone, Copy, Default)]
pub struct FinishDue {
    pub after_text: bool,
    pub after_call: bool,
}

impl FinishDue {
    pub(crate) fn after(self, has_call: bool) -> bool {
        if has_call { self.after_call } else { self.after_text }
    }
}

/// One worker's side of what a target's streams have shown.
pub(crate) struct FinishLog {
    shared: Rc<Shared>,
    key: String,
}

impl FinishLog {
    pub(crate) fn new(shared: &Rc<Shared>, target: &str) -> Self {
        Self { shared: Rc::clone(shared), key: format!("fusebox/finishes/{target}") }
    }

    pub(crate) fn due(&self, target: &Target, api: Api) -> FinishDue {
        let known: Vec<Tag> = self.shared.read(&self.key);
        let provider = &target.provider;
        let is_vendor = Vendor::at_host(&provider.endpoint.host).is_some()
            || provider.kind.is_cloud()
            || provider.kind == Kind::Azure;
        let has_given = |has_call| known.contains(&tag_of(target, api, has_call));
        // Gemini has been known to give none after a call.
        let is_gemini = matches!(provider.kind, Kind::Gemini | Kind::Vertex) && api == Api::Chat;
        FinishDue {
            after_text: is_vendor || has_given(false),
            after_call: (is_vendor && !is_gemini) || has_given(true),
        }
    }

    pub(crate) fn note_finish(&self, target: &Target, api: Api, has_call: bool) {
        let new = tag_of(target, api, has_call);
        self.shared.update(&self.key, |known: &mut Vec<Tag>| {
            known.retain(|old| *old != new);
            known.push(new);
            known.drain(..known.len().saturating_sub(MOST_KNOWN));
        });
    }
}

/// A target may be pointed at another server, or pass many models through.
fn tag_of(target: &Target, api: Api, has_call: bool) -> Tag {
    tag(&format!("{} {} {} {has_call}", target.provider.endpoint.url(), target.model, api.label()))
}
