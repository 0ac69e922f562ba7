//! `fusebox probe`: asks each target, as a private gateway's fallback, what clients will ask it in an outage.

mod agents;
mod answers;
mod gemini;
mod plan;
mod questions;
mod report;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use fusebox::config::Api;
use fusebox::fit::check::task_sample;
use serde_json::Value;

use self::answers::text_at;
use self::plan::{ADMIN_KEY_VARIABLE, Subject};
use self::questions::Question;
use super::gateway::{Launch, RunningGateway};
use super::io::{local_client, random_hex, say};
use super::source::ConfigFile;

const TARGETS_AT_ONCE: usize = 8;
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ProbeOptions {
    /// The configuration, in JSON or YAML
    file: PathBuf,
    /// Ask only this target; may be repeated [default: each one that a route lists]
    #[arg(long = "target", value_name = "NAME")]
    targets: Vec<String>,
    /// A model that clients name, for the targets that pass the model through; may be repeated [default: the
    /// cheapest of the catalog's that their routes take]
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

/// One subject, from one client API.
struct Row {
    api: Api,
    /// The plain reply comes first, and nothing follows if it failed.
    findings: Vec<Finding>,
}

struct Finding {
    question: Question,
    verdict: Verdict,
    handling: Handling,
}

enum Verdict {
    Answered(Duration),
    /// The configuration or the catalog says that the model cannot do this.
    Lacking,
    /// No failure, since a model that reads only text is still a good fallback.
    ImageRefused(Error),
    Failed(Error),
}

/// What the response's headers say that the gateway did.
#[derive(Default)]
struct Handling {
    /// The API that the target was spoken to in, where that is another.
    translated: Option<String>,
    dropped: Option<String>,
    changed: Option<String>,
    attempts: u32,
    is_rate_limited: bool,
}

impl Finding {
    fn is_answered(&self) -> bool {
        matches!(self.verdict, Verdict::Answered(_))
    }

    /// A subject has no retries, so a second call follows only a refusal.
    fn is_mended(&self) -> bool {
        self.is_answered() && self.handling.attempts > 1
    }
}

struct Prober {
    client: ureq::Agent,
    gateway: SocketAddr,
    admin_key: String,
    timeout: Duration,
}

pub fn probe(options: &ProbeOptions) -> Result<()> {
    let is_sane = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&options.timeout);
    ensure!(is_sane, "--timeout must be from 1ms to 1h");
    let source = ConfigFile::read(&options.file)?;
    let subjects = plan::subjects(&source.config, &options.targets, &options.models)?;
    let config = plan::configuration(&source.json()?, &subjects, options.timeout);
    let mut source = ConfigFile::parse(config.to_string().as_bytes())?.behind_proxy()?;
    let admin_key = random_hex()?;
    source.own_variables.insert(ADMIN_KEY_VARIABLE.to_owned(), admin_key.clone());
    let (_gateway, address) = RunningGateway::start_private(&source, &options.launch, options.module.clone())?;
    say("asking each target; providers bill these requests");

    let prober = &Prober { client: local_client(), gateway: address, admin_key, timeout: options.timeout };
    let mut results = Vec::new();
    for group in subjects.chunks(TARGETS_AT_ONCE) {
        thread::scope(|scope| {
            let threads: Vec<_> =
                group.iter().map(|subject| scope.spawn(move || (subject, prober.rows_of(subject)))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().map(|own| results.push(own)))
        })
        .map_err(|_| anyhow!("a probe's thread stopped"))?;
    }
    report::report(&results)
}

impl Prober {
    /// Images come last in all APIs, so that their refusal cannot put the target to rest before another question.
    fn rows_of(&self, subject: &Subject) -> Vec<Row> {
        let mut rows: Vec<_> = subject.apis.iter().map(|api| Row { api: *api, findings: Vec::new() }).collect();
        let (last, first): (Vec<_>, Vec<_>) = Question::ALL.into_iter().partition(|it| *it == Question::Image);
        let mut patience = Duration::ZERO;
        for questions in [first, last] {
            for row in &mut rows {
                self.fill(row, subject, &questions, &mut patience);
            }
        }
        rows
    }

    /// A rate limit that follows an answer is the probe's own doing, so it is waited out for as long as `patience`.
    fn fill(&self, row: &mut Row, subject: &Subject, questions: &[Question], patience: &mut Duration) {
        for question in questions.iter().copied().filter(|question| question.exists_in(row.api)) {
            if row.findings.first().is_some_and(|reply| !reply.is_answered()) {
                return;
            }
            let mut handling = Handling::default();
            let mut result = self.ask(subject, row.api, question, &mut handling);
            while handling.is_rate_limited && *patience >= RATE_LIMIT_PAUSE {
                *patience -= RATE_LIMIT_PAUSE;
                thread::sleep(RATE_LIMIT_PAUSE);
                result = self.ask(subject, row.api, question, &mut handling);
            }
            if result.is_ok() {
                *patience = self.timeout;
            }
            // What the model lacks is asked all the same, since the gateway may have another way to provide it.
            let is_lacking = question.needs().is_some_and(|ability| subject.lacks.contains(ability));
            let verdict = match result {
                Ok(took) => Verdict::Answered(took),
                Err(_) if is_lacking => Verdict::Lacking,
                Err(error) if question == Question::Image => Verdict::ImageRefused(error),
                Err(error) => Verdict::Failed(error),
            };
            row.findings.push(Finding { question, verdict, handling });
        }
    }

    fn ask(&self, subject: &Subject, api: Api, question: Question, handling: &mut Handling) -> Result<Duration> {
        ensure!(subject.model.is_some(), "it passes the client's model through, so name one with --model");
        let (path, headers, content_type, body) = match task_sample(api, &subject.route()) {
            Some(sample) => (sample.path.to_owned(), &[][..], sample.content_type, sample.body),
            None => {
                let asked = question.request(api, &subject.route());
                (asked.path, asked.headers, "application/json".to_owned(), asked.body.to_string().into_bytes())
            }
        };
        let began = Instant::now();
        // The gateway's own timeout comes first, and says more.
        let request = self.client.post(format!("http://{}/v1{path}", self.gateway)).config();
        let mut request = request.timeout_global(Some(self.timeout + Duration::from_secs(5))).build();
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request = request.header("x-fusebox-drill", subject.placeholder());
        request = request.header("x-fusebox-admin-key", &self.admin_key);
        let mut response = request.content_type(content_type).send(body)?;
        let text = response.body_mut().read_to_string()?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let has_rate_limit = ["rate_limit", "resting (rate_limit"].iter().any(|it| text.contains(&format!(": {it}")));
        *handling = Handling {
            is_rate_limited: response.status() != 200 && has_rate_limit,
            translated: header("x-fusebox-translated"),
            dropped: header("x-fusebox-dropped"),
            changed: header("x-fusebox-changed"),
            attempts: header("x-fusebox-attempts").and_then(|count| count.parse().ok()).unwrap_or(1),
        };
        ensure!(response.status() == 200, cause_of_error(subject, response.status().as_u16(), &text));
        answers::judge(question, api, &text).map(|()| began.elapsed())
    }
}

/// The gateway quotes a provider's whole error, of which a person needs only the message.
fn with_plain_message(cause: &str) -> String {
    let shortened = || {
        let (before, quoted) = cause.split_at_checked(cause.find(['{', '['])?)?;
        let error: Value = serde_json::from_str(quoted.strip_suffix(')')?).ok()?;
        let places = ["/error/message", "/0/error/message", "/message"];
        let message = places.into_iter().find_map(|at| error.pointer(at)?.as_str())?;
        Some(format!("{before}{message})"))
    };
    shortened().unwrap_or_else(|| cause.to_owned())
}

/// Of the gateway's own message, only the part about the subject.
fn cause_of_error(subject: &Subject, status: u16, body: &str) -> String {
    let error: Value = serde_json::from_str(body).unwrap_or_default();
    let message = Some(text_at(&error, "/error/message")).filter(|it| !it.is_empty()).unwrap_or(body);
    match message.split_once(&format!("{}: ", subject.name)) {
        Some((_, cause)) => with_plain_message(cause.trim_end_matches('.')),
        None => format!("HTTP {status}: {message}"),
    }
}
