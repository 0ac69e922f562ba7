//! Envoy as one exchange sees it: the router, the relay's lanes, callouts and the client's connection.

use std::collections::BTreeMap;

use fusebox::exchange::{Action, COMMITTED_HEADER, Carrier, EXCHANGE_HEADER, Exchange, Outbound, Reading, Turn, pair};
use fusebox::policy::Reason;
use fusebox::wire::{self, Headers};
use serde_json::Value;

use super::provider::Signal;

#[derive(Clone)]
pub enum Event {
    From(Carrier, Signal),
    /// The router's own timeout, for a direct call or a callout.
    TimedOut(Carrier),
    OpenLane,
    LaneClosed(u32),
    HedgeTimer(u64),
    RelayedHead,
    RelayedPiece(Vec<u8>, bool),
    Timer,
    RequestEnds,
}

/// What the proxy asks of the world.
pub enum Effect {
    After(u64, Event),
    Call(Carrier, Value),
}

/// A provider's open connection.
struct Upstream {
    target: String,
    head: Option<(u16, Headers)>,
    held: Vec<u8>,
    committed: bool,
}

pub struct Proxy {
    pub exchange: Exchange,
    pub effects: Vec<Effect>,
    pub status: Option<u16>,
    pub received: Vec<u8>,
    /// The response has its end.
    pub answered: bool,
    pub ended: bool,
    upstreams: BTreeMap<(u8, u32), Upstream>,
    lanes: Vec<u32>,
    lanes_opened: u32,
    most_lanes: u32,
}

fn key(carrier: Carrier) -> (u8, u32) {
    match carrier {
        Carrier::Direct => (0, 0),
        Carrier::Lane(lane) => (1, lane),
        Carrier::Callout(id) => (2, id),
    }
}

fn number(request: &Outbound, name: &str) -> Option<u64> {
    str::from_utf8(wire::header(&request.headers, name)?).ok()?.parse().ok()
}

impl Proxy {
    pub fn new(exchange: Exchange) -> Self {
        Self {
            exchange,
            upstreams: BTreeMap::new(),
            effects: Vec::new(),
            status: None,
            received: Vec::new(),
            answered: false,
            ended: false,
            lanes: Vec::new(),
            lanes_opened: 0,
            most_lanes: 0,
        }
    }

    pub fn calls_to(&self, target: &str) -> usize {
        self.upstreams.values().filter(|upstream| upstream.target == target).count()
    }

    pub fn is_open(&self, carrier: Carrier) -> bool {
        self.upstreams.contains_key(&key(carrier))
    }

    /// The exchange will hear nothing more of this call.
    pub fn forget(&mut self, carrier: Carrier) {
        self.upstreams.remove(&key(carrier));
    }

    pub fn handle(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::From(carrier, signal) => self.hear(carrier, signal, turn),
            Event::TimedOut(carrier) => self.fail_locally(carrier, 504, "upstream request timeout", turn),
            Event::Timer => self.exchange.tick(turn),
            Event::LaneClosed(lane) => self.exchange.lane_closed(lane, turn),
            _ if self.ended || self.answered && !matches!(event, Event::RequestEnds) => {}
            Event::OpenLane => self.open_lane(turn),
            Event::HedgeTimer(period) if self.lanes_opened < self.most_lanes => {
                self.open_lane(turn);
                self.after(period, Event::HedgeTimer(period));
            }
            Event::HedgeTimer(_) => {}
            Event::RelayedHead => self.exchange.edge_head(200, vec![pair(COMMITTED_HEADER, "1")], turn),
            Event::RelayedPiece(piece, end) => {
                let forwarded = self.exchange.forward(&piece, end, turn);
                self.received.extend(forwarded.replacement.unwrap_or(piece));
                if end && !forwarded.hold {
                    self.finish();
                }
            }
            Event::RequestEnds => {
                self.ended = true;
                self.drop_routed_calls(None);
                self.exchange.request_ended(Vec::new, turn);
            }
        }
        self.perform(turn);
    }

    fn after(&mut self, delay: u64, event: Event) {
        self.effects.push(Effect::After(delay, event));
    }

    fn open_lane(&mut self, turn: &mut Turn) {
        if self.lanes_opened < self.most_lanes {
            self.lanes_opened += 1;
            self.lanes.push(self.lanes_opened);
            self.exchange.lane_opened(self.lanes_opened, turn);
        } else if self.lanes.is_empty() && std::mem::take(&mut self.most_lanes) > 0 {
            self.exchange.edge_head(502, Vec::new(), turn);
        }
    }

    fn close_lane(&mut self, lane: u32) {
        self.upstreams.remove(&key(Carrier::Lane(lane)));
        self.lanes.retain(|open| *open != lane);
        self.after(0, Event::LaneClosed(lane));
    }

    /// Callouts outlive the request.
    fn drop_routed_calls(&mut self, kept: Option<u32>) {
        self.most_lanes = 0;
        self.upstreams.remove(&key(Carrier::Direct));
        for lane in self.lanes.clone().into_iter().filter(|lane| Some(*lane) != kept) {
            self.close_lane(lane);
        }
    }

    fn finish(&mut self) {
        assert!(!std::mem::replace(&mut self.answered, true), "the client was answered twice");
        self.drop_routed_calls(None);
        self.after(0, Event::RequestEnds);
    }

    fn fail_locally(&mut self, carrier: Carrier, status: u16, text: &str, turn: &mut Turn) {
        if self.upstreams.remove(&key(carrier)).is_some() {
            self.deliver(carrier, (status, Vec::new()), text.as_bytes(), turn);
        }
    }

    fn deliver(&mut self, carrier: Carrier, (status, headers): (u16, Headers), body: &[u8], turn: &mut Turn) {
        match carrier {
            Carrier::Direct => self.exchange.edge_head(status, headers, turn),
            _ => drop(self.exchange.head(carrier, status, headers)),
        }
        self.exchange.body(carrier, body, true, turn);
        if turn.actions.iter().any(|action| matches!(action, Action::Release(_))) {
            (self.status, self.received) = (Some(status), body.to_vec());
        }
    }

    fn hear(&mut self, carrier: Carrier, signal: Signal, turn: &mut Turn) {
        let in_pieces = self.exchange.reading(carrier) == Reading::Pieces;
        let Some(upstream) = self.upstreams.get_mut(&key(carrier)) else { return };
        match (signal, carrier) {
            (Signal::Piece(piece), Carrier::Lane(lane)) if upstream.committed => {
                self.exchange.relayed(lane, piece.len());
                self.after(0, Event::RelayedPiece(piece.into(), false));
            }
            (_, Carrier::Lane(lane)) if upstream.committed => {
                self.close_lane(lane);
                self.after(0, Event::RelayedPiece(Vec::new(), true));
            }
            (Signal::Head { status, headers }, _) => {
                let headers: Headers = headers.into_iter().map(|(name, value)| pair(name, value)).collect();
                if let Carrier::Lane(_) = carrier {
                    self.exchange.head(carrier, status, headers.clone());
                }
                upstream.head = Some((status, headers));
            }
            (Signal::Piece(piece), _) => {
                upstream.held.extend(piece.as_bytes());
                if in_pieces {
                    self.exchange.body(carrier, piece.as_bytes(), false, turn);
                }
            }
            (Signal::End, _) => match self.upstreams.remove(&key(carrier)) {
                Some(_) if in_pieces => self.exchange.body(carrier, &[], true, turn),
                Some(Upstream { head: Some(head), held, .. }) => self.deliver(carrier, head, &held, turn),
                _ => {}
            },
            (Signal::Reset, Carrier::Lane(lane)) => {
                self.close_lane(lane);
                self.after(1, Event::OpenLane);
            }
            (Signal::Reset, Carrier::Direct) => self.fail_locally(carrier, 503, "upstream connect error", turn),
            (Signal::Reset, Carrier::Callout(_)) => {
                self.upstreams.remove(&key(carrier));
                self.exchange.carrier_failed(carrier, Reason::Reset, turn);
            }
        }
    }

    pub fn perform(&mut self, turn: &mut Turn) {
        for action in std::mem::take(&mut turn.actions) {
            match action {
                Action::SendCallout(id, callout) => {
                    self.call(Carrier::Callout(id), &callout.request);
                    self.after(callout.timeout, Event::TimedOut(Carrier::Callout(id)));
                }
                _ if self.ended => {}
                Action::Route(request) => self.route(&request),
                Action::SendOnLane(lane, request) if self.lanes.contains(&lane) => {
                    self.call(Carrier::Lane(lane), &request);
                }
                Action::AbandonLane(lane) if self.lanes.contains(&lane) => {
                    self.close_lane(lane);
                    self.after(1, Event::OpenLane);
                }
                Action::CommitLane(lane) => self.commit(lane),
                Action::Cut(carrier) => self.after(0, Event::From(carrier, Signal::Reset)),
                Action::ReleaseStream(_) => self.status = Some(200),
                Action::Release(_) => self.finish(),
                Action::Reply(reply) => {
                    assert_eq!(self.status.replace(reply.status), None, "a reply followed other headers");
                    self.received = reply.body;
                    self.finish();
                }
                Action::EndStream(last) => {
                    self.received.extend(last);
                    self.finish();
                }
                Action::SendOnLane(..) | Action::AbandonLane(_) => {}
            }
        }
    }

    fn route(&mut self, request: &Outbound) {
        if wire::header(&request.headers, EXCHANGE_HEADER).is_none() {
            self.call(Carrier::Direct, request);
            let timeout = number(request, "x-envoy-upstream-rq-per-try-timeout-ms");
            return self.effects.extend(timeout.map(|after| Effect::After(after, Event::TimedOut(Carrier::Direct))));
        }
        self.most_lanes = 1 + number(request, "x-envoy-max-retries").unwrap_or(0) as u32;
        self.after(0, Event::OpenLane);
        if let Some(period) = number(request, "x-envoy-upstream-rq-per-try-timeout-ms") {
            self.after(period, Event::HedgeTimer(period));
        }
    }

    fn commit(&mut self, lane: u32) {
        self.drop_routed_calls(Some(lane));
        let Some(upstream) = self.upstreams.get_mut(&key(Carrier::Lane(lane))) else { return };
        upstream.committed = true;
        let held = std::mem::take(&mut upstream.held);
        self.exchange.relayed(lane, held.len());
        self.after(0, Event::RelayedHead);
        self.after(0, Event::RelayedPiece(held, false));
    }

    fn call(&mut self, carrier: Carrier, request: &Outbound) {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let target = body.get("model").and_then(Value::as_str).unwrap_or_default().to_owned();
        self.upstreams.insert(key(carrier), Upstream { target, head: None, held: Vec::new(), committed: false });
        self.effects.push(Effect::Call(carrier, body));
    }
}
