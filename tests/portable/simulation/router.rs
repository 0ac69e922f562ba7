//! Envoy's router: connections to providers with their timers, and the relay with its retries and hedges.

use fusebox::exchange::{COMMITTED_HEADER, EXCHANGE_HEADER};
use fusebox::gateway::{Outbound};
use fusebox::wire::{self, Headers};

use super::envoy::{Downstream, Effect, Envoy, Event};
use super::pipe;
use super::stream::{Part, envoy_reply};

/// An open connection to a provider.
pub struct Connection {
    pub downstream: Downstream,
    /// A whole reply, while the hold role keeps it back.
    held: Option<Vec<Part>>,
    has_begun: bool,
}

/// A request that the router sends to the relay listener again and again.
pub struct Relay {
    request: Outbound,
    tries_left: u64,
    lanes: Vec<u32>,
    committed: Option<u32>,
}

fn number(headers: &Headers, name: &str) -> Option<u64> {
    str::from_utf8(wire::header(headers, name)?).ok()?.parse().ok()
}

impl Envoy {
    pub fn connection(&self, id: u32) -> Option<&Connection> {
        self.connections.get(&id)
    }

    pub(super) fn route(&mut self, stream: u32, request: Outbound) {
        let per_try = number(&request.headers, "x-envoy-upstream-rq-per-try-timeout-ms");
        if wire::header(&request.headers, "x-fusebox-cluster") == Some(b"fusebox_pipe") {
            return self.effects.push(Effect::After(0, Event::OpenPipe(stream, pipe::serialize(&request))));
        }
        if wire::header(&request.headers, EXCHANGE_HEADER).is_some() {
            let tries_left = 1 + number(&request.headers, "x-envoy-max-retries").unwrap();
            self.relays.insert(stream, Relay { request, tries_left, lanes: Vec::new(), committed: None });
            self.effects.push(Effect::After(0, Event::OpenLane(stream)));
            return self.effects.extend(per_try.map(|period| Effect::After(period, Event::HedgeTimer(stream, period))));
        }
        let whole = number(&request.headers, "x-envoy-upstream-rq-timeout-ms");
        let connection = self.connect(Downstream::Stream(stream), request.body);
        for (timeout, is_per_try) in [(per_try, true), (whole, false)] {
            self.effects.extend(timeout.map(|after| Effect::After(after, Event::Timeout(connection, is_per_try))));
        }
    }

    pub(super) fn connect(&mut self, downstream: Downstream, body: Vec<u8>) -> u32 {
        let id = self.host.new_id();
        self.connections.insert(id, Connection { downstream, held: None, has_begun: false });
        self.effects.push(Effect::Call(id, body));
        id
    }

    /// Closes all that the router has opened for a stream.
    pub(super) fn drop_upstream(&mut self, stream: u32) {
        self.close_pipe_of(stream);
        self.connections.retain(|_, connection| connection.downstream != Downstream::Stream(stream));
        self.relays.remove(&stream).into_iter().flat_map(|relay| relay.lanes).for_each(|lane| self.end_stream(lane));
    }

    pub(super) fn hear(&mut self, id: u32, part: Part) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (downstream, is_last) = (connection.downstream, matches!(part, Part::Body(_, true)));
        let is_on_lanes = |stream| matches!(self.streams.get(&stream), Some((_, Downstream::Callout(_))));
        let holds = self.holds_replies && !matches!(downstream, Downstream::Stream(stream) if is_on_lanes(stream));
        match &part {
            Part::Reset => {
                return self.fail(id, 503, "upstream connect error", "upstream_reset_after_response_started");
            }
            Part::Head(headers) if holds && !wire::is_event_stream(headers) => {
                connection.held = Some(Vec::new());
            }
            _ => {}
        }
        let mut parts = connection.held.take().map_or((false, Vec::new()), |held| (true, held));
        parts.1.push(part);
        if parts.0 && !is_last {
            return connection.held = Some(parts.1);
        }
        connection.has_begun = true;
        if is_last {
            self.connections.remove(&id);
        }
        parts.1.into_iter().for_each(|part| self.deliver(downstream, part));
    }

    pub(super) fn deliver(&mut self, downstream: Downstream, part: Part) {
        match downstream {
            Downstream::Stream(stream) => self.pass(stream, |stream| stream.receive(part)),
            Downstream::Callout(token) => self.hear_callout(token, part),
            Downstream::Client => panic!("a client has no connection of its own to a provider"),
        }
    }

    /// The per-try timer stops once the response has begun.
    pub(super) fn time_out(&mut self, id: u32, is_per_try: bool) {
        if self.connections.get(&id).is_some_and(|connection| !(is_per_try && connection.has_begun)) {
            self.fail(id, 504, "upstream request timeout", "response_timeout");
        }
    }

    /// Once a filter has seen the response's headers, Envoy answers a failure without asking it.
    fn fail(&mut self, id: u32, status: u16, text: &str, details: &str) {
        let Some(Connection { downstream, has_begun, .. }) = self.connections.remove(&id) else { return };
        match downstream {
            _ if !has_begun => envoy_reply(status, text).into_iter().for_each(|part| self.deliver(downstream, part)),
            Downstream::Stream(stream) => self.pass(stream, |stream| {
                stream.set_details(details);
                stream.reply_locally(envoy_reply(status, text))
            }),
            _ => self.deliver(downstream, Part::Reset),
        }
    }

    pub(super) fn retry_relay(&mut self, stream: u32) {
        let Some(relay) = self.relays.get_mut(&stream).filter(|relay| relay.committed.is_none()) else { return };
        if relay.tries_left > 0 {
            relay.tries_left -= 1;
            let request = Outbound { headers: relay.request.headers.clone(), body: relay.request.body.clone() };
            let lane = self.open_relay_lane(request, stream);
            self.relays.get_mut(&stream).unwrap().lanes.push(lane);
        } else if relay.lanes.is_empty() {
            self.relays.remove(&stream);
            envoy_reply(502, "").into_iter().for_each(|part| self.deliver(Downstream::Stream(stream), part));
        }
    }

    /// The hedge timer opens a lane whether an attempt wants one or not, and is set again with each try.
    pub(super) fn hedge(&mut self, stream: u32, period: u64) {
        if self.relays.get(&stream).is_some_and(|relay| relay.tries_left > 0 && relay.committed.is_none()) {
            self.retry_relay(stream);
            self.effects.push(Effect::After(period, Event::HedgeTimer(stream, period)));
        }
    }

    pub(super) fn hear_lane(&mut self, stream: u32, lane: u32, part: Part) {
        let Some(relay) = self.relays.get_mut(&stream).filter(|relay| relay.lanes.contains(&lane)) else { return };
        match part {
            Part::Head(ref headers) if wire::header(headers, COMMITTED_HEADER).is_some() => {
                relay.committed = Some(lane);
                let rivals = std::mem::replace(&mut relay.lanes, vec![lane]);
                rivals.into_iter().filter(|rival| *rival != lane).for_each(|rival| self.end_stream(rival));
                self.deliver(Downstream::Stream(stream), part);
            }
            // Over HTTP/1.0 a reset looks like a clean end.
            Part::Reset if relay.committed.is_some() => {
                self.deliver(Downstream::Stream(stream), Part::Body(Vec::new(), true));
            }
            Part::Body(..) if relay.committed.is_some() => self.deliver(Downstream::Stream(stream), part),
            _ => {
                relay.lanes.retain(|open| *open != lane);
                self.end_stream(lane);
                self.effects.push(Effect::After(1, Event::OpenLane(stream)));
            }
        }
    }
}
