//! What a request to `/v1/costs` asks for.

use crate::billing::period_bounds;
use crate::clock::{DAY, Now, date_text, day_of};
use crate::config::Period;
use crate::gateway::Refusal;
use crate::history::Table;
use crate::syntax::message::excerpt;

/// The day, and then a row's names in their order.
pub(super) const COLUMNS: [&str; 6] = ["day", "team", "tenant", "route", "target", "model"];
pub(super) const BY_DAY: usize = 0;

pub(super) struct SpendQuery {
    /// The first and the last day, counted from 1970.
    pub from: u64,
    pub to: u64,
    /// Positions in `COLUMNS`, each at most once.
    pub by: Vec<usize>,
}

impl SpendQuery {
    pub(super) fn parse(query: &str, now: Now) -> Result<Self, Refusal> {
        let parameters: Vec<(String, String)> =
            serde_urlencoded::from_str(query).map_err(|_| Refusal::invalid("The query cannot be read."))?;
        let mut from = None;
        let mut to = None;
        let mut by = None;
        for (name, value) in &parameters {
            match name.as_str() {
                "from" => from = read_day(name, value)?,
                "to" => to = read_day(name, value)?,
                "by" => add_columns(by.get_or_insert_default(), value)?,
                _ => {
                    return Err(Refusal::invalid(format!("The query takes from, to and by, not {:?}.", excerpt(name))));
                }
            }
        }
        let today = now.unix_ms / DAY;
        let first_kept = (today + 1).saturating_sub(Table::Spend.days_kept());
        let to = to.unwrap_or(today);
        let from = from.unwrap_or((period_bounds(Period::Month, to.min(today) * DAY).0 / DAY).max(first_kept));
        if from.min(to) < first_kept {
            let days = Table::Spend.days_kept();
            let message = format!("Spend is kept for {days} days, so no date can be before {}.", date_text(first_kept));
            return Err(Refusal::invalid(message));
        }
        if from > to {
            return Err(Refusal::invalid(format!("from is {}, which is after {}.", date_text(from), date_text(to))));
        }
        Ok(Self { from, to: to.min(from.max(today)), by: by.unwrap_or(vec![BY_DAY]) })
    }
}

fn read_day(name: &str, written: &str) -> Result<Option<u64>, Refusal> {
    let text = written.trim();
    let refusal = || Refusal::invalid(format!("{name} must be a date such as 2027-03-31, not {:?}.", excerpt(text)));
    (!text.is_empty()).then(|| day_of(text).ok_or_else(refusal)).transpose()
}

fn add_columns(by: &mut Vec<usize>, written: &str) -> Result<(), Refusal> {
    for name in written.split([',', ' ']).filter(|name| !name.is_empty()) {
        let Some(column) = COLUMNS.iter().position(|known| known.eq_ignore_ascii_case(name)) else {
            return Err(Refusal::invalid(format!("by takes any of {}, not {:?}.", COLUMNS.join(", "), excerpt(name))));
        };
        by.extend((!by.contains(&column)).then_some(column));
    }
    Ok(())
}
