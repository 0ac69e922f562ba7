//! The proxy-wasm host of one VM: what each context holds, and the calls that take effect after a callback.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use fusebox::clock::Now;
use fusebox::filters::{Buffer, HeaderMap, Host, Proceed};
use fusebox::store::{Meter, StatKind, Store};
use fusebox::syntax::http::Headers;
use fusebox::syntax::message::{Callout, Outbound, Reply, pair};

use crate::fakes::{FakeMeter, FakeStore};

/// What the workers of one process share.
#[derive(Clone)]
pub struct Process {
    pub clock: Rc<Cell<Now>>,
    pub store: Rc<FakeStore>,
    pub meter: Rc<FakeMeter>,
}

#[derive(Default)]
pub struct ContextData {
    pub maps: BTreeMap<HeaderMap, Headers>,
    pub buffers: BTreeMap<Buffer, Vec<u8>>,
    pub properties: BTreeMap<String, Vec<u8>>,
    pub log_line: Option<Vec<u8>>,
}

pub enum Command {
    ResumeDownstream,
    ResumeRequest,
    ResumeResponse,
    Reset,
    Reply(Reply),
    Dispatch(u32, Callout),
    TickIn(u64),
    Done,
}

pub struct FakeHost {
    pub process: Process,
    seed: u64,
    contexts: RefCell<BTreeMap<u32, ContextData>>,
    effective: Cell<u32>,
    commands: RefCell<VecDeque<(u32, Command)>>,
    last_id: Cell<u32>,
}

impl FakeHost {
    pub fn new(process: &Process, seed: u64) -> Rc<Self> {
        let (contexts, effective, commands, last_id) = Default::default();
        Rc::new(Self { process: process.clone(), seed, contexts, effective, commands, last_id })
    }

    pub fn new_id(&self) -> u32 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    pub fn new_context(&self) -> u32 {
        let id = self.new_id();
        self.contexts.borrow_mut().insert(id, ContextData::default());
        id
    }

    pub fn delete(&self, context: u32) -> ContextData {
        self.contexts.borrow_mut().remove(&context).unwrap()
    }

    pub fn data<T>(&self, context: u32, work: impl FnOnce(&mut ContextData) -> T) -> T {
        work(self.contexts.borrow_mut().get_mut(&context).expect("a call reached a deleted context"))
    }

    /// Runs one of a context's callbacks, which must leave that context the effective one.
    pub fn call<T>(&self, context: u32, callback: impl FnOnce() -> T) -> T {
        self.effective.set(context);
        let result = callback();
        assert_eq!(self.effective.get(), context, "a callback left another context in effect");
        result
    }

    /// The same for a callback that may let its stream go on, which Envoy pauses after a local reply on any stream.
    pub fn filter(&self, context: u32, callback: impl FnOnce() -> Proceed) -> Proceed {
        let earlier = self.commands.borrow().len();
        let proceed = self.call(context, callback);
        let has_replied = self.commands.borrow().iter().skip(earlier).any(|(_, it)| matches!(it, Command::Reply(_)));
        if has_replied { Proceed::Pause } else { proceed }
    }

    pub fn next_command(&self) -> Option<(u32, Command)> {
        self.commands.borrow_mut().pop_front()
    }

    fn here<T>(&self, work: impl FnOnce(&mut ContextData) -> T) -> T {
        self.data(self.effective.get(), work)
    }

    fn defer(&self, command: Command) {
        self.commands.borrow_mut().push_back((self.effective.get(), command));
    }
}

impl Host for FakeHost {
    fn monotonic_ms(&self) -> u64 {
        self.process.clock.get().ms
    }

    fn unix_ms(&self) -> u64 {
        self.process.clock.get().unix_ms
    }

    fn random(&self) -> Option<u64> {
        Some(self.seed)
    }

    fn variable(&self, name: &str) -> Option<String> {
        Some(name.to_owned())
    }

    fn enter(&self, context: u32) -> bool {
        let exists = self.contexts.borrow().contains_key(&context);
        if exists {
            self.effective.set(context);
        }
        exists
    }

    fn tick_in(&self, delay: u64) {
        self.defer(Command::TickIn(delay));
    }

    fn done(&self) {
        self.defer(Command::Done);
    }

    fn headers(&self, map: HeaderMap) -> Headers {
        self.here(|data| data.maps.get(&map).cloned().unwrap_or_default())
    }

    fn set_headers(&self, map: HeaderMap, headers: &Headers) {
        self.here(|data| data.maps.get_mut(&map).map(|held| held.clone_from(headers)));
    }

    fn set_response_header(&self, name: &str, value: &[u8]) {
        self.remove_response_header(name);
        self.here(|data| data.maps.get_mut(&HeaderMap::Response).map(|held| held.push(pair(name, value))));
    }

    fn remove_response_header(&self, name: &str) {
        self.here(|data| data.maps.get_mut(&HeaderMap::Response).map(|held| held.retain(|(known, _)| known != name)));
    }

    fn bytes(&self, buffer: Buffer, start: usize, length: usize) -> Vec<u8> {
        self.here(|data| data.buffers.get(&buffer).map(|held| held[start..start + length].to_vec()).unwrap_or_default())
    }

    fn replace_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool {
        self.here(|data| data.buffers.get_mut(&buffer).map(|held| *held = bytes.to_vec()).is_some())
    }

    fn append_bytes(&self, buffer: Buffer, bytes: &[u8]) -> bool {
        self.here(|data| data.buffers.get_mut(&buffer).map(|held| held.extend(bytes)).is_some())
    }

    fn property(&self, path: Vec<&str>) -> Option<Vec<u8>> {
        if path == ["xds", "route_name"] {
            return Some(b"fusebox".into());
        }
        self.here(|data| data.properties.get(&path.join(".")).cloned())
    }

    fn set_log_line(&self, line: &[u8]) {
        self.here(|data| data.log_line = Some(line.to_vec()));
    }

    fn set_filter_state(&self, name: &str, _: &[u8]) {
        panic!("the simulation has no filter that would read {name}");
    }

    fn write_downstream(&self, bytes: &[u8]) {
        assert!(self.append_bytes(Buffer::Downstream, bytes), "only a connection can be written to");
        self.defer(Command::ResumeDownstream);
    }

    fn resume_request(&self) {
        self.defer(Command::ResumeRequest);
    }

    fn resume_response(&self) {
        self.defer(Command::ResumeResponse);
    }

    fn reset_response(&self) {
        let is_reset =
            |(id, command): &(u32, Command)| *id == self.effective.get() && matches!(command, Command::Reset);
        assert!(!self.commands.borrow().iter().any(is_reset), "Envoy crashes on a second reset of a stream");
        self.defer(Command::Reset);
    }

    fn send_reply(&self, Reply { status, headers, body }: &Reply) {
        self.defer(Command::Reply(Reply { status: *status, headers: headers.clone(), body: body.clone() }));
    }

    fn dispatch(&self, Callout { cluster, request, timeout }: &Callout) -> Option<u32> {
        let (token, request) =
            (self.new_id(), Outbound { headers: request.headers.clone(), body: request.body.clone() });
        self.defer(Command::Dispatch(token, Callout { cluster: cluster.clone(), request, timeout: *timeout }));
        Some(token)
    }
}

impl Store for FakeHost {
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.process.store.get(key)
    }

    fn put(&self, key: &str, value: &[u8], version: Option<u32>) -> bool {
        self.process.store.put(key, value, version)
    }
}

impl Meter for FakeHost {
    fn define(&self, kind: StatKind, name: &str) -> u32 {
        self.process.meter.define(kind, name)
    }

    fn add(&self, id: u32, amount: i64) {
        self.process.meter.add(id, amount);
    }

    fn record(&self, id: u32, value: u64) {
        self.process.meter.record(id, value);
    }

    fn read(&self, id: u32) -> u64 {
        self.process.meter.read(id)
    }
}
