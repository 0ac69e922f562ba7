//! The edge role, on the user's listener: reads the client's request and owns its exchange.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};

use super::session::{BodyReader, Caller, Response, Session};
use super::switchboard::Switchboard;
use super::{host, switchboard};
use crate::exchange::{self, Carrier, Gateway, Intake, Receipt, Reception, Refused, Turn};

pub struct Edge {
    id: u32,
    root: u32,
    gateway: Rc<Gateway>,
    stage: Stage,
    request_size: usize,
    reader: BodyReader,
}

#[derive(Default)]
enum Stage {
    /// Not the gateway's request, or one that leaves no record.
    #[default]
    Aside,
    Reading(Box<Intake>),
    Refused(Box<Receipt>),
    Exchanging(u64),
}

impl Edge {
    pub fn new(id: u32, root: u32, gateway: Rc<Gateway>) -> Self {
        Self { id, root, gateway, stage: Stage::Aside, request_size: 0, reader: BodyReader::default() }
    }

    fn refuse(&mut self, (reply, receipt): Refused) -> Action {
        self.stage = Stage::Refused(receipt);
        host::send_reply(&reply);
        Action::Pause
    }

    fn read_request(&mut self, board: &mut Switchboard, intake: Box<Intake>, end: bool) -> Result<Action, Refused> {
        let mut turn = board.turn();
        let intake = intake.grow(self.request_size, &turn)?;
        if !end {
            self.stage = Stage::Reading(intake);
            return Ok(Action::Pause);
        }
        let exchange = intake.open(host::bytes(BufferType::HttpRequestBody, 0, self.request_size), &mut turn)?;
        let (id, now, first_actions, mut caller) = (exchange.id(), turn.now, turn.actions, Caller::new(self.id));
        self.stage = Stage::Exchanging(id);
        board.add_session(Session::new(exchange, self.id, self.root));
        board.run_at(now, id, &mut caller, |_, turn| turn.actions = first_actions);
        Ok(caller.verdict())
    }

    /// `None` where the request has no exchange.
    fn run<T>(&mut self, event: impl FnOnce(&mut Session, &mut BodyReader, &mut Turn) -> T) -> Option<(T, Action)> {
        let Stage::Exchanging(id) = self.stage else { return None };
        let mut caller = Caller::new(self.id);
        let result = switchboard::with(|board| {
            board.run(id, &mut caller, |session, turn| event(session, &mut self.reader, turn))
        });
        Some((result.flatten()?, caller.verdict()))
    }

    fn response(&mut self) -> Response {
        let Stage::Exchanging(id) = self.stage else { return Response::Passing };
        switchboard::with(|board| board.response(id)).flatten().unwrap_or(Response::Passing)
    }

    /// `has_body` is false at the end of a response that has only headers.
    fn read_held(&mut self, size: usize, end: bool, has_body: bool) -> Action {
        let read = self.run(|session, reader, turn| {
            if end && has_body {
                session.response = Response::HeldWhole;
            }
            reader.read(&mut session.exchange, Carrier::Direct, size, end, turn);
        });
        match self.response() {
            Response::Streaming => self.forward(size, end),
            _ => read.map_or(Action::Continue, |((), verdict)| verdict),
        }
    }

    fn forward(&mut self, size: usize, end: bool) -> Action {
        let piece = host::bytes(BufferType::HttpResponseBody, 0, size);
        let Some((forwarded, _)) = self.run(|session, _, turn| session.exchange.forward(&piece, end, turn)) else {
            return Action::Continue;
        };
        let replace = |bytes: &[u8]| host::replace_bytes(BufferType::HttpResponseBody, bytes) || bytes.is_empty();
        // After trailers nothing can be added, so only a reset can tell the client that the answer is not whole.
        if !forwarded.replacement.as_deref().is_none_or(replace) && !forwarded.is_complete {
            host::reset_response();
            return Action::Pause;
        }
        if forwarded.hold { Action::Pause } else { Action::Continue }
    }

    /// Returns the access-log line.
    fn finish(&mut self) -> Option<Vec<u8>> {
        let is_logged = self.gateway.config.rendered.as_ref().is_none_or(|rendered| rendered.access_log != Some(false));
        let line = self.run(|session, _, turn| {
            session.response = Response::ClientGone;
            let details = || host::property(vec!["response", "code_details"]).unwrap_or_default();
            session.exchange.request_ended(details, turn);
            is_logged.then(|| session.exchange.receipt().log_line(turn.now))?
        });
        match std::mem::take(&mut self.stage) {
            Stage::Aside => None,
            Stage::Exchanging(_) => line?.0,
            Stage::Refused(receipt) => switchboard::with(|board| receipt.log_line(board.turn().now))?,
            Stage::Reading(intake) => switchboard::with(|board| {
                let turn = board.turn();
                intake.client_left(&turn).log_line(turn.now)
            })?,
        }
    }
}

impl Context for Edge {
    /// In case Envoy ends a stream without logging it.
    fn on_done(&mut self) -> bool {
        self.finish();
        true
    }
}

impl HttpContext for Edge {
    fn on_http_request_headers(&mut self, _: usize, end: bool) -> Action {
        let headers = host::headers(MapType::HttpRequestHeaders);
        #[cfg(feature = "test-trap")]
        if crate::wire::header(&headers, "x-fusebox-test-trap").is_some() {
            std::process::abort();
        }
        let metadata = |path: &[String]| {
            host::property(["metadata", "filter_metadata"].into_iter().chain(path.iter().map(String::as_str)).collect())
        };
        match switchboard::with(|board| exchange::receive(&self.gateway, &headers, metadata, &mut board.turn())) {
            Some(Reception::Pass) => Action::Continue,
            Some(Reception::Answer(reply)) => {
                host::send_reply(&reply);
                Action::Pause
            }
            Some(Reception::Refuse(reply, receipt)) => self.refuse((reply, receipt)),
            Some(Reception::Read(intake)) => {
                self.stage = Stage::Reading(intake);
                if end { self.on_http_request_body(0, true) } else { Action::Pause }
            }
            None => {
                host::reset_response();
                Action::Pause
            }
        }
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        let intake = match std::mem::take(&mut self.stage) {
            Stage::Reading(intake) => intake,
            Stage::Aside => return Action::Continue,
            other => {
                self.stage = other;
                return Action::Pause;
            }
        };
        self.request_size = size;
        let read = switchboard::with(|board| self.read_request(board, intake, end));
        read.map_or(Action::Pause, |read| read.unwrap_or_else(|refused| self.refuse(refused)))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        if let Stage::Reading(_) = self.stage {
            host::set_headers(MapType::HttpRequestTrailers, &Vec::new());
        }
        self.on_http_request_body(self.request_size, true)
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        if self.response() == Response::Passing {
            return Action::Continue;
        }
        let headers = host::headers(MapType::HttpResponseHeaders);
        let read = self.run(|session, _, turn| session.exchange.edge_head(host::status(&headers), headers, turn));
        match read {
            Some(((), Action::Pause)) if end && self.response() == Response::Open => self.read_held(0, true, false),
            Some(((), verdict)) => verdict,
            None => Action::Continue,
        }
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        match self.response() {
            Response::Streaming => self.forward(size, end),
            Response::Open | Response::HeldWhole => self.read_held(size, end, true),
            Response::Passing | Response::ClientGone => Action::Continue,
        }
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        match self.response() {
            Response::Streaming => self.forward(0, true),
            Response::Open | Response::HeldWhole => self.read_held(self.reader.seen, true, self.reader.seen > 0),
            Response::Passing | Response::ClientGone => Action::Continue,
        }
    }

    fn on_log(&mut self) {
        if let Some(line) = self.finish() {
            host::set_log_line(&line);
        }
    }
}
