//! Named sums, of which there is a bounded number. `fleet/history.lua` keeps the same bound in Redis.

use serde::{Deserialize, Serialize};

/// In a longer list, a new row loses its route, its target and its model.
const MOST_DETAILED: usize = 384;
/// In a longer one still, it loses its tenant too.
const MOST_WITH_TENANT: usize = 512;

/// Stands for the names that found no room.
pub(crate) const OTHER: &str = "(other)";
/// Separates the parts of a row's name.
pub(super) const TAB: char = '\t';
const PARTS: usize = 5;

pub(super) type Figures = [u64; 6];
pub type Row = (String, Figures);

/// In the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows(Vec<Row>);

pub(super) fn add_figures(sums: &mut Figures, more: &Figures) {
    for (sum, amount) in sums.iter_mut().zip(more) {
        *sum = sum.saturating_add(*amount);
    }
}

/// Keeps only the first parts of a name.
fn coarser(name: &str, kept: usize) -> String {
    let parts = name.split(TAB).take(kept).chain([OTHER; PARTS]).take(PARTS);
    parts.collect::<Vec<_>>().join("\t")
}

impl Rows {
    /// For rows that were bounded where they come from.
    pub fn whole(rows: &[Row]) -> Self {
        let mut all = Self::default();
        for (name, figures) in rows {
            all.try_add(name, figures, usize::MAX);
        }
        all
    }

    pub fn as_slice(&self) -> &[Row] {
        &self.0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// No amount is ever lost, but a name can be.
    pub(super) fn add(&mut self, name: &str, figures: &Figures) {
        let is_added =
            self.try_add(name, figures, MOST_DETAILED) || self.try_add(&coarser(name, 2), figures, MOST_WITH_TENANT);
        if !is_added {
            self.try_add(&coarser(name, 1), figures, usize::MAX);
        }
    }

    pub fn add_all(&mut self, rows: &[Row]) {
        for (name, figures) in rows {
            self.add(name, figures);
        }
    }

    fn try_add(&mut self, name: &str, figures: &Figures, most: usize) -> bool {
        match self.0.binary_search_by(|(known, _)| known.as_str().cmp(name)) {
            Ok(position) => self.0.get_mut(position).into_iter().for_each(|(_, sums)| add_figures(sums, figures)),
            Err(position) if self.0.len() < most => self.0.insert(position, (name.to_owned(), *figures)),
            Err(_) => return false,
        }
        true
    }
}
