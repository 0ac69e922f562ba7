//! The client's response: what it has been sent, and which attempt feeds it.

pub(crate) mod body;
mod edge_outlet;
mod head;
mod rejection;
mod stream;

pub(crate) use self::edge_outlet::Forwarded;
pub(crate) use self::head::{Answerer, copied_headers, own_headers, public_headers};
use self::rejection::Rejection;
pub(crate) use self::stream::Stream;
use super::carrier::Action;
use super::context::EventContext;
use crate::config::{Millis, Target};
use crate::syntax::http::Headers;
use crate::syntax::message::{Reply, replace_headers};
use crate::translate::sent::Sent;

/// The most that a stream which has begun stays silent. Clients' idle timers start with the headers.
const LONGEST_SILENCE: Millis = 15_000;

pub(crate) struct Response {
    state: ResponseState,
    /// `timeouts.keep_alive` of the latest target.
    pub keep_alive: Option<Millis>,
    pub rejection: Rejection,
}

enum ResponseState {
    /// Nothing has gone to the client.
    Unsent,
    Streaming(Box<Stream>),
    Done,
}

impl Response {
    pub(crate) fn new(first_target: Option<&Target>) -> Self {
        let keep_alive = first_target.and_then(|target| target.timeouts.keep_alive);
        Self { state: ResponseState::Unsent, keep_alive, rejection: Rejection::default() }
    }

    /// When a stream that was asked for at `began` is next due a keep-alive.
    pub(crate) fn keep_alive_at(&self, began: Millis) -> Option<Millis> {
        match &self.state {
            ResponseState::Unsent => Some(began + self.keep_alive?),
            ResponseState::Streaming(stream) if !stream.has_ended() => {
                Some(stream.silent_since + self.keep_alive?.min(LONGEST_SILENCE))
            }
            _ => None,
        }
    }

    pub(crate) fn is_unsent(&self) -> bool {
        matches!(self.state, ResponseState::Unsent)
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self.state, ResponseState::Done)
    }

    /// Whether it waits for an attempt to give it output, first or after a break.
    pub(crate) fn needs_output(&self) -> bool {
        self.is_unsent() || self.stream().is_some_and(Stream::awaits_output)
    }

    /// Whether a model has written any of it.
    pub(crate) fn has_output(&self) -> bool {
        !self.is_unsent() && self.stream().is_none_or(Stream::has_output)
    }

    pub(crate) fn stream(&self) -> Option<&Stream> {
        if let ResponseState::Streaming(stream) = &self.state { Some(stream) } else { None }
    }

    /// What a further attempt would have to continue.
    pub(crate) fn sent(&self) -> Option<&Sent> {
        self.stream().filter(|stream| stream.has_output())?.writer.sent()
    }

    pub(crate) fn stream_mut(&mut self) -> Option<&mut Stream> {
        if let ResponseState::Streaming(stream) = &mut self.state { Some(stream) } else { None }
    }

    /// Answers with this, in place of whatever the edge holds.
    pub(crate) fn send(&mut self, mut reply: Reply, own: Headers, cx: &mut EventContext) {
        replace_headers(&mut reply.headers, own);
        self.state = ResponseState::Done;
        cx.actions.push(Action::Reply(reply));
    }

    /// Lets the body that the edge holds go to the client.
    pub(crate) fn release(&mut self, mut headers: Headers, own: Headers, cx: &mut EventContext) {
        replace_headers(&mut headers, own);
        self.state = ResponseState::Done;
        cx.actions.push(Action::Release(headers));
    }

    pub(crate) fn begin_stream(&mut self, stream: Stream) {
        self.state = ResponseState::Streaming(Box::new(stream));
    }

    /// Sends the stream's headers, without a length, which would forbid changing the stream or adding to it.
    pub(crate) fn release_stream(&self, mut headers: Headers, own: Headers, cx: &mut EventContext) {
        headers.retain(|(name, _)| name != "content-length");
        replace_headers(&mut headers, own);
        cx.actions.push(Action::ReleaseStream(headers));
    }

    pub(crate) fn client_left(&mut self) {
        self.state = ResponseState::Done;
    }
}
