//! The lane role, on the lanes listener: turns a callout into one attempt, and hands the reply to its exchange.

use std::rc::Rc;

use super::callback::Callback;
use super::host::{Buffer, HeaderMap};
use super::role::{HttpRole, Proceed};
use super::session::{BodyReader, Session, status_and_origin};
use super::vm::Vm;
use crate::exchange::{Carrier, EXCHANGE_HEADER, EventContext};
use crate::syntax::message::{Reply, header_text, pair};

pub(crate) struct Lane {
    vm: Rc<Vm>,
    id: u32,
    /// `None` once the exchange has nothing more to hear of this lane.
    exchange: Option<u64>,
    reader: BodyReader,
}

impl Lane {
    pub(crate) fn new(vm: Rc<Vm>, id: u32) -> Self {
        Self { vm, id, exchange: None, reader: BodyReader::new(Carrier::Lane(id)) }
    }

    /// `None` if the exchange is gone.
    fn run(
        &mut self,
        mut callback: Callback,
        event: impl FnOnce(&mut Session, &mut BodyReader, &mut EventContext),
    ) -> Option<Callback> {
        let id = self.exchange?;
        let ran = self
            .vm
            .with(|registry| registry.run(id, &mut callback, |session, cx| event(session, &mut self.reader, cx)));
        ran.flatten().map(|()| callback)
    }

    /// The response stays paused until its end, and then the callout gets an empty one.
    fn read(&mut self, size: usize, end: bool) -> Proceed {
        let host = Rc::clone(&self.vm.host);
        let lane = self.id;
        let mut is_kept = false;
        let read = self.run(Callback::new(lane), |session, reader, cx| {
            if end {
                session.forget_lane(lane);
            }
            reader.read_lane(&*host, &mut session.exchange, size, end, cx);
            is_kept = end && session.exchange.keeps_lane(reader.carrier);
            if is_kept {
                session.keep_lane(lane);
            }
        });
        // Nobody else would end a lane whose exchange is gone, or whose last piece Envoy does not let pass.
        let is_stuck = if end { read.is_some_and(|callback| callback.has_replied) } else { read.is_none() };
        if is_stuck {
            host.reset_response();
        }
        if is_stuck || is_kept || !end {
            return Proceed::Pause;
        }
        host.replace_bytes(Buffer::Response, &[]);
        host.set_headers(HeaderMap::Response, &vec![pair(":status", "200")]);
        Proceed::Continue
    }
}

impl HttpRole for Lane {
    fn on_request_headers(&mut self, end: bool) -> Proceed {
        let headers = self.vm.host.headers(HeaderMap::Request);
        self.exchange = header_text(&headers, EXCHANGE_HEADER).and_then(|id| id.parse().ok());
        self.vm = self.vm.part_with(self.exchange);
        self.on_request_body(0, end)
    }

    fn on_request_body(&mut self, _: usize, end: bool) -> Proceed {
        if !end {
            return Proceed::Pause;
        }
        let lane = self.id;
        let opened = self.run(Callback::new(lane), |session, _, cx| session.open_lane(lane, cx));
        opened.map(|callback| callback.proceed).unwrap_or_else(|| {
            self.exchange = None;
            self.vm.host.send_reply(&Reply { status: 500, headers: Vec::new(), body: Vec::new() });
            Proceed::Pause
        })
    }

    fn on_response_headers(&mut self, end: bool) -> Proceed {
        let carrier = self.reader.carrier;
        let headers = self.vm.host.headers(HeaderMap::Response);
        let Some(id) = self.exchange else { return Proceed::Continue };
        let status = status_and_origin(&*self.vm.host, &headers);
        self.vm.with(|registry| registry.exchange(id).map(|exchange| exchange.head(carrier, status, headers)));
        if end { self.read(0, true) } else { Proceed::Pause }
    }

    fn on_response_body(&mut self, size: usize, end: bool) -> Proceed {
        let gather = |id| self.vm.with(|registry| registry.gather(id, self.id, size));
        if !end && self.exchange.and_then(gather) == Some(true) { Proceed::Pause } else { self.read(size, end) }
    }

    fn on_response_trailers(&mut self) -> Proceed {
        self.read(self.reader.seen, true)
    }

    fn on_log(&mut self) {
        let lane = self.id;
        let carrier = self.reader.carrier;
        self.run(Callback::closing(lane), |session, _, cx| {
            session.forget_lane(lane);
            session.exchange.carrier_closed(carrier, cx);
        });
    }
}
