//! The one place where a reply is read before it reaches the client: whole, as a stream's opening, or as a continuation.

use super::attempt::{Attempt, AttemptError, AttemptState};
use super::request::ClientRequest;
use crate::config::Fault;
use crate::policy::{Now, Reason, cost};
use crate::wire::{self, Continuation, ContinuationError, Failure, Flow, Opening, StreamWriter, Usage, Verdict};

/// What the bytes so far amount to.
pub enum Decoded {
    /// A stream that has had no output yet.
    Nothing,
    /// A stream's first output.
    Output,
    /// A complete answer. `replacement` is the client's body where that is not the provider's.
    Answer {
        usage: Usage,
        replacement: Option<Vec<u8>>,
    },
    Continuation(Box<Continuation>),
    /// The provider said no. `error` replaces the body where the failure came as an event.
    Refused {
        failure: Failure,
        error: Option<Vec<u8>>,
    },
    /// `is_final` rules out every other target too.
    Failed {
        error: AttemptError,
        is_final: bool,
    },
}

impl From<AttemptError> for Decoded {
    fn from(error: AttemptError) -> Self {
        Self::Failed { error, is_final: false }
    }
}

impl Decoded {
    /// What the provider will bill for.
    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::Answer { usage, .. } => Some(*usage),
            Self::Continuation(continuation) => Some(continuation.usage),
            Self::Failed { error, .. } => error.usage,
            Self::Nothing | Self::Output | Self::Refused { .. } => None,
        }
    }
}

/// `bytes` is the next piece of an opening, or else the whole body. `broken` is the stream that the attempt is to continue.
pub fn decode(
    attempt: &mut Attempt,
    request: &ClientRequest,
    broken: Option<&StreamWriter>,
    (bytes, end): (&[u8], bool),
    now: Now,
) -> Decoded {
    if let AttemptState::Opening = attempt.state() {
        return read_opening(attempt, bytes, end);
    }
    let Some(status) = attempt.status else { return AttemptError::new(Reason::Reset).into() };
    match (AttemptError::from_envoy_reply(status, bytes), broken) {
        (Some(error), _) => error.into(),
        (None, Some(writer)) => read_continuation(attempt, request, writer, status, bytes, now),
        (None, None) => read_whole(attempt, request, status, bytes, now),
    }
}

fn read_opening(attempt: &mut Attempt, piece: &[u8], end: bool) -> Decoded {
    match attempt.decoder.read_opening(&attempt.candidate.target.config.provider, piece, end) {
        Opening::Waiting => Decoded::Nothing,
        Opening::Output => Decoded::Output,
        Opening::Failed(failure) => Decoded::Refused { failure, error: Some(attempt.decoder.error_body().to_vec()) },
    }
}

fn read_whole(attempt: &mut Attempt, request: &ClientRequest, status: u16, body: &[u8], now: Now) -> Decoded {
    let wants_events = request.body.is_stream() && !wire::is_compressed(&attempt.headers);
    // A stream is known by its first byte, since some servers label theirs wrongly.
    if wants_events && status == 200 && !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return read_whole_stream(attempt, request, body);
    }
    let target = &attempt.candidate.target.config;
    let verdict =
        attempt.decoder.read_whole(&request.body, &target.provider, status, &attempt.headers, body, now.unix_ms);
    let replacement = attempt.decoder.take_client_body();
    match verdict {
        Verdict::Failed(failure) => Decoded::Refused { failure, error: None },
        // A background response's real usage will never pass through the gateway.
        Verdict::Answer(usage) if !wants_events && usage.estimated && request.body.runs_in_background() => {
            Decoded::Answer { usage: cost::worst_usage(&request.body, target), replacement }
        }
        Verdict::Answer(usage) if !wants_events => Decoded::Answer { usage, replacement },
        Verdict::Answer(usage) => match attempt.decoder.as_stream(&request.body, body) {
            Some(events) => read_whole_stream(attempt, request, &events),
            None => AttemptError { usage: Some(usage), ..AttemptError::new(Reason::ProviderError) }.into(),
        },
    }
}

/// A stream that arrived in one piece. If it broke, the client has seen none of it, so the next target starts afresh.
fn read_whole_stream(attempt: &mut Attempt, request: &ClientRequest, events: &[u8]) -> Decoded {
    attempt.decoder.rewind();
    if let refused @ Decoded::Refused { .. } = read_opening(attempt, events, true) {
        return refused;
    }
    let (decoder, target) = (&mut attempt.decoder, &attempt.candidate.target.config);
    decoder.rewind();
    let price = &|usage: &Usage| cost::at(target, usage);
    let changed =
        StreamWriter::new(&request.body, false).forward(decoder, &request.body, &target.provider, events, true, price);
    let usage = decoder.usage(&request.body);
    match decoder.flow() {
        Flow::Broken(failure) if failure.fault == Fault::ContentFilter => Decoded::Refused { failure, error: None },
        Flow::Broken(failure) => AttemptError::from_broken_stream(failure, usage).into(),
        _ => Decoded::Answer { usage, replacement: Some(changed.unwrap_or_else(|| events.to_vec())) },
    }
}

fn read_continuation(
    attempt: &mut Attempt,
    request: &ClientRequest,
    writer: &StreamWriter,
    status: u16,
    body: &[u8],
    now: Now,
) -> Decoded {
    let (decoder, target) = (&mut attempt.decoder, &attempt.candidate.target.config);
    match writer.read_continuation(decoder, &request.body, target, status, &attempt.headers, body, now.unix_ms) {
        Ok(continuation) => Decoded::Continuation(Box::new(continuation)),
        Err(ContinuationError { failure, usage }) => Decoded::Failed {
            error: AttemptError { usage, ..AttemptError::from_failure(failure, status) },
            is_final: failure.fault == Fault::ContentFilter,
        },
    }
}
