//! `fusebox demo`: a rescued stream, an outage and its recovery, through real Envoy.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::script::Behaviour;
use super::server::DemoProvider;
use crate::cli::address::any_port;
use crate::cli::run::{Gateway, Launch};
use crate::cli::source::ConfigFile;
use crate::cli::{local_client, print};

const PACE: Duration = Duration::from_millis(300);
const SENTENCE: &str =
    "One model begins this sentence, loses its connection, and another model finishes it word by word.";
const MOST_REQUESTS_IN_AN_ACT: usize = 60;

#[derive(clap::Args)]
pub struct DemoOptions {
    #[command(flatten)]
    launch: Launch,
    /// The path of fusebox.wasm [default: the one that came with this command]
    #[arg(long, value_name = "PATH", env = "FUSEBOX_MODULE")]
    module: Option<PathBuf>,
}

struct Stage {
    client: ureq::Agent,
    gateway: SocketAddr,
    primary: SocketAddr,
    asked: usize,
}

pub fn play(options: &DemoOptions) -> Result<()> {
    let primary = start_provider("primary")?;
    let backup = start_provider("backup")?;
    let config = json!({
        "providers": {
            "primary": { "base_url": format!("http://{primary}/v1") },
            "backup": { "base_url": format!("http://{backup}/v1") },
        },
        "targets": {
            "primary": { "provider": "primary", "price": { "input": 2, "output": 8 } },
            "backup": { "provider": "backup", "price": { "input": 0.28, "output": 0.42 } },
        },
        "routes": { "*": { "targets": ["primary", "backup"] } },
        "breaker": { "failure_threshold": 3, "recovery_timeout": "3s", "jitter": "0s" },
    });
    let source = ConfigFile::parse(config.to_string().as_bytes())?;
    let (_gateway, listen) = Gateway::start_private(&source, &options.launch, options.module.clone())?;

    let mut stage = Stage { client: local_client(), gateway: listen, primary, asked: 0 };
    stage.break_in_mid_sentence(backup)?;
    print(&row(["#", "status", "target", "cost (USD)", "primary's breaker", "failover"]))?;
    stage.act("Both providers are healthy.", &json!({}), ["primary", "closed"], 2)?;
    let outage = "The primary answers 503. Three failures open its breaker.";
    stage.act(outage, &json!({ "status": 503 }), ["backup", "open"], 3)?;
    let recovery = "The primary recovers. After 3 s, two good probes close its breaker, and its traffic ramps back up.";
    stage.act(recovery, &json!({}), ["primary", "closed"], 3)?;
    print(&format!("\nAll {} requests were answered.\n", stage.asked))
}

fn start_provider(name: &str) -> Result<SocketAddr> {
    let listener = any_port()?;
    let address = listener.local_addr()?;
    super::spawn(DemoProvider::new(name, None, Behaviour::default()), listener)?;
    Ok(address)
}

fn row([number, status, target, cost, breaker, failover]: [&str; 6]) -> String {
    format!("{number:>4}  {status:<6}  {target:<7}  {cost:<11}  {breaker:<17}  {failover}\n")
}

impl Stage {
    /// Scripts the primary, then asks until `times` requests have had the outcome `wanted`.
    fn act(&mut self, caption: &str, primary: &Value, wanted: [&str; 2], times: usize) -> Result<()> {
        print(&format!("\n{caption}\n"))?;
        self.client.post(format!("http://{}/demo/default", self.primary)).send(primary.to_string())?;
        let mut seen = 0;
        for _ in 0..MOST_REQUESTS_IN_AN_ACT {
            seen += usize::from(self.ask()? == wanted);
            if seen == times {
                return Ok(());
            }
            sleep(PACE);
        }
        let [target, state] = wanted;
        bail!("{target} never answered with the primary's breaker {state}")
    }

    /// Shows one stream as it arrives, with the name of each model where its words begin.
    fn break_in_mid_sentence(&mut self, backup: SocketAddr) -> Result<()> {
        print("The primary dies in mid-sentence, and the backup goes on from there in the same stream.\n     ")?;
        let reset = json!({ "kind": "reset", "at": "after_text", "after": 8 });
        for (provider, fault) in [(self.primary, reset), (backup, Value::Null)] {
            let script = json!({ "text": SENTENCE, "event_delay_ms": 150, "fault": fault });
            self.client.post(format!("http://{provider}/demo/default")).send(script.to_string())?;
        }
        self.asked += 1;
        let question = json!({ "model": "demo", "stream": true, "messages": [{ "role": "user", "content": "Hello" }] });
        let reply =
            self.client.post(format!("http://{}/v1/chat/completions", self.gateway)).send(question.to_string())?;
        let mut text = String::new();
        let mut writer = String::new();
        for line in BufReader::new(reply.into_body().into_reader()).lines() {
            let chunk: Value = serde_json::from_str(line?.trim_start_matches("data:")).unwrap_or_default();
            let field = |pointer| chunk.pointer(pointer).and_then(Value::as_str).filter(|it| !it.is_empty());
            let (Some(word), Some(model)) = (field("/choices/0/delta/content"), field("/model")) else { continue };
            if std::mem::replace(&mut writer, model.to_owned()) != model {
                print(&format!(" [{model}] "))?;
            }
            print(word)?;
            text.push_str(word);
        }
        ensure!(text == SENTENCE, "the sentence was not finished");
        self.client.post(format!("http://{backup}/demo/default")).send("{}")?;
        print("\n\n")
    }

    /// Returns the target that answered, and the state of the primary's breaker afterwards.
    fn ask(&mut self) -> Result<[String; 2]> {
        self.asked += 1;
        let question = json!({ "model": "demo", "messages": [{ "role": "user", "content": "Hello" }] });
        let request = self.client.post(format!("http://{}/v1/chat/completions", self.gateway));
        let mut reply = request.content_type("application/json").send(question.to_string())?;
        let text = reply.body_mut().read_to_string()?;
        ensure!(reply.status().is_success(), "the gateway answered {}: {text}", reply.status());

        let metrics =
            self.client.get(format!("http://{}/v1/metrics", self.gateway)).call()?.body_mut().read_to_vec()?;
        let metrics: Value = serde_json::from_slice(&metrics)?;
        let state = metrics.pointer("/by_model/primary/circuit_state").and_then(Value::as_str);
        let state = state.context("/v1/metrics does not show the primary's breaker")?;
        let header = |name| reply.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or("-");
        let [target, cost, failover] = ["x-fusebox-target", "x-fusebox-cost-usd", "x-fusebox-failover"].map(header);
        print(&row([&self.asked.to_string(), reply.status().as_str(), target, cost, state, failover]))?;
        Ok([target, state].map(str::to_owned))
    }
}
