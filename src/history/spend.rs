//! Spend by the day: one row for each team, tenant, route, target and model that came together.

use xxhash_rust::xxh3::xxh3_64;

use super::log::HistoryLog;
use super::page::{Page, PageId, Table};
use super::rows::{Figures, TAB, add_figures};
use crate::clock::DAY;
use crate::config::NanoUsd;
use crate::provider::usage::Usage;
use crate::store::StoreError;

/// The team, the tenant, the route, the target and the model. Each is empty where there is none.
pub(crate) type SpendNames<'n> = [&'n str; 5];

#[derive(Clone, Copy, Default)]
pub(crate) struct Spend(Figures);

impl Spend {
    pub(crate) fn new(requests: u64, usage: &Usage, cost: NanoUsd) -> Self {
        Self([requests, usage.input, usage.cached_input, usage.cache_write, usage.output, cost])
    }

    pub(crate) fn parts(self) -> (u64, Usage, NanoUsd) {
        let [requests, input, cached_input, cache_write, output, cost] = self.0;
        (requests, Usage { input, cached_input, cache_write, output, estimated: false }, cost)
    }

    pub(crate) fn add(&mut self, more: Self) {
        add_figures(&mut self.0, &more.0);
    }
}

impl HistoryLog {
    pub(crate) fn add_spend(&mut self, unix_ms: u64, names: SpendNames, spend: Spend) {
        let [_, tenant, ..] = names;
        // Only a model's name may hold a tab, and it comes last.
        let name = names.join("\t");
        // A tenant's rows share a page, so that a full page can sum them in one.
        let part = xxh3_64(if tenant.is_empty() { &name } else { tenant }.as_bytes());
        self.add(PageId::new(Table::Spend, unix_ms / DAY, part), &name, &spend.0);
    }

    /// The same names may come more than once. `day` counts from 1970.
    pub(crate) fn each_spend(&self, day: u64, visit: &mut dyn FnMut(SpendNames, Spend)) -> Result<(), StoreError> {
        (0..PageId::PARTS).try_for_each(|part| {
            Page::each_row(&self.shared, PageId::new(Table::Spend, day, part), &mut |name, figures| {
                let mut parts = name.splitn(5, TAB);
                visit(std::array::from_fn(|_| parts.next().unwrap_or_default()), Spend(*figures));
            })
        })
    }
}
