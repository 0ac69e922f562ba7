//! Why a request left each target that did not answer it.

use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::breaker::TargetHandle;
use crate::config::{Millis, Target};
use crate::fit::needs::Misfit;
use crate::provider::reason::{Reason, Unavailable};
use crate::translate::skip::Skip;

const SEPARATORS: &AsciiSet = &CONTROLS.add(b',').add(b'=').add(b'%');

/// A request with nowhere else to go probes an open breaker, so its client need not stay away for the whole period.
const OPEN_BREAKER_WAIT: Millis = 1_000;

/// A target's name as it stands in a header.
pub(crate) fn name_in_header(target: &Target) -> String {
    utf8_percent_encode(&target.name, SEPARATORS).to_string()
}

pub(crate) struct Note {
    pub target: TargetHandle,
    pub reason: Reason,
    /// The reason behind a cooldown.
    pub cause: Option<Reason>,
    /// When the target may be usable again.
    pub until: Option<Millis>,
    /// The end of a wait that its provider has asked for.
    pub asked_until: Option<Millis>,
    pub detail: Option<String>,
    /// Why the request could not be put to the target at all.
    pub skip: Option<Skip>,
    /// Whether `fusebox_failovers_total` has counted it.
    pub counted: bool,
    /// The target was only treated as down.
    pub is_drill: bool,
    /// The target was only moved behind the others.
    pub is_postponed: bool,
}

impl Note {
    pub(crate) fn new(target: &TargetHandle, reason: Reason) -> Self {
        Self {
            target: target.clone(),
            reason,
            cause: None,
            until: None,
            asked_until: None,
            detail: None,
            skip: None,
            counted: false,
            is_drill: false,
            is_postponed: false,
        }
    }

    /// Adds what keeps calls from the target now.
    pub(crate) fn with_wait(self, Unavailable { reason, cause, until }: Unavailable, now: Millis) -> Self {
        let is_asked = reason == Reason::Resting && cause.is_some_and(|cause| !cause.needs_a_person());
        let until = until.map(|until| if reason == Reason::Open { until.min(now + OPEN_BREAKER_WAIT) } else { until });
        Self { until, asked_until: self.asked_until.max(until.filter(|_| is_asked)), ..self }
    }

    /// The request goes on as if the target's breaker were open, and no stat counts that against the target.
    pub(crate) fn of_drill(target: &TargetHandle) -> Self {
        Self { counted: true, is_drill: true, ..Self::new(target, Reason::Open) }
    }

    pub(crate) fn of_skip(target: &TargetHandle, skip: Skip) -> Self {
        Self { detail: Some(skip.to_string()), skip: Some(skip), ..Self::new(target, Reason::CallerError) }
    }

    pub(crate) fn of_misfit(target: &TargetHandle, misfit: Misfit) -> Self {
        let note = match misfit {
            Misfit::ContextWindow => Self::new(target, Reason::ContextWindow),
            Misfit::Lacks(skip) => Self::of_skip(target, skip),
        };
        Self { is_postponed: true, ..note }
    }

    fn is_of_request(&self) -> bool {
        matches!(self.reason, Reason::ContextWindow | Reason::CallerError)
    }

    fn label(&self) -> &'static str {
        let reason = if self.is_drill { "drill" } else { self.reason.label() };
        self.skip.as_ref().map_or(reason, |skip| skip.cause.label())
    }
}

/// At most one for each target, in the order in which the targets were left.
#[derive(Default)]
pub(crate) struct Notes(Vec<Note>);

impl Notes {
    /// An attempt's failure is kept over a later skip of the same target, since the skip only follows from it.
    pub(crate) fn add(&mut self, note: Note) {
        match self.0.iter_mut().find(|known| known.target.state.tag == note.target.state.tag) {
            Some(known)
                if Reason::OF_SKIPS.contains(&note.reason)
                    && !Reason::OF_SKIPS.contains(&known.reason)
                    && !known.is_postponed =>
            {
                known.until = note.until;
                known.asked_until = known.asked_until.max(note.asked_until);
            }
            Some(known) => *known = Note { counted: known.counted && known.reason == note.reason, ..note },
            None => self.0.push(note),
        }
    }

    pub(crate) fn all(&self) -> &[Note] {
        &self.0
    }

    pub(crate) fn about_others<'n>(&'n self, target: &'n Target) -> impl Iterator<Item = &'n Note> {
        self.0.iter().filter(|note| note.target.config.name != target.name)
    }

    /// The targets that were left for their own trouble, and not for something in the request.
    pub(crate) fn in_trouble(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.0.iter().filter(|note| !note.is_of_request()).map(|note| &note.target.config)
    }

    pub(crate) fn was_full(&self, target: &TargetHandle) -> bool {
        self.0.iter().any(|note| note.reason == Reason::Full && note.target.state.tag == target.state.tag)
    }

    pub(crate) fn has_full_window(&self) -> bool {
        self.0.iter().any(|note| note.reason == Reason::ContextWindow)
    }

    /// Whether every target failed because of the request itself.
    pub(crate) fn blame_the_request(&self) -> bool {
        self.0.iter().all(Note::is_of_request)
    }

    /// Whether an operator has taken out every target that could have answered.
    pub(crate) fn blame_maintenance(&self) -> bool {
        let mut fit = self.0.iter().filter(|note| note.skip.is_none()).peekable();
        fit.peek().is_some() && fit.all(|note| note.reason == Reason::Maintenance)
    }

    /// The first skip, if every target was skipped for something in the request.
    pub(crate) fn only_skip(&self) -> Option<&Skip> {
        self.0.first()?.skip.as_ref().filter(|_| self.0.iter().all(|note| note.skip.is_some()))
    }

    /// A target counts as failed over only once another is tried.
    pub(crate) fn count_failovers_to(&mut self, chosen: &TargetHandle) {
        for note in self.0.iter_mut().filter(|note| !note.counted && note.target.state.tag != chosen.state.tag) {
            note.counted = true;
            note.target.state.stats.failovers.add(note.reason.label(), 1);
        }
    }

    /// The value of `x-fusebox-failover`.
    pub(crate) fn header(&self, answering: Option<&Target>) -> Option<String> {
        let left = self.0.iter().filter(|note| answering.is_none_or(|target| target.name != note.target.config.name));
        let entries: Vec<String> =
            left.map(|note| format!("{}={}", name_in_header(&note.target.config), note.label())).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }

    /// For an error's message.
    pub(crate) fn describe(&self) -> String {
        let describe = |note: &Note| {
            let detail = note.detail.as_deref().or(note.cause.map(Reason::label));
            let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
            format!("{}: {}{detail}", note.target.config.name, note.label())
        };
        self.0.iter().map(describe).collect::<Vec<_>>().join("; ")
    }
}
