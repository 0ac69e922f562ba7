//! One Envoy worker around the real filters: its plugins, listeners and callouts. `router` adds the routing.

use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::filters::{Buffer, HeaderMap, NetworkRole, Plugin, Vm};
use fusebox::syntax::http::Headers;
use fusebox::syntax::message::{Callout, Outbound};

use super::host::{Command, FakeHost, Process};
use super::pipe::PipeConnection;
use super::router::Connection;
use super::stream::{HttpStream, Part, reply_parts};

/// What happens to a worker.
#[derive(Clone)]
pub enum Event {
    /// A provider sends this on a connection.
    Upstream(u32, Part),
    /// One of the router's timers for a connection, with whether it is the per-try timer.
    Timeout(u32, bool),

    /// A stream's request reaches the pipe listener.
    OpenPipe(u32, Vec<u8>),
    /// The pipe sends this to a stream.
    Piped(u32, Part),
    /// A callout reaches the lanes listener.
    OpenLane(u32, Headers),

    /// A root's tick, and the number of the period that set it.
    Tick(u32, u32),
    EndStream(u32),
}

/// What a worker asks of the world.
pub enum Effect {
    After(u64, Event),
    /// A request for a provider, on a new connection.
    Call(u32, Vec<u8>),
    ToClient(u32, Part),
    /// A client's stream is over, with its access-log line.
    Ended(u32, Option<Vec<u8>>),
}

/// Who gets a stream's or a connection's response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Downstream {
    Client,
    Stream(u32),
    Callout(u32),
}

struct Root {
    plugin: Plugin,
    /// The number of the tick period in force, and its length.
    period: (u32, u64),
    /// Envoy has asked it to go.
    is_retiring: bool,
}

pub struct Envoy {
    pub vm: Rc<Vm>,
    pub effects: Vec<Effect>,
    pub(super) host: Rc<FakeHost>,
    /// Provider clusters have the hold role, which the lanes listener turns off.
    pub(super) holds_replies: bool,
    pub(super) streams: BTreeMap<u32, (HttpStream, Downstream)>,

    pub(super) connections: BTreeMap<u32, Connection>,
    pub(super) pipes: BTreeMap<u32, PipeConnection>,
    roots: BTreeMap<u32, Root>,
    /// The plugin that each role's new contexts get.
    current: BTreeMap<&'static str, u32>,
    /// By token: the root that waits, and the reply so far.
    callouts: BTreeMap<u32, (u32, Vec<Part>)>,
}

impl Envoy {
    pub fn new(process: &Process, seed: u64, config: &str, holds_replies: bool) -> Self {
        let host = FakeHost::new(process, seed);
        let (effects, streams, connections, pipes, roots, current, callouts) = Default::default();
        let vm = Vm::new(host.clone());
        let mut envoy =
            Self { vm, effects, host, holds_replies, streams, connections, pipes, roots, current, callouts };
        ["lane", "pipe"].into_iter().for_each(|role| envoy.add_root(role, ""));
        envoy.reload(config);
        envoy
    }

    fn add_root(&mut self, role: &'static str, config: &str) {
        let id = self.host.new_context();
        self.host.data(id, |data| {
            data.properties.insert("plugin_root_id".to_owned(), role.into());
            data.buffers.insert(Buffer::Configuration, config.into());
        });
        let mut plugin = Plugin::new(Rc::clone(&self.vm), id);
        assert!(self.host.call(id, || plugin.configure(config.len())), "the configuration was refused");
        self.roots.insert(id, Root { plugin, period: (0, 0), is_retiring: false });
        self.current.insert(role, id);
    }

    /// New streams go to a new plugin. The old one lives for as long as it has streams.
    pub fn reload(&mut self, config: &str) {
        self.add_root("edge", config);
        self.settle();
    }

    pub fn replaced_plugins(&self) -> usize {
        self.roots.len() - self.current.len()
    }

    /// Returns the new stream's id.
    pub fn accept(&mut self, request: Outbound) -> u32 {
        let id = self.open("edge", request, Downstream::Client);
        self.settle();
        id
    }

    pub(super) fn new_pipe_role(&self, context: u32) -> Box<dyn NetworkRole> {
        self.roots[&self.current["pipe"]].plugin.new_connection(context)
    }

    fn open(&mut self, role: &str, request: Outbound, downstream: Downstream) -> u32 {
        let root = self.current[role];
        let mut stream = HttpStream::new(&self.host, root, &self.roots[&root].plugin);
        let (id, routed) = (stream.id, stream.receive_request(request));
        self.streams.insert(id, (stream, downstream));
        routed.into_iter().for_each(|request| self.route(id, request));
        id
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Upstream(connection, part) => self.hear(connection, part),
            Event::Timeout(connection, is_per_try) => self.time_out(connection, is_per_try),

            Event::OpenPipe(stream, request) => self.open_pipe(stream, request),
            Event::Piped(stream, part) => self.deliver(Downstream::Stream(stream), part),
            Event::OpenLane(token, headers) => {
                self.open("lane", Outbound { headers, body: b"-".to_vec() }, Downstream::Callout(token));
            }

            Event::Tick(id, number) => {
                if let Some(root) = self.roots.get_mut(&id).filter(|root| root.period.0 == number) {
                    self.effects.push(Effect::After(root.period.1, Event::Tick(id, number)));
                    self.host.call(id, || root.plugin.tick());
                }
            }
            Event::EndStream(id) => {
                if let Some((stream, _)) = self.streams.get(&id) {
                    stream.set_details("downstream_remote_disconnect");
                }
                self.end_stream(id);
            }
        }
        self.settle();
    }

    /// Carries out what the callbacks asked for, and lets go of the plugins that have no streams left.
    fn settle(&mut self) {
        while let Some((context, command)) = self.host.next_command() {
            self.obey(context, command);
        }
        let is_used =
            |id: u32| self.current.values().any(|root| *root == id) || self.streams.values().any(|it| it.0.root == id);
        let unused = self.roots.iter().find(|(id, root)| !root.is_retiring && !is_used(**id)).map(|(id, _)| *id);
        if let Some((id, root)) = unused.and_then(|id| Some((id, self.roots.get_mut(&id)?))) {
            root.is_retiring = true;
            if self.host.call(id, || root.plugin.retire()) {
                self.obey(id, Command::Done);
            }
            self.settle();
        }
    }

    fn obey(&mut self, id: u32, command: Command) {
        match command {
            Command::TickIn(delay) => {
                let Some(root) = self.roots.get_mut(&id) else { return };
                root.period = (root.period.0 + 1, delay);
                self.effects.extend((delay > 0).then_some(Effect::After(delay, Event::Tick(id, root.period.0))));
            }
            Command::Done => {
                assert!(self.roots.remove(&id).is_some_and(|root| root.is_retiring), "`done` came unasked");
                self.host.delete(id);
            }
            Command::Dispatch(token, callout) => self.dispatch(id, token, callout),
            Command::ResumeDownstream => self.echo(id),
            Command::ResumeRequest => {
                let request = self.streams.get_mut(&id).map(|(stream, _)| stream.resume_request());
                request.into_iter().for_each(|request| self.route(id, request));
            }
            Command::ResumeResponse => self.pass(id, HttpStream::resume_response),
            Command::Reset => self.pass(id, |_| vec![Part::Reset]),
            Command::Reply(reply) => {
                self.drop_upstream(id);
                self.pass(id, |stream| stream.reply_locally(reply_parts(reply)));
            }
        }
    }

    fn dispatch(&mut self, root: u32, token: u32, callout: Callout) {
        if callout.cluster == "fusebox_lanes" {
            return self.effects.push(Effect::After(0, Event::OpenLane(token, callout.request.headers)));
        }
        self.callouts.insert(token, (root, Vec::new()));
        // A provider's script sees only bodies, and a request for the list of models has none.
        let listing = || format!(r#"{{"model":"{}","is_listing":true}}"#, callout.cluster).into_bytes();
        let body = Some(callout.request.body).filter(|body| !body.is_empty()).unwrap_or_else(listing);
        let connection = self.connect(Downstream::Callout(token), body);
        self.effects.push(Effect::After(callout.timeout, Event::Timeout(connection, false)));
    }

    /// A callout's reply is delivered whole, and a reset as one with no headers.
    pub(super) fn hear_callout(&mut self, token: u32, part: Part) {
        let is_last = matches!(part, Part::Body(_, true) | Part::Reset);
        let Some((_, parts)) = self.callouts.get_mut(&token) else { return };
        parts.push(part);
        let Some((id, parts)) = is_last.then(|| self.callouts.remove(&token)).flatten() else { return };
        let (mut headers, mut body) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Part::Head(head) => headers = head,
                Part::Body(bytes, _) => body.extend(bytes),
                Part::Reset => (headers, body) = Default::default(),
            }
        }
        let (count, size, root) = (headers.len(), body.len(), self.roots.get_mut(&id).expect("a root left too early"));
        self.host.data(id, |data| {
            data.maps.insert(HeaderMap::CalloutResponse, headers);
            data.buffers.insert(Buffer::CalloutResponse, body);
        });
        self.host.call(id, || root.plugin.callout_ended(token, count, size));
    }

    /// Sends on what `work` lets past a stream's role.
    pub(super) fn pass(&mut self, id: u32, work: impl FnOnce(&mut HttpStream) -> Vec<Part>) {
        let Some((stream, downstream)) = self.streams.get_mut(&id) else { return };
        let (parts, downstream) = (work(stream), *downstream);
        for part in parts {
            let is_last = matches!(part, Part::Body(_, true) | Part::Reset);
            match downstream {
                Downstream::Stream(_) => panic!("only a connection answers a stream"),
                Downstream::Client => self.effects.push(Effect::ToClient(id, part)),
                Downstream::Callout(_) => {
                    let is_json = matches!(&part, Part::Body(bytes, _) if bytes.contains(&b'{'));
                    assert!(!is_json, "a lane's callout got a provider's bytes");
                }
            }
            if is_last {
                return self.end_stream(id);
            }
        }
    }

    pub(super) fn end_stream(&mut self, id: u32) {
        let Some((stream, downstream)) = self.streams.remove(&id) else { return };
        let line = stream.end();
        self.drop_upstream(id);
        if let Downstream::Callout(token) = downstream {
            self.vm.lane_callout_ended(token);
        }
        self.effects.extend((downstream == Downstream::Client).then_some(Effect::Ended(id, line)));
    }
}
