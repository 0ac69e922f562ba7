//! Envoy's router: connections to providers with their timers.

use fusebox::syntax::http::{Headers, header, is_event_stream};
use fusebox::syntax::message::{Outbound, pair};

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

fn number(headers: &Headers, name: &str) -> Option<u64> {
    str::from_utf8(header(headers, name)?).ok()?.parse().ok()
}

impl Envoy {
    pub fn connection(&self, id: u32) -> Option<&Connection> {
        self.connections.get(&id)
    }

    pub(super) fn route(&mut self, stream: u32, request: Outbound) {
        let per_try = number(&request.headers, "x-envoy-upstream-rq-per-try-timeout-ms");
        if header(&request.headers, "x-fusebox-cluster") == Some(b"fusebox_pipe") {
            return self.effects.push(Effect::After(0, Event::OpenPipe(stream, pipe::serialize(&request))));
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
    }

    pub(super) fn hear(&mut self, id: u32, mut part: Part) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let (Part::Head(headers), Downstream::Callout(_)) = (&mut part, connection.downstream) {
            headers.push(pair("x-envoy-upstream-service-time", "1"));
        }
        let (downstream, is_last) = (connection.downstream, matches!(part, Part::Body(_, true)));
        let is_on_lanes = |stream| matches!(self.streams.get(&stream), Some((_, Downstream::Callout(_))));
        let holds = self.holds_replies && !matches!(downstream, Downstream::Stream(stream) if is_on_lanes(stream));
        match &part {
            Part::Reset => {
                return self.fail(id, 503, "upstream connect error", "upstream_reset_after_response_started");
            }
            Part::Head(headers) if holds && !is_event_stream(headers) => {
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
        if let Downstream::Stream(stream) = downstream {
            self.streams.get(&stream).into_iter().for_each(|(stream, _)| stream.set_details(details));
        }
        match downstream {
            _ if !has_begun => envoy_reply(status, text).into_iter().for_each(|part| self.deliver(downstream, part)),
            Downstream::Stream(stream) => self.pass(stream, |stream| stream.reply_locally(envoy_reply(status, text))),
            _ => self.deliver(downstream, Part::Reset),
        }
    }
}
