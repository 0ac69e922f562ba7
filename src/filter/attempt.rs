//! The attempt role, on the relay listener: one lane of an exchange that lives in the same VM.

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::session::{BodyReader, Caller};
use super::{host, switchboard};
use crate::exchange::{COMMITTED_HEADER, Carrier, EXCHANGE_HEADER, Exchange, Reply, Turn, pair};
use crate::wire;

pub struct Attempt {
    id: u32,
    exchange: u64,
    reader: BodyReader,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingResponse,
    Holding,
    Flowing,
}

impl Attempt {
    pub fn new(id: u32) -> Self {
        Self { id, exchange: 0, reader: BodyReader::default(), stage: Stage::AwaitingResponse }
    }

    /// `None` if the exchange is gone, as it is once its client has left.
    fn run(&mut self, event: impl FnOnce(&mut Exchange, &mut BodyReader, &mut Turn)) -> Option<Action> {
        let mut caller = Caller::new(self.id);
        let run = |board: &mut switchboard::Switchboard| {
            board.run(self.exchange, &mut caller, |session, turn| event(&mut session.exchange, &mut self.reader, turn))
        };
        switchboard::with(run).flatten().map(|()| caller.verdict())
    }

    fn read(&mut self, size: usize, end: bool) -> Action {
        if self.stage == Stage::Holding {
            let carrier = Carrier::Lane(self.id);
            if self.run(|exchange, reader, turn| reader.read(exchange, carrier, size, end, turn)) == Some(Action::Pause)
            {
                return Action::Pause;
            }
            self.stage = Stage::Flowing;
        }
        switchboard::with(|board| board.exchange(self.exchange).map(|exchange| exchange.relayed(self.id, size)));
        Action::Continue
    }
}

impl Context for Attempt {}

impl HttpContext for Attempt {
    fn on_http_request_headers(&mut self, _: usize, end: bool) -> Action {
        let headers = host::headers(MapType::HttpRequestHeaders);
        let id = wire::header(&headers, EXCHANGE_HEADER).and_then(|id| str::from_utf8(id).ok()?.parse().ok());
        self.exchange = id.unwrap_or(0);
        self.on_http_request_body(0, end)
    }

    fn on_http_request_body(&mut self, _: usize, end: bool) -> Action {
        if !end {
            return Action::Pause;
        }
        let lane = self.id;
        self.run(|exchange, _, turn| exchange.lane_opened(lane, turn)).unwrap_or_else(|| {
            // Marked, so that the router does not try again.
            self.stage = Stage::Flowing;
            let body = b"The exchange is not in this VM.".to_vec();
            host::send_reply(&Reply { status: 500, headers: vec![pair(COMMITTED_HEADER, "1")], body });
            Action::Pause
        })
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        let (carrier, headers) = (Carrier::Lane(self.id), host::headers(MapType::HttpResponseHeaders));
        let wanted = switchboard::with(|board| {
            let exchange = board.exchange(self.exchange)?;
            exchange.head(carrier, host::status(&headers), headers).then_some(())
        });
        // What nobody waits for is this role's own reply, or a loser's. Unmarked, it can never reach the client.
        if wanted.flatten().is_none() {
            if self.stage != Stage::Flowing {
                host::remove_response_header(COMMITTED_HEADER);
            }
            self.stage = Stage::Flowing;
            return Action::Continue;
        }
        self.stage = Stage::Holding;
        if end { self.read(0, true) } else { Action::Pause }
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        self.read(size, end)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        if self.stage == Stage::Holding { self.read(self.reader.seen, true) } else { Action::Continue }
    }

    fn on_log(&mut self) {
        let (lane, caller) = (self.id, &mut Caller::new(self.id));
        switchboard::with(|board| board.run(self.exchange, caller, |session, turn| session.close_lane(lane, turn)));
    }
}
