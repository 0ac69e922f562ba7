//! `fusebox import litellm`: prints the configuration that matches a LiteLLM proxy's, and a note for all that differs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use fusebox::litellm::{ImportNotes, convert};
use serde_json::json;
use serde_saphyr::DuplicateKeyPolicy;

use super::io::{print, say};
use super::source::{ConfigFile, environment};
use super::yaml::Node;

#[derive(clap::Subcommand)]
pub enum OtherGateway {
    /// From a LiteLLM proxy's config.yaml. Prints YAML, and names what it could not carry on standard error
    Litellm { file: PathBuf },
}

pub fn import(OtherGateway::Litellm { file }: &OtherGateway) -> Result<()> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    // LiteLLM's reader takes the last of a repeated key. The error's own words could quote a key.
    let node = Node::read(&bytes, serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins });
    let node = node.map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        anyhow!("{}: not valid YAML{}", file.display(), place.unwrap_or_default())
    })?;
    let notes = ImportNotes::default();
    let sections = convert(serde_json::to_value(&node)?, environment, &notes);
    notes.into_lines().iter().for_each(|note| say(note.replace(char::is_control, " ")));
    let mut text = "# Imported from LiteLLM by `fusebox import litellm`.\n".to_owned();
    for (key, value) in sections.with_context(|| file.display().to_string())? {
        text += &format!("\n{}", serde_saphyr::to_string(&json!({ key: value }))?);
    }
    print(&text)?;
    ConfigFile::parse_yaml(text.as_bytes()).map(drop).context("the imported configuration needs an edit")
}
