//! The client's response: what it has been sent, and which attempt feeds it.

pub mod body;
mod edge_outlet;
mod head;
mod stream;

pub use self::edge_outlet::Forwarded;
pub use self::head::{Answerer, copied_headers, own_headers, public_headers};
pub use self::stream::Stream;
use super::carrier::Action;
use super::context::EventContext;
use crate::gateway::{Reply, replace_headers};
use crate::wire::Headers;

#[derive(Default)]
pub struct Response {
    state: ResponseState,
    /// A provider's word that it cannot take this request, to pass on if no other target does better.
    pub rejection: Option<Reply>,
}

#[derive(Default)]
enum ResponseState {
    /// Nothing has gone to the client.
    #[default]
    Unsent,
    Streaming(Box<Stream>),
    Done,
}

impl Response {
    pub fn is_unsent(&self) -> bool {
        matches!(self.state, ResponseState::Unsent)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, ResponseState::Done)
    }

    /// Whether it waits for an attempt to give it output, first or after a break.
    pub fn needs_output(&self) -> bool {
        self.is_unsent() || self.stream().is_some_and(Stream::awaits_output)
    }

    /// Whether a model has written any of it.
    pub fn has_output(&self) -> bool {
        !self.is_unsent() && self.stream().is_none_or(Stream::has_output)
    }

    pub fn stream(&self) -> Option<&Stream> {
        if let ResponseState::Streaming(stream) = &self.state { Some(stream) } else { None }
    }

    pub fn stream_mut(&mut self) -> Option<&mut Stream> {
        if let ResponseState::Streaming(stream) = &mut self.state { Some(stream) } else { None }
    }

    /// Answers with this, in place of whatever the edge holds.
    pub fn send(&mut self, mut reply: Reply, own: Headers, cx: &mut EventContext) {
        replace_headers(&mut reply.headers, own);
        self.state = ResponseState::Done;
        cx.actions.push(Action::Reply(reply));
    }

    /// Lets the body that the edge holds go to the client.
    pub fn release(&mut self, mut headers: Headers, own: Headers, cx: &mut EventContext) {
        replace_headers(&mut headers, own);
        self.state = ResponseState::Done;
        cx.actions.push(Action::Release(headers));
    }

    pub fn begin_stream(&mut self, stream: Stream) {
        self.state = ResponseState::Streaming(Box::new(stream));
    }

    /// Sends the stream's headers, without a length, which would forbid changing the stream or adding to it.
    pub fn release_stream(&self, mut headers: Headers, own: Headers, cx: &mut EventContext) {
        headers.retain(|(name, _)| name != "content-length");
        replace_headers(&mut headers, own);
        cx.actions.push(Action::ReleaseStream(headers));
    }

    /// Takes back a stream whose headers never reached the client.
    pub fn withdraw_stream(&mut self) {
        self.state = ResponseState::Unsent;
    }

    pub fn client_left(&mut self) {
        self.state = ResponseState::Done;
    }
}
