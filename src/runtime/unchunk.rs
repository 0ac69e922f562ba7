//! The unchunk role, a network filter on the relay listener: makes each request HTTP/1.0.
//!
//! The reply is then ended by closing the connection, so a provider's reset in mid-stream reaches the edge as a clean
//! end of body, to which it can still append.

use std::rc::Rc;

use memchr::memmem;

use super::host::{Buffer, Host};
use super::role::{NetworkRole, Proceed};

pub struct Unchunk {
    host: Rc<dyn Host>,
    done: bool,
}

impl Unchunk {
    pub fn new(host: Rc<dyn Host>) -> Self {
        Self { host, done: false }
    }
}

impl NetworkRole for Unchunk {
    fn on_downstream_data(&mut self, size: usize, end: bool) -> Proceed {
        if self.done {
            return Proceed::Continue;
        }
        // Only the edge's own short request comes here, so this is never much.
        let mut request = self.host.bytes(Buffer::Downstream, 0, size);
        let Some(line_end) = memmem::find(&request, b"\r\n") else {
            return if end { Proceed::Continue } else { Proceed::Pause };
        };
        if let Some([.., b'1', b'.', minor]) = request.get_mut(..line_end) {
            *minor = b'0';
            self.host.replace_bytes(Buffer::Downstream, &request);
        }
        self.done = true;
        Proceed::Continue
    }
}
