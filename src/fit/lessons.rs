//! What a target's models have refused, and what they then accepted.
//!
//! A lesson covers no more than its refusal proved, so that one caller's bad request changes nothing for another's.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::fitting::Fitting;
use super::mend::Mend;
use crate::config::{Api, Millis};
use crate::store::Shared;
use crate::translate::skip::Skip;

/// For each target. The oldest makes way for a new one, and one that holds for all requests goes last.
const MOST_LESSONS: usize = 64;
/// A model may learn to take what it once refused.
const LESSON_LASTS: Millis = 3_600_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesson {
    pub model: String,
    pub api: Api,
    pub mend: Mend,
    /// `None` where it holds for every request.
    pub scope: Option<Scope>,
    pub expires_at: Millis,
}

/// The requests that are like the one that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// Digests of the request's settings, and of the values that the mend changes.
    pub(super) settings: u64,
    pub(super) values: u64,
}

/// One worker's side of a target's lessons.
pub(crate) struct LessonLog {
    shared: Rc<Shared>,
    key: String,
}

impl LessonLog {
    pub(crate) fn new(shared: &Rc<Shared>, target: &str) -> Self {
        Self { shared: Rc::clone(shared), key: format!("fusebox/lessons/{target}") }
    }

    /// The oldest first.
    pub(crate) fn read(&self, now: Millis) -> Vec<Lesson> {
        let mut lessons: Vec<Lesson> = self.shared.read(&self.key);
        lessons.retain(|lesson| lesson.expires_at > now);
        lessons
    }

    pub(crate) fn keep(&self, learned: Vec<Lesson>, now: Millis) {
        if learned.is_empty() {
            return;
        }
        self.shared.update(&self.key, |lessons: &mut Vec<Lesson>| {
            lessons.retain(|lesson| lesson.expires_at > now);
            for new in &learned {
                if !lessons.iter().any(|known| *known == Lesson { expires_at: known.expires_at, ..new.clone() }) {
                    lessons.push(Lesson { expires_at: now + LESSON_LASTS, ..new.clone() });
                }
            }
            while lessons.len() > MOST_LESSONS {
                lessons.remove(lessons.iter().position(|lesson| lesson.scope.is_some()).unwrap_or(0));
            }
        });
    }
}

impl Fitting<'_> {
    /// Applies those that cover the request, and returns their mends. They come in the order in which they were learned,
    /// since each one's scope describes a request that the earlier ones had changed.
    pub(super) fn apply_lessons(&mut self, lessons: &[Lesson]) -> Result<Vec<Mend>, Skip> {
        let mut applied = Vec::new();
        let mut settings = None;
        // Many lessons may differ only in their values, and trying a mend out may take a pass over the prompt.
        let mut tried: Vec<(&Mend, Option<u64>)> = Vec::new();
        for lesson in lessons {
            if lesson.api != self.api || lesson.model != self.target.model {
                continue;
            }
            let is_alike = |scope: Scope| scope.settings == *settings.get_or_insert_with(|| self.settings_digest());
            if !lesson.scope.is_none_or(is_alike) {
                continue;
            }
            if tried.iter().all(|(mend, _)| **mend != lesson.mend) {
                tried.push((&lesson.mend, self.try_out(&lesson.mend).ok().flatten()));
            }
            let covers = |values: u64| lesson.scope.is_none_or(|scope| scope.values == values);
            if !tried.iter().any(|(mend, values)| **mend == lesson.mend && values.is_some_and(covers)) {
                continue;
            }
            if self.apply(&lesson.mend)?.is_some() {
                applied.push(lesson.mend.clone());
                settings = None;
                tried.clear();
            }
        }
        Ok(applied)
    }
}
