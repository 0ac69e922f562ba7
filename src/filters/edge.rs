//! The edge role, on the user's listener: reads the client's request and owns its exchange.

use std::rc::Rc;

use super::callback::Callback;
use super::host::{Buffer, HeaderMap};
use super::reception::{Reception, receive};
use super::registry::Registry;
use super::role::{HttpRole, Proceed};
use super::session::{BodyReader, EdgeState, Session, code_details, status_and_origin};
use super::vm::Vm;
use super::waiting::Waiter;
use crate::clock::Now;
use crate::exchange::{Carrier, EventContext, Intake, Opened, Refused, RequestLog};
use crate::gateway::Gateway;
use crate::syntax::http::Headers;
use crate::syntax::message::{REQUEST_ID, Reply, header_text, pair, request_id};

pub(crate) struct Edge {
    vm: Rc<Vm>,
    id: u32,
    root: u32,
    gateway: Rc<Gateway>,
    stage: RequestStage,
    request_size: usize,
    reader: BodyReader,
    /// For whichever response the request gets.
    added_headers: Headers,
}

#[derive(Default)]
enum RequestStage {
    /// Not the gateway's request, or one that leaves no record.
    #[default]
    Ignored,
    Reading(Box<Intake>),
    Refused(Box<RequestLog>),
    Exchanging(u64),
}

impl Edge {
    pub(crate) fn new(vm: Rc<Vm>, id: u32, root: u32, gateway: Rc<Gateway>) -> Self {
        Self {
            vm,
            id,
            root,
            gateway,
            stage: RequestStage::Ignored,
            request_size: 0,
            reader: BodyReader::new(Carrier::Direct),
            added_headers: Headers::new(),
        }
    }

    fn refuse(&mut self, (reply, log): Refused) -> Proceed {
        self.stage = RequestStage::Refused(log);
        self.answer(reply)
    }

    fn answer(&mut self, mut reply: Reply) -> Proceed {
        reply.headers.append(&mut self.added_headers);
        self.vm.host.send_reply(&reply);
        Proceed::Pause
    }

    fn read_request(&mut self, registry: &mut Registry, intake: Box<Intake>, end: bool) -> Result<Proceed, Refused> {
        registry.uploads.remove(self.id);
        if self.request_size > 0 {
            registry.uploads.note_body(&registry.worker);
        }
        let mut cx = registry.context();
        let intake = intake.grow(self.request_size, &cx)?;
        if !end {
            let now = cx.now;
            self.await_body(registry, &intake, now);
            registry.limit_backlogs(&mut Callback::new(self.id));
            self.stage = RequestStage::Reading(intake);
            return Ok(Proceed::Pause);
        }
        let id = intake.id();
        let opened = intake.open(self.vm.host.bytes(Buffer::Request, 0, self.request_size), &mut cx)?;
        let EventContext { now, actions, .. } = cx;
        let added_headers = std::mem::take(&mut self.added_headers);
        let mut callback = Callback::new(self.id);
        self.stage = RequestStage::Exchanging(id);
        registry.note_request(self.root);
        match opened {
            Opened::Started(exchange) => {
                registry.add_session(
                    Session::new(exchange, self.id, self.root, added_headers),
                    actions,
                    &mut callback,
                    now,
                );
            }
            Opened::Waiting(intake) => {
                registry.add_waiter(
                    Waiter { intake, edge: self.id, root: self.root, added_headers },
                    &mut callback,
                    now,
                );
            }
        }
        Ok(callback.proceed)
    }

    fn await_body(&self, registry: &mut Registry, intake: &Intake, now: Now) {
        let deadline = now.ms + self.gateway.config.limits.upload_timeout;
        registry.uploads.note_progress(self.id, intake.api(), &self.added_headers, deadline);
    }

    /// `None` where the request has no exchange.
    fn run<T>(
        &mut self,
        event: impl FnOnce(&mut Session, &mut BodyReader, &mut EventContext) -> T,
    ) -> Option<(T, Proceed)> {
        let RequestStage::Exchanging(id) = self.stage else { return None };
        let mut callback = Callback::new(self.id);
        let result = self
            .vm
            .with(|registry| registry.run(id, &mut callback, |session, cx| event(session, &mut self.reader, cx)));
        Some((result.flatten()?, callback.proceed))
    }

    fn edge_state(&mut self) -> EdgeState {
        self.with_session(|session| session.edge_state).unwrap_or(EdgeState::Passing)
    }

    fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> T) -> Option<T> {
        let RequestStage::Exchanging(id) = self.stage else { return None };
        self.vm.with(|registry| registry.session(id).map(work))?
    }

    /// `has_body` is false at the end of a response that has only headers.
    fn read_held(&mut self, size: usize, end: bool, has_body: bool) -> Proceed {
        let host = Rc::clone(&self.vm.host);
        let read = self.run(|session, reader, cx| {
            if end && has_body {
                session.edge_state = EdgeState::HeldWhole;
            }
            reader.read(&*host, &mut session.exchange, size, end, cx);
        });
        match self.edge_state() {
            EdgeState::Streaming => self.forward(size, end),
            _ => read.map_or(Proceed::Continue, |((), proceed)| proceed),
        }
    }

    fn forward(&mut self, size: usize, end: bool) -> Proceed {
        let piece = self.vm.host.bytes(Buffer::Response, 0, size);
        let Some((forwarded, _)) = self.run(|session, _, cx| session.exchange.forward(&piece, end, cx)) else {
            return Proceed::Continue;
        };
        let replace = |bytes: &[u8]| self.vm.host.replace_bytes(Buffer::Response, bytes) || bytes.is_empty();
        // After trailers nothing can be added, so only a reset can tell the client that the answer is not whole.
        if !forwarded.replacement.as_deref().is_none_or(replace) && !forwarded.is_complete {
            self.vm.host.reset_response();
            return Proceed::Pause;
        }
        if forwarded.hold { Proceed::Pause } else { Proceed::Continue }
    }

    /// Adds the request to the history, and returns its access-log line if one is wanted.
    fn finish(&mut self, wants_line: bool) -> Option<Vec<u8>> {
        let host = Rc::clone(&self.vm.host);
        let line_of = |log: &RequestLog, cx: &mut EventContext| {
            log.add_to_history(&mut cx.worker.history, cx.now);
            wants_line.then(|| log.log_line(cx.now))?
        };
        let line = self.run(|session, _, cx| {
            session.edge_state = EdgeState::ClientGone;
            session.exchange.request_ended(|| code_details(&*host), cx);
            line_of(session.exchange.log(), cx)
        });
        match std::mem::take(&mut self.stage) {
            RequestStage::Ignored => None,
            RequestStage::Exchanging(_) if line.is_some() => line?.0,
            RequestStage::Exchanging(id) => {
                self.vm.with(|registry| line_of(&registry.remove_waiter(id)?, &mut registry.context()))?
            }
            RequestStage::Refused(log) => self.vm.with(|registry| line_of(&log, &mut registry.context()))?,
            RequestStage::Reading(intake) => self.vm.with(|registry| {
                let refusal = registry.uploads.remove(self.id);
                let mut cx = registry.context();
                let log = match refusal {
                    Some(refusal) => intake.stalled(&refusal, &cx),
                    None => intake.client_left(&cx),
                };
                line_of(&log, &mut cx)
            })?,
        }
    }
}

impl HttpRole for Edge {
    fn on_request_headers(&mut self, end: bool) -> Proceed {
        let headers = self.vm.host.headers(HeaderMap::Request);
        #[cfg(feature = "test-trap")]
        if header_text(&headers, "x-fusebox-test-trap").is_some() {
            std::process::abort();
        }
        let vm = Rc::clone(&self.vm);
        let reception = vm.with(|registry| {
            let mut cx = registry.context();
            let mut reception =
                receive(&self.gateway, &headers, |path| vm.host.property(path), &mut self.added_headers, &mut cx);
            let now = cx.now;
            match &mut reception {
                Reception::Read(intake) => self.await_body(registry, intake, now),
                Reception::Answer(reply) => {
                    reply.headers.push(pair(REQUEST_ID, request_id(&headers, &mut cx.worker.rng)))
                }
                Reception::Pass | Reception::Refuse(..) => {}
            }
            reception
        });
        if self.gateway.config.collector.is_some() && !matches!(reception, Some(Reception::Pass)) {
            // Envoy would put the query into the span too, and that may hold a key.
            let path = header_text(&headers, ":path").and_then(|path| path.split('?').next());
            vm.host.set_filter_state("http.url", path.unwrap_or("/").as_bytes());
        }
        match reception {
            Some(Reception::Pass) => Proceed::Continue,
            Some(Reception::Answer(reply)) => self.answer(reply),
            Some(Reception::Refuse(reply, log)) => self.refuse((reply, log)),
            Some(Reception::Read(intake)) => {
                self.stage = RequestStage::Reading(intake);
                if end { self.on_request_body(0, true) } else { Proceed::Pause }
            }
            None => {
                self.vm.host.reset_response();
                Proceed::Pause
            }
        }
    }

    fn on_request_body(&mut self, size: usize, end: bool) -> Proceed {
        let intake = match std::mem::take(&mut self.stage) {
            RequestStage::Reading(intake) => intake,
            RequestStage::Ignored => return Proceed::Continue,
            other => {
                self.stage = other;
                return Proceed::Pause;
            }
        };
        self.request_size = size;
        let read = Rc::clone(&self.vm).with(|registry| self.read_request(registry, intake, end));
        read.map_or(Proceed::Pause, |read| read.unwrap_or_else(|refused| self.refuse(refused)))
    }

    fn on_request_trailers(&mut self) -> Proceed {
        if let RequestStage::Reading(_) = self.stage {
            self.vm.host.set_headers(HeaderMap::RequestTrailers, &Vec::new());
        }
        self.on_request_body(self.request_size, true)
    }

    fn on_response_headers(&mut self, end: bool) -> Proceed {
        if self.with_session(Session::lets_head_pass).unwrap_or(true) {
            return Proceed::Continue;
        }
        let headers = self.vm.host.headers(HeaderMap::Response);
        let status = status_and_origin(&*self.vm.host, &headers);
        let read = self.run(|session, _, cx| session.exchange.edge_head(status, headers, cx));
        match read {
            Some(((), Proceed::Pause)) if end && self.edge_state() == EdgeState::Open => self.read_held(0, true, false),
            Some(((), proceed)) => proceed,
            None => Proceed::Continue,
        }
    }

    fn on_response_body(&mut self, size: usize, end: bool) -> Proceed {
        let state = self.with_session(|session| {
            if session.edge_state == EdgeState::Piped {
                session.pipe.note_delivered(size);
            }
            session.edge_state
        });
        match state.unwrap_or(EdgeState::Passing) {
            EdgeState::Streaming => self.forward(size, end),
            EdgeState::Open | EdgeState::HeldWhole => self.read_held(size, end, true),
            EdgeState::Piped | EdgeState::Passing | EdgeState::ClientGone => Proceed::Continue,
        }
    }

    fn on_response_trailers(&mut self) -> Proceed {
        match self.edge_state() {
            EdgeState::Streaming => self.forward(0, true),
            EdgeState::Open | EdgeState::HeldWhole => self.read_held(self.reader.seen, true, self.reader.seen > 0),
            EdgeState::Piped | EdgeState::Passing | EdgeState::ClientGone => Proceed::Continue,
        }
    }

    fn on_log(&mut self) {
        let own = self.finish(self.gateway.config.has_access_log());
        let late = self.vm.with(|registry| registry.worker.late_lines.take()).into_iter().flatten();
        let lines = own.into_iter().chain(late.map(String::into_bytes));
        if let Some(mut text) = lines.reduce(|text, line| [text, line].join(&b'\n')) {
            if self.gateway.topology().ends_log_lines {
                text.push(b'\n');
            }
            self.vm.host.set_log_line(&text);
        }
    }

    /// Envoy may end a stream without logging it.
    fn on_done(&mut self) {
        self.finish(false);
    }
}
