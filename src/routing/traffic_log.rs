//! One worker's side of what becomes of a route's requests. A request touches only memory, and `flush` writes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::traffic::{RequestResult, Traffic, TrafficBatch};
use crate::api::registry::APIS;
use crate::config::{Api, Millis};
use crate::store::{RENEW_EVERY, Shared, Tag};

/// A stored record holds this many APIs, in the order of `Api`. Further APIs go into further records.
const APIS_PER_RECORD: usize = 5;

pub type TrafficRecord = [Traffic; APIS_PER_RECORD];

pub(crate) struct RouteTraffic {
    shared: Rc<Shared>,
    /// One for each record.
    keys: Vec<String>,
    apis: [ApiTraffic; APIS.len()],
}

#[derive(Default)]
struct ApiTraffic {
    batch: RefCell<TrafficBatch>,
    waiting: Cell<u64>,
    /// The waiting requests last written, and when.
    published: Cell<(u64, Millis)>,
}

/// Counts one request as waiting for output, until it is dropped.
pub(crate) struct Waiter(Rc<RouteTraffic>, Api);

impl RouteTraffic {
    pub(crate) fn new(shared: &Rc<Shared>, route: &str) -> Self {
        let key = |number| match number {
            0 => format!("fusebox/traffic/{route}"),
            _ => format!("fusebox/traffic-{number}/{route}"),
        };
        let keys = (0..APIS.len().div_ceil(APIS_PER_RECORD)).map(key).collect();
        Self { shared: Rc::clone(shared), keys, apis: Default::default() }
    }

    pub(crate) fn read(&self) -> impl Iterator<Item = (Api, Traffic)> {
        APIS.into_iter().zip(self.keys.iter().flat_map(|key| self.shared.read::<TrafficRecord>(key)))
    }

    pub(crate) fn wait(self: &Rc<Self>, api: Api) -> Waiter {
        if let Some(api) = self.of(api) {
            api.waiting.update(|count| count + 1);
        }
        Waiter(Rc::clone(self), api)
    }

    pub(crate) fn note(&self, api: Api, result: RequestResult, answerer: Option<Tag>, now: Millis) {
        self.change_batch(api, |batch| batch.note(result, answerer, now));
    }

    pub(crate) fn flush(&self, now: Millis) {
        for (position, api) in self.apis.iter().enumerate() {
            let waiting = api.waiting.get();
            let (published, at) = api.published.get();
            let has_news = api.batch.try_borrow().is_ok_and(|batch| !batch.is_empty());
            if !has_news && waiting == published && (waiting == 0 || now < at + RENEW_EVERY) {
                continue;
            }
            let batch = api.batch.take();
            let Some(key) = self.keys.get(position / APIS_PER_RECORD) else { continue };
            self.shared.update(key, |record: &mut TrafficRecord| {
                if let Some(traffic) = record.get_mut(position % APIS_PER_RECORD) {
                    traffic.add(&batch, (self.shared.worker, waiting), now);
                }
            });
            api.published.set((waiting, now));
        }
    }

    fn of(&self, api: Api) -> Option<&ApiTraffic> {
        self.apis.get(api as usize)
    }

    fn change_batch(&self, api: Api, change: impl FnOnce(&mut TrafficBatch)) {
        if let Some(mut batch) = self.of(api).and_then(|api| api.batch.try_borrow_mut().ok()) {
            change(&mut batch);
        }
    }
}

impl Waiter {
    pub(crate) fn end_with_output(self) {
        self.0.change_batch(self.1, TrafficBatch::note_output);
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(api) = self.0.of(self.1) {
            api.waiting.update(|count| count.saturating_sub(1));
        }
    }
}
