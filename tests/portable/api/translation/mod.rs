//! Translation between chat, Responses and Messages, through the calls that an exchange makes.

pub mod clients;
mod errors;
mod history;
mod hosted;
mod plans;
mod properties;
pub mod providers;
mod replies;
mod requests;
mod rescue;
mod state;
mod structured;

use std::sync::Arc;

use fusebox::api::request::Request;
use fusebox::config::{Api, Config, Fault, Route, Target};
use fusebox::fit::mending::Mending;
use fusebox::fit::plan::Plan;
use fusebox::stream::decoder::{Flow, Opening, Verdict};
use fusebox::stream::writer::StreamWriter;
use fusebox::translate::skip::Skip;
use serde_json::{Value, json};

use super::{NOW, json_of, merged, parse, price};

pub const APIS: [Api; 3] = [Api::Chat, Api::Responses, Api::Messages];

/// Each pair of a client's API and another one.
fn directions() -> impl Iterator<Item = (Api, Api)> {
    APIS.into_iter().flat_map(|client| APIS.map(|provider| (client, provider))).filter(|(from, to)| from != to)
}

/// A route and one of its targets.
pub struct Destination {
    pub route: Arc<Route>,
    pub target: Arc<Target>,
}

/// A route whose targets `t0`, `t1` and so on have these keys, for their providers and for themselves.
pub fn route<const N: usize>(targets: [(Value, Value); N], more: Value) -> [Destination; N] {
    let names: Vec<String> = (0..N).map(|position| format!("t{position}")).collect();
    let mut config = json!({"routes": {"*": merged(json!({"targets": names}), more)}});
    for (name, (provider, target)) in names.iter().zip(targets) {
        config["providers"][name] = merged(json!({"base_url": "https://llm.example/v1"}), provider);
        config["targets"][name] = merged(json!({"provider": name, "model": "m"}), target);
    }
    let config = Config::parse(config.to_string().as_bytes()).unwrap();
    let route = &config.routes["*"];
    std::array::from_fn(|position| Destination {
        route: route.clone(),
        target: config.targets[&names[position]].clone(),
    })
}

pub fn serving(api: Api) -> (Value, Value) {
    (json!({"apis": [api]}), Value::Null)
}

pub fn only(api: Api) -> Destination {
    destination(json!({"apis": [api]}), Value::Null)
}

pub fn destination(provider: Value, target: Value) -> Destination {
    let [destination] = route([(provider, target)], Value::Null);
    destination
}

pub fn kind(kind: &str, model: &str) -> Destination {
    destination(json!({"kind": kind}), json!({"model": model}))
}

/// A request that shows reasoning and usage, with more fields.
pub fn ask(api: Api, more: Value) -> Request {
    let base = match api {
        Api::Responses => json!({"input": "Hello"}),
        Api::Messages => json!({"messages": [{"role": "user", "content": "Hello"}], "thinking": {"type": "adaptive"}}),
        _ => json!({"messages": [{"role": "user", "content": "Hello"}], "stream_options": {"include_usage": true}}),
    };
    parse(api, &merged(merged(base, json!({"model": "any"})), more).to_string())
}

fn streamed(api: Api) -> Request {
    ask(api, json!({"stream": true}))
}

/// A request with this history.
pub fn turns(api: Api, history: Value, more: Value) -> Request {
    ask(api, merged(json!({history_field(api): history}), more))
}

fn history_field(api: Api) -> &'static str {
    if api == Api::Responses { "input" } else { "messages" }
}

impl Destination {
    pub fn try_plan(&self, request: &Request) -> Result<Plan, Skip> {
        request.plan(&self.route, &self.target, &Vec::new, &Mending::default(), None)
    }

    /// The plan for the next try after this refusal, if there is one.
    pub fn mended(&self, request: &Request, plan: &Plan, status: u16, said: &str) -> Option<Plan> {
        let mending = plan.mend(request, &self.target, Fault::CallerError, status, said.as_bytes())?;
        request.plan(&self.route, &self.target, &Vec::new, &mending, None).ok()
    }

    pub fn plan(&self, request: &Request) -> Plan {
        self.try_plan(request).unwrap()
    }

    pub fn skip(&self, request: &Request) -> Skip {
        self.try_plan(request).err().unwrap()
    }

    pub fn bytes(&self, request: &Request) -> Vec<u8> {
        self.plan(request).body(request, &self.target, None)
    }

    /// The body that the target gets.
    pub fn body(&self, request: &Request) -> Value {
        json_of(&self.bytes(request))
    }

    pub fn dropped(&self, request: &Request) -> String {
        self.plan(request).changes().dropped_names().join(", ")
    }

    pub fn changed(&self, request: &Request) -> String {
        self.plan(request).changes().changed_names().join(", ")
    }

    /// What the client gets for a whole reply.
    pub fn whole(&self, request: &Request, reply: &Value) -> Value {
        let (mut decoder, reply) = (self.plan(request).decoder(request, NOW), reply.to_string().into_bytes());
        let verdict = decoder.read_whole(request, &self.target.provider, 200, &Vec::new(), &reply, NOW);
        assert!(matches!(verdict, Verdict::Answer(_)), "{verdict:?}");
        json_of(&decoder.take_client_body().unwrap_or(reply))
    }

    /// What the client gets for each piece of a stream, and how the stream stands after them.
    fn feed(&self, writer: &mut StreamWriter, request: &Request, pieces: &[&[u8]], end: bool) -> (Vec<String>, Flow) {
        let (mut decoder, provider) = (self.plan(request).decoder(request, NOW), &self.target.provider);
        assert_eq!(decoder.read_opening(provider, &pieces.concat(), end), Opening::Output);
        decoder.rewind();
        let forward = |(position, piece): (usize, &&[u8])| {
            let is_last = end && position + 1 == pieces.len();
            let changed = writer.forward(&mut decoder, request, provider, piece, is_last, &price);
            String::from_utf8(changed.unwrap_or(piece.to_vec())).unwrap()
        };
        (pieces.iter().enumerate().map(forward).collect(), decoder.flow())
    }

    /// What the client gets for a stream that ends well.
    pub fn stream(&self, request: &Request, events: &[String]) -> String {
        let writer = &mut StreamWriter::new(request, true);
        let (received, flow) = self.feed(writer, request, &[events.concat().as_bytes()], true);
        assert_eq!(flow, Flow::Finished);
        received.concat()
    }
}
