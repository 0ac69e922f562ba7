//! The one place where a reply is read before it reaches the client: whole, or as a stream's opening.

use super::attempt::{Attempt, AttemptState};
use super::request::ClientRequest;
use crate::billing::cost;
use crate::breaker::{AttemptError, Penalty};
use crate::clock::Now;
use crate::config::{Fault, NanoUsd};
use crate::provider::failure::Failure;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::stream::decoder::{Flow, Opening, Verdict};
use crate::stream::pricing::Pricer;
use crate::stream::rehearsal::Rehearsed;
use crate::stream::writer::StreamWriter;

/// What the bytes so far amount to.
pub(crate) enum ReplyProgress {
    /// A stream that has had no output yet.
    Nothing,
    /// A stream's first output.
    Output,
    /// A complete answer. `replacement` is the client's body where that is not the provider's.
    Answer {
        usage: Usage,
        replacement: Option<Vec<u8>>,
    },
    /// A sound stream that arrived in one piece, in its provider's API, for a client's stream that has begun.
    WholeStream(Vec<u8>),
    /// The provider said no. `error` replaces the body where the failure came as an event.
    Refused {
        failure: Failure,
        error: Option<Vec<u8>>,
    },
    Failed(AttemptError),
    /// A rival's continuation does not go on from where the answer is.
    NotJoined(AttemptError),
}

impl From<AttemptError> for ReplyProgress {
    fn from(error: AttemptError) -> Self {
        Self::Failed(error)
    }
}

impl ReplyProgress {
    /// What the provider will bill for.
    pub(crate) fn usage(&self) -> Option<Usage> {
        match self {
            Self::Answer { usage, .. } => Some(*usage),
            Self::Failed(error) | Self::NotJoined(error) => error.usage,
            Self::Nothing | Self::Output | Self::WholeStream(_) | Self::Refused { .. } => None,
        }
    }
}

/// The client's side, before this reply.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClientSoFar {
    /// Its stream has begun.
    pub has_begun: bool,
    /// Of the other attempts.
    pub cost: Option<NanoUsd>,
}

/// `bytes` is the next piece of an opening, or else the whole body.
pub(crate) fn decode(
    attempt: &mut Attempt,
    request: &ClientRequest,
    client: ClientSoFar,
    (bytes, end): (&[u8], bool),
    now: Now,
) -> ReplyProgress {
    let (plain, end) = attempt.unpack(bytes, end);
    let bytes = plain.as_deref().unwrap_or(bytes);
    if let AttemptState::Opening = attempt.state() {
        let progress = read_opening(attempt, bytes, end);
        let has_output = matches!(progress, ReplyProgress::Output);
        return rehearse(attempt, request, (bytes, end), has_output, now).unwrap_or(progress);
    }
    let Some(status) = attempt.status else { return AttemptError::new(Reason::Reset).into() };
    let Some(error) = attempt.reply.connection_error(bytes) else {
        return match read_whole(attempt, request, client, status, bytes, now) {
            ReplyProgress::Refused { failure, error: None } => ReplyProgress::Refused { failure, error: plain },
            ReplyProgress::WholeStream(events) => {
                rehearse(attempt, request, (&events, true), true, now).unwrap_or(ReplyProgress::WholeStream(events))
            }
            progress => progress,
        };
    };
    attempt.read_error(&request.gateway, Some(bytes));
    error.into()
}

fn read_opening(attempt: &mut Attempt, piece: &[u8], end: bool) -> ReplyProgress {
    match attempt.decoder.read_opening(&attempt.candidate.target.config.provider, piece, end) {
        Opening::Waiting => ReplyProgress::Nothing,
        Opening::Output => ReplyProgress::Output,
        Opening::Failed(_) if attempt.decoder.has_missed_call() => missed_call(),
        Opening::Failed(failure) => {
            ReplyProgress::Refused { failure, error: Some(attempt.decoder.error_body().to_vec()) }
        }
    }
}

/// `None` unless a rival's output has to wait, or is of no use.
fn rehearse(
    attempt: &mut Attempt,
    request: &ClientRequest,
    (piece, end): (&[u8], bool),
    has_output: bool,
    now: Now,
) -> Option<ReplyProgress> {
    let rehearsal = attempt.rehearsal.as_mut()?;
    let outputs = rehearsal.decoder.output_events();
    let rehearsed = rehearsal.read(&request.body, &attempt.candidate.target.config.provider, piece, end);
    if rehearsal.decoder.output_events() > outputs {
        attempt.note_held_output(now);
    }
    let failure = match rehearsed {
        _ if !has_output => return None,
        Rehearsed::Joins => return None,
        Rehearsed::Undecided => return Some(ReplyProgress::Nothing),
        Rehearsed::MissesJoin(failure) | Rehearsed::Breaks(failure) => failure,
    };
    attempt.decoder = attempt.rehearsal.take()?.decoder;
    attempt.read_error(&request.gateway, None);
    let said = attempt.decoder.error_body();
    let error = AttemptError::from_broken_stream(failure, attempt.target(), said, attempt.decoder.usage(&request.body));
    Some(match rehearsed {
        Rehearsed::MissesJoin(_) => ReplyProgress::NotJoined(error),
        _ if failure.fault == Fault::ContentFilter => ReplyProgress::Refused { failure, error: Some(said.to_vec()) },
        _ => ReplyProgress::Failed(error),
    })
}

fn missed_call() -> ReplyProgress {
    let detail = Some("it cannot be forced to call a tool, and did not when it was asked".to_owned());
    AttemptError { detail, penalty: Penalty::None, ..AttemptError::new(Reason::CallerError) }.into()
}

fn read_whole(
    attempt: &mut Attempt,
    request: &ClientRequest,
    client: ClientSoFar,
    status: u16,
    body: &[u8],
    now: Now,
) -> ReplyProgress {
    let wants_events = request.body.is_stream() && !attempt.decoder.is_audio();
    // A stream is known by its first byte, since some servers label theirs wrongly.
    let is_json = || matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
    let is_plain = || attempt.decoder.is_plain_transcript(&request.body, &attempt.headers, body);
    if wants_events && status == 200 && !is_json() && !is_plain() {
        return read_whole_stream(attempt, request, client, body, now);
    }
    let target = &attempt.candidate.target.config;
    let verdict =
        attempt.decoder.read_whole(&request.body, &target.provider, status, &attempt.headers, body, now.unix_ms);
    let replacement = attempt.decoder.take_client_body();
    match verdict {
        Verdict::Failed(_) if attempt.decoder.has_missed_call() => missed_call(),
        Verdict::Failed(failure) => ReplyProgress::Refused { failure, error: None },
        // A background response's real usage will never pass through the gateway.
        Verdict::Answer(usage) if !wants_events && usage.estimated && request.body.runs_in_background() => {
            ReplyProgress::Answer { usage: cost::worst_usage(&request.body, target, attempt.plan.cap()), replacement }
        }
        Verdict::Answer(usage) if !wants_events => ReplyProgress::Answer { usage, replacement },
        Verdict::Answer(usage) => match attempt.decoder.as_stream(&attempt.headers, body, &request.body) {
            Some(events) => read_whole_stream(attempt, request, client, &events, now),
            // An answer in its vendor's own shape makes no events.
            None if request.body.task_api().is_some() && !client.has_begun => {
                ReplyProgress::Answer { usage, replacement }
            }
            None if request.body.is_dear() => AttemptError::new(Reason::BrokenStream).into(),
            None => AttemptError { usage: Some(usage), ..AttemptError::new(Reason::ProviderError) }.into(),
        },
    }
}

/// A stream that arrived in one piece. If it broke, the client gets none of it.
fn read_whole_stream(
    attempt: &mut Attempt,
    request: &ClientRequest,
    client: ClientSoFar,
    events: &[u8],
    now: Now,
) -> ReplyProgress {
    attempt.forget_packing();
    attempt.decoder.rewind();
    if let failed @ (ReplyProgress::Refused { .. } | ReplyProgress::Failed(_)) = read_opening(attempt, events, true) {
        return failed;
    }
    let decoder = &mut attempt.decoder;
    let target = &attempt.candidate.target.config;
    decoder.rewind();
    let price: Pricer = &|usage, extras| Some(cost::billed(target, usage, extras)?.saturating_add(client.cost?));
    let mut writer = StreamWriter::new(&request.body, false);
    writer.note_time(now.unix_ms);
    let changed = writer.forward(decoder, &request.body, &target.provider, events, true, price);
    let usage = decoder.usage(&request.body);
    match decoder.flow() {
        Flow::Broken(failure) if failure.fault == Fault::ContentFilter => {
            ReplyProgress::Refused { failure, error: None }
        }
        Flow::Broken(failure) => {
            attempt.read_error(&request.gateway, None);
            AttemptError::from_broken_stream(failure, attempt.target(), attempt.decoder.error_body(), usage).into()
        }
        _ if client.has_begun => ReplyProgress::WholeStream(events.to_vec()),
        _ => ReplyProgress::Answer { usage, replacement: Some(changed.unwrap_or_else(|| events.to_vec())) },
    }
}
