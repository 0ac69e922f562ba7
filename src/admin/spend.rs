//! `GET /v1/costs`: the spend of some days, summed by the columns that are asked for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::money::Dollars;
use super::spend_query::{BY_DAY, COLUMNS, SpendQuery};
use crate::clock::date_text;
use crate::gateway::{Gateway, Refusal, Worker};
use crate::history::Spend;

/// About 30 MB of JSON.
const MOST_ROWS: usize = 200_000;

#[derive(Serialize)]
pub(super) struct SpendReport<'q> {
    from: String,
    to: String,
    /// By the day, if they have one, and then the dearest first.
    rows: Vec<SpendRow<'q>>,
}

struct SpendRow<'q> {
    by: &'q [usize],
    /// A line for each column in `by`.
    group: String,
    spend: Spend,
}

impl<'q> SpendReport<'q> {
    pub(super) fn of(gateway: &Gateway, query: &'q SpendQuery, worker: &Worker) -> Result<Self, Refusal> {
        let SpendQuery { from, to, ref by } = *query;
        if !worker.history.is_loaded() {
            let archive = if gateway.config.fleet.is_some() { "Redis" } else { "its state folder" };
            let message = format!("The gateway has yet to read the earlier spend from {archive}.");
            return Err(Refusal::new(503, "loading", message).retry_after(1_000));
        }
        let mut rows = Vec::new();
        let mut groups = BTreeMap::new();
        for day in from..=to {
            add_day(&mut groups, day, by, worker)?;
            if rows.len() + groups.len() > MOST_ROWS {
                return Err(Refusal::invalid(format!("That is over {MOST_ROWS} rows; ask for fewer days or columns.")));
            }
            if by.contains(&BY_DAY) || day == to {
                let mut ended = Vec::from_iter(std::mem::take(&mut groups));
                ended.sort_by_key(|(_, spend)| Reverse(spend.parts().2));
                rows.extend(ended.into_iter().map(|(group, spend)| SpendRow { by, group, spend }));
            }
        }
        Ok(Self { from: date_text(from), to: date_text(to), rows })
    }
}

fn add_day(groups: &mut BTreeMap<String, Spend>, day: u64, by: &[usize], worker: &Worker) -> Result<(), Refusal> {
    let date = date_text(day);
    let mut group = String::new();
    let read = worker.history.each_spend(day, &mut |[team, tenant, route, target, model], spend| {
        let texts = [date.as_str(), team, tenant, route, target, model];
        group.clear();
        for column in by {
            group.extend(texts.get(*column).copied());
            group.push('\n');
        }
        match groups.get_mut(&group) {
            Some(sum) => sum.add(spend),
            None => drop(groups.insert(group.clone(), spend)),
        }
    });
    read.map_err(|_| Refusal::unreadable_history())
}

impl Serialize for SpendRow<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut row = out.serialize_map(None)?;
        for (column, text) in self.by.iter().filter_map(|column| COLUMNS.get(*column)).zip(self.group.split('\n')) {
            row.serialize_entry(column, &Some(text).filter(|text| !text.is_empty()))?;
        }
        let (requests, usage, cost) = self.spend.parts();
        let counts = [
            ("requests", requests),
            ("input_tokens", usage.input),
            ("cached_input_tokens", usage.cached_input),
            ("cache_write_tokens", usage.cache_write),
            ("output_tokens", usage.output),
        ];
        counts.iter().try_for_each(|(name, count)| row.serialize_entry(name, count))?;
        row.serialize_entry("cost_usd", &Dollars::of(cost))?;
        row.end()
    }
}
