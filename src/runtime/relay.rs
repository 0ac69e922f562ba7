//! The attempt role, on the relay listener: one lane of an exchange that lives in the same VM.

use std::rc::Rc;

use super::callback::Callback;
use super::host::HeaderMap;
use super::registry::Registry;
use super::role::{HttpRole, Proceed};
use super::session::BodyReader;
use super::vm::Vm;
use crate::exchange::{COMMITTED_HEADER, Carrier, EXCHANGE_HEADER, EventContext, Exchange};
use crate::gateway::{Reply, header_text, pair, status_of};

pub struct RelayLane {
    vm: Rc<Vm>,
    id: u32,
    exchange: u64,
    reader: BodyReader,
    stage: RelayStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RelayStage {
    AwaitingResponse,
    Holding,
    Flowing,
}

impl RelayLane {
    pub fn new(vm: Rc<Vm>, id: u32) -> Self {
        Self { vm, id, exchange: 0, reader: BodyReader::new(Carrier::Lane(id)), stage: RelayStage::AwaitingResponse }
    }

    /// `None` if the exchange is gone, as it is once its client has left.
    fn run(&mut self, event: impl FnOnce(&mut Exchange, &mut BodyReader, &mut EventContext)) -> Option<Proceed> {
        let mut callback = Callback::new(self.id);
        let run = |registry: &mut Registry| {
            registry.run(self.exchange, &mut callback, |session, cx| event(&mut session.exchange, &mut self.reader, cx))
        };
        self.vm.with(run).flatten().map(|()| callback.proceed)
    }

    fn read(&mut self, size: usize, end: bool) -> Proceed {
        if self.stage == RelayStage::Holding {
            let host = Rc::clone(&self.vm.host);
            if self.run(|exchange, reader, cx| reader.read(&*host, exchange, size, end, cx)) == Some(Proceed::Pause) {
                return Proceed::Pause;
            }
            self.stage = RelayStage::Flowing;
        }
        self.vm.with(|registry| registry.exchange(self.exchange).map(|exchange| exchange.relayed(self.id, size)));
        Proceed::Continue
    }
}

impl HttpRole for RelayLane {
    fn on_request_headers(&mut self, end: bool) -> Proceed {
        let headers = self.vm.host.headers(HeaderMap::Request);
        let id = header_text(&headers, EXCHANGE_HEADER).and_then(|id| id.parse().ok());
        (self.exchange, self.vm) = (id.unwrap_or(0), self.vm.part_with(id));
        self.on_request_body(0, end)
    }

    fn on_request_body(&mut self, _: usize, end: bool) -> Proceed {
        if !end {
            return Proceed::Pause;
        }
        let lane = self.id;
        self.run(|exchange, _, cx| exchange.lane_opened(lane, cx)).unwrap_or_else(|| {
            // The reply is marked, so that the router does not try again.
            self.stage = RelayStage::Flowing;
            let body = b"The exchange is not in this VM.".to_vec();
            self.vm.host.send_reply(&Reply { status: 500, headers: vec![pair(COMMITTED_HEADER, "1")], body });
            Proceed::Pause
        })
    }

    fn on_response_headers(&mut self, end: bool) -> Proceed {
        let (carrier, headers) = (self.reader.carrier, self.vm.host.headers(HeaderMap::Response));
        let wanted = self.vm.with(|registry| {
            let exchange = registry.exchange(self.exchange)?;
            exchange.head(carrier, status_of(&headers), headers).then_some(())
        });
        // A response that no attempt waits for is this role's own or a loser's. Without the mark it cannot reach the client.
        if wanted.flatten().is_none() {
            if self.stage != RelayStage::Flowing {
                self.vm.host.remove_response_header(COMMITTED_HEADER);
            }
            self.stage = RelayStage::Flowing;
            return Proceed::Continue;
        }
        self.stage = RelayStage::Holding;
        if end { self.read(0, true) } else { Proceed::Pause }
    }

    fn on_response_body(&mut self, size: usize, end: bool) -> Proceed {
        self.read(size, end)
    }

    fn on_response_trailers(&mut self) -> Proceed {
        if self.stage == RelayStage::Holding { self.read(self.reader.seen, true) } else { Proceed::Continue }
    }

    fn on_log(&mut self) {
        let (lane, callback) = (self.id, &mut Callback::new(self.id));
        self.vm.with(|registry| {
            registry.run(self.exchange, callback, |session, cx| {
                session.forget_lane(lane);
                session.exchange.lane_closed(lane, cx);
            })
        });
    }
}
