//! The native command: its arguments, and the commands too small for a file of their own.

mod address;
mod check;
mod demo;
mod gateway;
mod import;
mod init;
mod io;
mod maintenance;
mod models;
mod module;
mod probe;
mod remote;
mod render;
mod run;
mod source;
mod spend;
mod state;
mod status;
mod watched;
mod yaml;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use fusebox::config::document::Document;
use fusebox::config::key_hash;

use io::{local_client, print, say};

#[derive(Parser)]
#[command(name = "fusebox", version, about)]
enum Command {
    /// Write a configuration for the vendors whose keys are in the environment
    Init(init::InitOptions),
    /// Validate a configuration as the filter does, and show what is known of its models
    Check(check::CheckOptions),
    /// Print the Envoy configuration for it
    Render(render::command::RenderOptions),
    /// Run Envoy with it in the foreground, and apply changes to the file as they are saved
    Run(run::RunOptions),
    /// Ask each target, as a fallback, what SDKs and agents will ask it in an outage; providers bill this
    Probe(probe::ProbeOptions),
    /// Print the configuration that matches another gateway's
    #[command(subcommand)]
    Import(import::OtherGateway),
    /// Show a running gateway's targets: state, traffic, errors, latency and spend
    Status(status::StatusOptions),
    /// Show what a running gateway has spent, by day, team, tenant, route, target or model
    Spend(spend::SpendOptions),
    /// Take a provider or a target of a running gateway out of service, or put it back
    Maintenance(maintenance::MaintenanceOptions),
    /// Make a tenant's key and its hash
    Key,
    /// Print the configuration's JSON Schema
    Schema,
    /// Play an outage and its recovery against two demo providers
    Demo(demo::play::DemoOptions),
    /// Serve a scriptable stand-in for an LLM provider
    DemoProvider(demo::DemoProviderOptions),
}

pub fn main() -> ExitCode {
    match execute(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Init(options) => init::init(&options),
        Command::Check(options) => check::check(&options),
        Command::Render(options) => render::command::render(&options),
        Command::Run(options) => run::run(&options),
        Command::Probe(options) => probe::probe(&options),
        Command::Import(origin) => import::import(&origin),
        Command::Status(options) => status::show(&options),
        Command::Spend(options) => spend::show(&options),
        Command::Maintenance(options) => maintenance::change(&options),
        Command::Key => key(),
        Command::Schema => print(&(serde_json::to_string_pretty(&schemars::schema_for!(Document))? + "\n")),
        Command::Demo(options) => demo::play::play(&options),
        Command::DemoProvider(options) => demo::serve(&options),
    }
}

fn key() -> Result<()> {
    let key = format!("fbx-{}", io::random_hex()?);
    say("give the key to the tenant, and put key_sha256 in its entry under \"tenants\"");
    print(&format!("key: {key}\nkey_sha256: {}\n", hex::encode(key_hash(key.as_bytes()))))
}
