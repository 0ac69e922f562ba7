//! `fusebox spend`: the rows of `/v1/costs`, as a table, as CSV or as JSON.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::io::{figures_table, print, say};
use super::remote::Remote;

const FIGURES: [&str; 6] =
    ["requests", "input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "cost_usd"];
const HEADS: [&str; 6] = ["REQUESTS", "INPUT", "CACHED INPUT", "CACHE WRITE", "OUTPUT", "COST"];

#[derive(clap::Args)]
pub struct SpendOptions {
    #[command(flatten)]
    gateway: Remote,
    /// The columns to sum by: any of day, team, tenant, route, target and model
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', default_value = "day")]
    by: Vec<String>,
    /// The first day, in UTC, such as 2027-03-01 [default: the first of the month]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print the gateway's JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// Amounts stay as they are written, since a float would lose nanodollars.
#[derive(Deserialize)]
struct SpendView<'j> {
    from: String,
    to: String,
    #[serde(borrow)]
    rows: Vec<BTreeMap<&'j str, &'j RawValue>>,
}

struct SpendLine<'j> {
    names: Vec<Option<String>>,
    figures: [&'j str; 6],
}

pub fn show(options: &SpendOptions) -> Result<()> {
    let mut by: Vec<String> = Vec::new();
    for column in options.by.iter().flat_map(|written| written.split_whitespace()).map(str::to_lowercase) {
        by.extend((!by.contains(&column)).then_some(column));
    }
    let url = options.gateway.url_of("/v1/costs")?;
    let query = [("by", &Some(by.join(","))), ("from", &options.from), ("to", &options.to)];
    let body = options.gateway.call(Method::GET, &url, &serde_urlencoded::to_string(query)?)?;
    let view: SpendView = serde_json::from_str(&body).with_context(|| format!("{url} is not a gateway's spend"))?;
    if options.json {
        return print(&body);
    }
    let lines = view.rows.iter().map(|row| SpendLine {
        names: by.iter().map(|column| serde_json::from_str(row.get(column.as_str())?.get()).ok()).collect(),
        figures: FIGURES.map(|figure| row.get(figure).map_or("0", |amount| amount.get())),
    });
    if options.csv {
        return print(&csv_text(&by, lines)?);
    }
    let some = if view.rows.is_empty() { "no spend" } else { "spend" };
    say(format!("{some} from {} to {}, in UTC", view.from.escape_debug(), view.to.escape_debug()));
    print(table_text(&by, lines).trim_start_matches('\n'))
}

fn csv_text<'j>(by: &[String], lines: impl Iterator<Item = SpendLine<'j>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(by.iter().map(String::as_str).chain(FIGURES))?;
    for SpendLine { names, figures } in lines {
        let cell = |(column, name): (&String, Option<String>)| match name {
            Some(name) if column != "day" && is_read_as_more_than_text(&name) => format!("'{name}"),
            name => name.unwrap_or_default(),
        };
        writer.write_record(by.iter().zip(names).map(cell).chain(figures.map(str::to_owned)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Whether a spreadsheet would take a name for a formula, a truth value, a number, a date or a time.
fn is_read_as_more_than_text(name: &str) -> bool {
    const MONTHS: &str = "january february march april may june july august september october november december";
    let name = name.trim().to_lowercase();
    let is_month = |word: &str| word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(word));
    let mut words = name.split(|it: char| !it.is_alphabetic());
    let is_figure =
        name.contains(char::is_numeric) && words.all(|it| matches!(it, "" | "e" | "am" | "pm") || is_month(it));
    is_figure || name == "true" || name == "false" || name.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// It rounds a cost to a millionth of a dollar.
fn table_text<'j>(by: &[String], lines: impl Iterator<Item = SpendLine<'j>>) -> String {
    let mut totals = [0.0; 6];
    let mut rows = Vec::new();
    for SpendLine { names, figures } in lines {
        let amounts = figures.map(|figure| figure.parse().unwrap_or(f64::NAN));
        totals.iter_mut().zip(amounts).for_each(|(total, amount)| *total += amount);
        rows.push((names.into_iter().map(|name| name.unwrap_or("-".to_owned())).collect(), amounts));
    }
    if rows.len() > 1 {
        let label = |position| if position == 0 { "TOTAL" } else { "" }.to_owned();
        rows.push(((0..by.len()).map(label).collect(), totals));
    }
    let cells = |(mut cells, [counts @ .., cost]): (Vec<String>, [f64; 6])| {
        cells.extend(counts.map(|count| count.to_string()));
        cells.push(format!("${cost:.6}"));
        cells
    };
    let heads = by.iter().map(|column| column.to_uppercase()).chain(HEADS.map(str::to_owned));
    figures_table(heads, by.len(), rows.into_iter().map(cells))
}
