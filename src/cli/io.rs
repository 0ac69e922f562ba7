//! The input and output that several commands share.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use comfy_table::{CellAlignment, Table, presets};

/// A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Messages go to standard error, so that standard output holds only a command's result or the access log.
/// Each is one write, because Envoy shares the stream, and a closed stream must not stop a running gateway.
pub fn say(message: impl AsRef<str>) {
    let _ = io::stderr().write_all(format!("fusebox: {}\n", message.as_ref()).as_bytes());
}

/// Columns without rules, and with no line break at the end.
pub fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header);
    table.add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// For a gateway's own text. It is empty without rows, and the columns after the first `text_columns` hold figures.
pub fn figures_table(
    heads: impl IntoIterator<Item = impl ToString>,
    text_columns: usize,
    rows: impl Iterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(heads.into_iter().map(|head| head.to_string()));
    table.add_rows(rows.map(|row| row.into_iter().map(|text| printable(&text))));
    for (position, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 1));
        column.set_cell_alignment(if position < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    if table.is_empty() { String::new() } else { format!("\n{}\n", table.trim_fmt()) }
}

/// For Envoy and demo providers that this process started: never through a proxy.
pub fn local_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_secs(10))).build().into()
}

/// Fit for a key.
pub fn random_hex() -> Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| anyhow!("the system gave no random bytes: {error}"))?;
    Ok(hex::encode(random))
}

/// By a rename: no reader sees half a file, and it is the only change that Envoy's file watcher notices.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let staged = path.with_extension(format!("{}.new", std::process::id()));
    std::fs::write(&staged, content)?;
    std::fs::rename(staged, path)
}

/// Whatever answers at the URL must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
