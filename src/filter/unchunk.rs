//! The unchunk role, a network filter on the relay listener: makes each request HTTP/1.0.
//!
//! The reply is then ended by closing the connection, so a provider's reset in mid-stream reaches the edge as a clean
//! end of body, to which it can still append.

use memchr::memmem;
use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType};

use super::host;

#[derive(Default)]
pub struct Unchunk {
    done: bool,
}

impl Context for Unchunk {}

impl StreamContext for Unchunk {
    fn on_downstream_data(&mut self, size: usize, end: bool) -> Action {
        if self.done {
            return Action::Continue;
        }
        // Only the edge's own short request comes here, so this is never much.
        let mut request = host::bytes(BufferType::DownstreamData, 0, size);
        let Some(line_end) = memmem::find(&request, b"\r\n") else {
            return if end { Action::Continue } else { Action::Pause };
        };
        if let Some([.., b'1', b'.', minor]) = request.get_mut(..line_end) {
            *minor = b'0';
            host::replace_bytes(BufferType::DownstreamData, &request);
        }
        self.done = true;
        Action::Continue
    }
}
