//! The shared records of a scope.
//!
//! A key can never be deleted, so a model's records lie under the number of its place in its target's table. Each
//! carries the epoch of that place, and reads as empty to any other model that has the place before or after.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Millis;
use crate::store::Shared;

/// Where the records of one scope lie.
#[derive(Clone)]
pub(super) struct Address {
    pub shared: Rc<Shared>,
    /// The end of each key.
    pub path: String,
    pub epoch: Option<u64>,
}

pub(crate) struct Record<R> {
    shared: Rc<Shared>,
    key: String,
    epoch: Option<u64>,
    content: PhantomData<R>,
}

impl Address {
    pub(super) fn record<R>(&self, prefix: &str) -> Record<R> {
        let key = format!("{prefix}{}", self.path);
        Record { shared: Rc::clone(&self.shared), key, epoch: self.epoch, content: PhantomData }
    }
}

impl<R: Serialize + DeserializeOwned + Default> Record<R> {
    pub(crate) fn read(&self) -> R {
        let Some(epoch) = self.epoch else { return self.shared.read(&self.key) };
        let (written_in, content): (u64, R) = self.shared.read(&self.key);
        if written_in == epoch { content } else { R::default() }
    }

    /// `change` may run more than once. `None` if nothing was written.
    pub(crate) fn update<T>(&self, mut change: impl FnMut(&mut R) -> T) -> Option<T> {
        let mut result = None;
        self.write(&mut |content| result = Some(change(content)))?;
        result
    }

    /// Not generic over the change, which keeps the module small.
    fn write(&self, change: &mut dyn FnMut(&mut R)) -> Option<()> {
        let Some(epoch) = self.epoch else { return self.shared.update(&self.key, change) };
        self.shared.update(&self.key, |(written_in, content): &mut (u64, R)| {
            if *written_in < epoch {
                *written_in = epoch;
                *content = R::default();
            }
            (*written_in == epoch).then(|| change(content))
        })?
    }
}

/// How long a worker keeps its copy of a record that every call reads.
pub(super) const REFRESH_EVERY: Millis = 100;

pub(super) struct CopiedRecord<R> {
    record: Record<R>,
    copy: RefCell<Rc<R>>,
    copied_at: Cell<Option<Millis>>,
}

impl<R: Serialize + DeserializeOwned + Default + Clone> CopiedRecord<R> {
    pub(super) fn new(record: Record<R>) -> Self {
        Self { record, copy: RefCell::default(), copied_at: Cell::default() }
    }

    pub(super) fn read(&self, now: Millis) -> Rc<R> {
        self.read_within(REFRESH_EVERY, now)
    }

    /// With a copy that is younger than `age`.
    pub(super) fn read_within(&self, age: Millis, now: Millis) -> Rc<R> {
        if self.copied_at.get().is_none_or(|at| now >= at + age) {
            self.keep(self.record.read(), now);
        }
        self.copy.try_borrow().map(|copy| Rc::clone(&copy)).unwrap_or_default()
    }

    pub(super) fn update<T>(&self, now: Millis, mut change: impl FnMut(&mut R) -> T) -> Option<T> {
        let (result, content) = self.record.update(|content| (change(content), content.clone()))?;
        self.keep(content, now);
        Some(result)
    }

    fn keep(&self, content: R, now: Millis) {
        if let Ok(mut copy) = self.copy.try_borrow_mut() {
            *copy = Rc::new(content);
            self.copied_at.set(Some(now));
        }
    }
}
