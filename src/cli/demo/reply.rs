//! Plans a reply as a list of steps, with the scripted fault in its place.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use fusebox::config::Api;

use super::formats::{DemoEvent, EventRole, error_body, error_event};
use super::question::DemoAnswer;
use super::script::{Behaviour, FaultKind, Payload, Point, ReplyStep, ScriptedFault};

const FAULT_MESSAGE: &str = "The demo provider was told to fail.";

pub struct PlannedReply {
    pub before_headers: Vec<ReplyStep>,
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub steps: Vec<ReplyStep>,
}

fn send(bytes: impl Into<Bytes>) -> ReplyStep {
    ReplyStep::Send(Payload(bytes.into()))
}

impl PlannedReply {
    pub fn plan(behaviour: &Behaviour, answer: &DemoAnswer) -> Result<Self> {
        let (early, fault) = match &behaviour.fault {
            Some(fault) if fault.at == Point::BeforeHeaders => (Some(fault), None),
            fault => (None, fault.as_ref()),
        };
        let early_kind = early.map(|fault| fault.kind);
        let status = behaviour.status.unwrap_or(if early_kind == Some(FaultKind::Error) { 500 } else { 200 });
        let streams = answer.question.streams() && status < 300;
        let events = (streams && behaviour.steps.is_none() && behaviour.body.is_none()).then(|| answer.events());
        let mut steps = match (&behaviour.steps, &behaviour.body, events.flatten()) {
            (Some(steps), ..) => steps.clone(),
            (_, Some(body), _) => whole_steps(body.0.clone(), answer.api, fault),
            _ if status >= 300 => {
                whole_steps(error_body(answer.api, status, FAULT_MESSAGE).to_string().into(), answer.api, fault)
            }
            (.., Some(events)) => stream_steps(events, answer.api, behaviour.event_delay_ms, fault),
            (.., None) => {
                let mut steps = whole_steps(answer.whole().to_string().into(), answer.api, fault);
                if let Some(usage) = answer.usage.filter(|_| fault.is_none_or(|fault| fault.kind == FaultKind::Pause)) {
                    steps.insert(steps.len() - 1, ReplyStep::Report(usage));
                }
                steps
            }
        };
        if early_kind == Some(FaultKind::Corrupt) {
            steps.insert(0, send(CORRUPTION));
        }
        let headers = headers(behaviour, streams && answer.api != Api::Embeddings, &mut steps)?;
        let mut before_headers = vec![ReplyStep::WaitMs(behaviour.delay_ms)];
        before_headers.extend(early.map(interruption).into_iter().flatten());
        Ok(Self { before_headers, status, headers, steps })
    }
}

const CORRUPTION: &[u8] = b"data: {\"choices\": [\xff\0\n\n";

/// The steps of a fault that send nothing.
fn interruption(fault: &ScriptedFault) -> impl Iterator<Item = ReplyStep> {
    let ending = match fault.kind {
        FaultKind::Reset => Some(ReplyStep::Reset),
        FaultKind::End => Some(ReplyStep::End),
        FaultKind::Stall => Some(ReplyStep::Hang),
        FaultKind::Error | FaultKind::Corrupt | FaultKind::Pause => None,
    };
    fault.gate.clone().map(ReplyStep::WaitFor).into_iter().chain(ending)
}

/// A whole reply has no events, so every point after `after_headers` means the middle of its body.
fn whole_steps(mut body: Bytes, api: Api, fault: Option<&ScriptedFault>) -> Vec<ReplyStep> {
    let Some(fault) = fault else { return vec![send(body)] };
    let mut steps = Vec::new();
    if fault.kind == FaultKind::Error {
        body = error_body(api, 500, FAULT_MESSAGE).to_string().into();
    } else if fault.at != Point::AfterHeaders {
        steps.push(send(body.split_to(body.len() / 2)));
    }
    steps.extend(interruption(fault));
    steps.extend((fault.kind == FaultKind::Corrupt).then(|| send(CORRUPTION)));
    steps.push(send(body));
    steps
}

fn stream_steps(events: Vec<DemoEvent>, api: Api, delay_ms: u64, fault: Option<&ScriptedFault>) -> Vec<ReplyStep> {
    let place = fault.map(|fault| (events_before(fault, &events), fault));
    let strike = |steps: &mut Vec<ReplyStep>, fault: &ScriptedFault| {
        steps.extend(interruption(fault));
        match fault.kind {
            FaultKind::Error => steps.extend([send(error_event(api, FAULT_MESSAGE)), ReplyStep::End]),
            FaultKind::Corrupt => steps.push(send(CORRUPTION)),
            _ => {}
        }
    };
    let mut steps = Vec::new();
    let count = events.len();
    for (position, event) in events.into_iter().enumerate() {
        let mut frame = Bytes::from(event.frame);
        if let Some((_, fault)) = place.filter(|(before, _)| *before == position) {
            if fault.at == Point::MidEvent {
                steps.push(send(frame.split_to(frame.len() / 2)));
            }
            strike(&mut steps, fault);
        }
        steps.extend((position > 0 && delay_ms > 0).then_some(ReplyStep::WaitMs(delay_ms)));
        steps.extend(event.reports.map(ReplyStep::Report));
        steps.push(send(frame));
    }
    if let Some((_, fault)) = place.filter(|(before, _)| *before == count) {
        strike(&mut steps, fault);
    }
    steps
}

/// A point that the stream lacks falls just before its finish.
fn events_before(fault: &ScriptedFault, events: &[DemoEvent]) -> usize {
    let ends = |part| events.iter().zip(1..).filter(move |(event, _)| event.part == part).map(|(_, end)| end);
    let opener = ends(EventRole::Opener).last().unwrap_or(0);
    let found = match fault.at {
        Point::BeforeHeaders | Point::AfterHeaders => Some(0),
        Point::AfterOpener => Some(opener),
        Point::AfterText | Point::MidEvent => {
            fault.after.checked_sub(1).map_or(Some(opener), |n| ends(EventRole::Text).nth(n))
        }
        Point::InToolCall => ends(EventRole::ToolArguments).next(),
        Point::AfterFinish => ends(EventRole::Finish).next(),
        Point::MidBody => Some(events.len() / 2),
    };
    found.or_else(|| events.iter().position(|event| event.part == EventRole::Finish)).unwrap_or(0)
}

/// Compresses the steps too, where the headers will say so.
fn headers(behaviour: &Behaviour, streams: bool, steps: &mut [ReplyStep]) -> Result<BTreeMap<String, String>> {
    let mut headers = BTreeMap::new();
    let mut set = |name: &str, value: &str| headers.insert(name.to_ascii_lowercase(), value.to_owned());
    set("content-type", if streams { "text/event-stream" } else { "application/json" });
    if behaviour.gzip {
        set("content-encoding", "gzip");
        compress(steps)?;
    }
    // A clean end in mid-body is possible only where no length was promised.
    if !streams && behaviour.steps.is_none() && !steps.iter().any(|step| matches!(step, ReplyStep::End)) {
        let length = steps.iter().map(|step| if let ReplyStep::Send(bytes) = step { bytes.0.len() } else { 0 });
        set("content-length", &length.sum::<usize>().to_string());
    }
    for step in steps {
        if let ReplyStep::Trailers(trailers) = step {
            set("trailer", &Vec::from_iter(trailers.keys().cloned()).join(", "));
        }
    }
    for (name, value) in &behaviour.headers {
        set(name, value);
    }
    Ok(headers)
}

/// One gzip stream, flushed after each piece so that it can be read as it arrives.
fn compress(steps: &mut [ReplyStep]) -> Result<()> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let mut pieces = steps
        .iter_mut()
        .filter_map(|step| if let ReplyStep::Send(piece) = step { Some(piece) } else { None })
        .peekable();
    while let Some(piece) = pieces.next() {
        encoder.write_all(&piece.0)?;
        if pieces.peek().is_some() {
            encoder.flush()?
        } else {
            encoder.try_finish()?
        }
        piece.0 = std::mem::take(encoder.get_mut()).into();
    }
    Ok(())
}
