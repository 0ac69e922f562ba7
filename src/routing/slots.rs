//! One worker's side of the calls in flight to a target, and of its `max_concurrency`.

use std::cell::Cell;
use std::rc::Rc;

use crate::clock::Now;
use crate::config::{Millis, Target};
use crate::store::{Holdings, RENEW_EVERY, Shared, StoreError};

pub struct Slots {
    shared: Rc<Shared>,
    key: String,
    /// From the newest configuration, also for calls that began under an older one.
    cap: Cell<Option<u64>>,
    held: Cell<u64>,
    has_released: Cell<bool>,
    /// The slots last written for this worker, and when.
    published: Cell<(u64, Millis)>,
}

impl Slots {
    pub(crate) fn new(shared: &Rc<Shared>, target: &Target) -> Self {
        Self {
            shared: Rc::clone(shared),
            key: format!("fusebox/slots/{}", target.name),
            cap: Cell::new(target.max_concurrency),
            held: Cell::default(),
            has_released: Cell::default(),
            published: Cell::default(),
        }
    }

    pub(crate) fn reconfigure(&self, target: &Target) {
        self.cap.set(target.max_concurrency);
    }

    /// Across all workers.
    pub fn in_flight(&self, now: Now) -> u64 {
        self.shared.read::<Holdings>(&self.key).of_others(self.shared.worker, now.ms) + self.held.get()
    }

    /// This instance's share of `max_concurrency`.
    pub fn cap(&self) -> Option<u64> {
        let whole = self.cap.get()?;
        Some(self.shared.membership.get().map_or(whole, |membership| membership.share_of(whole)))
    }

    /// `None` without a cap.
    pub(crate) fn free(&self, now: Now) -> Option<u64> {
        self.cap().map(|cap| cap.saturating_sub(self.in_flight(now)))
    }

    /// `waiting_ahead` counts the requests with a better claim. Without a cap, other workers see the slot only after
    /// the next flush, unless `publish_now` is set.
    pub(crate) fn take(&self, waiting_ahead: impl FnOnce() -> u64, publish_now: bool, now: Now) -> bool {
        let worker = self.shared.worker;
        let held = self.held.get();
        let Some(cap) = self.cap() else {
            self.held.set(held + 1);
            if publish_now {
                self.publish(now);
            }
            return true;
        };
        let claimed = held + waiting_ahead();
        let taken = self.shared.try_update(&self.key, |slots: &mut Holdings| {
            let is_free = slots.of_others(worker, now.ms) + claimed < cap;
            if is_free {
                slots.set(worker, held + 1, now.ms);
            }
            is_free
        });
        let is_taken = match taken {
            Ok(is_free) => is_free,
            // The cap then holds for each worker, which is better than shutting the target out.
            Err(StoreError::Unreadable) => claimed < cap,
            Err(StoreError::Contended) => false,
        };
        if is_taken {
            self.held.set(held + 1);
            self.published.set((held + 1, now.ms));
        }
        is_taken
    }

    pub(crate) fn release(&self, publish_now: bool, now: Now) {
        self.held.set(self.held.get().saturating_sub(1));
        self.has_released.set(true);
        if publish_now {
            self.publish(now);
        }
    }

    /// In this worker, since it was last asked.
    pub(crate) fn were_used(&self) -> bool {
        self.has_released.take() || self.held.get() > 0
    }

    /// Writes a change, or renews this worker's lease.
    pub(crate) fn flush(&self, now: Now) {
        let (published, at) = self.published.get();
        let renewal_is_due = published > 0 && now.ms >= at + RENEW_EVERY;
        if published != self.held.get() || renewal_is_due {
            self.publish(now);
        }
    }

    fn publish(&self, now: Now) {
        let held = self.held.get();
        let written = self.shared.update(&self.key, |slots: &mut Holdings| slots.set(self.shared.worker, held, now.ms));
        if written.is_some() {
            self.published.set((held, now.ms));
        }
    }
}
