//! `fusebox status`: the status page, in a terminal.

mod report;
mod text;

use anyhow::{Context, Result};
use http::Method;

use self::report::StatusView;
use self::text::describe;
use super::remote::Remote;

#[derive(clap::Args)]
pub struct StatusOptions {
    #[command(flatten)]
    gateway: Remote,
    /// Print the gateway's JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn show(options: &StatusOptions) -> Result<()> {
    let url = options.gateway.url_of("/fusebox/status")?;
    let body = options.gateway.call(Method::GET, &url, "")?;
    let status: StatusView = serde_json::from_str(&body).with_context(|| format!("{url} is not a gateway's status"))?;
    super::io::print(&if options.json { body } else { describe(&status) })
}
