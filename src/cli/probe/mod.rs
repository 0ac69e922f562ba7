//! `fusebox probe`: asks each target alone, through a gateway of its own, what clients will ask it in an outage.

mod plan;
mod questions;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use comfy_table::{Table, presets};
use fusebox::config::Api;
use serde_json::Value;

use self::plan::Subject;
use self::questions::{Question, text_at};
use super::gateway::{Launch, RunningGateway};
use super::io::{local_client, print, say};
use super::source::ConfigFile;

const TARGETS_AT_ONCE: usize = 8;
const LONGEST_MESSAGE: usize = 300;

#[derive(clap::Args)]
pub struct ProbeOptions {
    /// The configuration, in JSON or YAML
    file: PathBuf,
    /// Ask only this target; may be repeated [default: each one that a route lists]
    #[arg(long = "target", value_name = "NAME")]
    targets: Vec<String>,
    /// A model that clients name, for the targets that pass the model through; may be repeated
    #[arg(long = "model", value_name = "NAME")]
    models: Vec<String>,
    /// How long one answer may take
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    launch: Launch,
    /// The path of fusebox.wasm [default: the one that came with this command]
    #[arg(long, value_name = "PATH", env = "FUSEBOX_MODULE")]
    module: Option<PathBuf>,
}

/// One target, from one client API.
struct Row<'s> {
    subject: &'s Subject,
    api: Api,
    /// The API that the target was spoken to in, where that is another.
    translated: Option<String>,
    /// Nothing follows a plain reply that failed.
    results: Vec<(Question, Result<Duration>)>,
}

struct Prober {
    client: ureq::Agent,
    gateway: SocketAddr,
    timeout: Duration,
}

pub fn probe(options: &ProbeOptions) -> Result<()> {
    let is_sane = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&options.timeout);
    ensure!(is_sane, "--timeout must be from 1ms to 1h");
    let source = ConfigFile::read(&options.file)?;
    let subjects = plan::subjects(&source.config, &options.targets, &options.models)?;
    let config = plan::configuration(&source.json()?, &subjects, options.timeout);
    let source = ConfigFile::parse(config.to_string().as_bytes())?;
    let (_gateway, address) = RunningGateway::start_private(&source, &options.launch, options.module.clone())?;
    say("asking each target; providers bill these requests");

    let prober = &Prober { client: local_client(), gateway: address, timeout: options.timeout };
    let mut rows = Vec::new();
    for group in subjects.chunks(TARGETS_AT_ONCE) {
        thread::scope(|scope| {
            let threads: Vec<_> = group.iter().map(|subject| scope.spawn(move || prober.rows_of(subject))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map(|own| rows.extend(own)))
        })
        .map_err(|_| anyhow!("a probe's thread stopped"))?;
    }
    report(&rows)
}

impl Prober {
    fn rows_of<'s>(&self, subject: &'s Subject) -> Vec<Row<'s>> {
        let row_in = |api: &Api| {
            let mut row = Row { subject, api: *api, translated: None, results: Vec::new() };
            for question in Question::ALL.into_iter().filter(|question| question.exists_in(*api)) {
                let result = self.ask(&mut row, question);
                let is_last = question == Question::Reply && result.is_err();
                row.results.push((question, result));
                if is_last {
                    break;
                }
            }
            row
        };
        subject.apis.iter().map(row_in).collect()
    }

    fn ask(&self, row: &mut Row, question: Question) -> Result<Duration> {
        let Subject { name, model, .. } = row.subject;
        ensure!(model.is_some(), "it passes the client's model through, so name one with --model");
        let (path, body) = question.request(row.api, name);
        let began = Instant::now();
        // The gateway's own timeout comes first, and says more.
        let request = self.client.post(format!("http://{}/v1{path}", self.gateway)).config();
        let request = request.timeout_global(Some(self.timeout + Duration::from_secs(5))).build();
        let mut response = request.content_type("application/json").send(body.to_string())?;
        let text = response.body_mut().read_to_string()?;
        let translated = response.headers().get("x-fusebox-translated").and_then(|api| api.to_str().ok());
        row.translated = row.translated.take().or(translated.map(str::to_owned));
        if response.status() != 200 {
            let error: Value = serde_json::from_str(&text).unwrap_or_default();
            let message = Some(text_at(&error, "/error/message")).filter(|it| !it.is_empty()).unwrap_or(&text);
            match message.split_once(&format!("{name}: ")) {
                Some((_, cause)) => bail!("{}", cause.trim_end_matches('.')),
                None => bail!("HTTP {}: {message}", response.status().as_u16()),
            }
        }
        question.judge(row.api, &text).map(|()| began.elapsed())
    }
}

fn report(rows: &[Row]) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table
        .set_header(["target", "model", "client API", "sent as"].into_iter().chain(Question::ALL.map(Question::label)));
    let mut failures = Vec::new();
    for Row { subject, api, translated, results } in rows {
        let cell = |question| match results.iter().find(|(asked, _)| *asked == question) {
            Some((_, Ok(took))) => format!("ok {} ms", took.as_millis()),
            Some((_, Err(_))) => "FAILED".to_owned(),
            None => "-".to_owned(),
        };
        let was_answered = results.iter().any(|(_, result)| result.is_ok());
        let sent_as = translated.as_deref().unwrap_or(if was_answered { api.label() } else { "-" });
        let names = [&subject.target, subject.model.as_deref().unwrap_or("*"), api.label(), sent_as];
        table.add_row(names.map(str::to_owned).into_iter().chain(Question::ALL.map(cell)));
        for (question, error) in results.iter().filter_map(|(asked, result)| Some((asked, result.as_ref().err()?))) {
            // A provider's words must not steer the terminal.
            let cause: String = format!("{error:#}").chars().take(LONGEST_MESSAGE).collect();
            let cause = cause.replace(char::is_control, " ").replace(&subject.name, &subject.target);
            failures.push(format!("{}, {} {}: {cause}\n", subject.target, api.label(), question.label()));
        }
    }
    let asked: usize = rows.iter().map(|row| row.results.len()).sum();
    print(&format!("{}\n\n{}", table.trim_fmt(), failures.concat()))?;
    ensure!(failures.is_empty(), "{} of {asked} requests failed", failures.len());
    print(&format!("All {asked} requests were answered.\n"))
}
