//! The pipe role, a network filter before Envoy's `echo`: lends its connection to the exchange that a request names.
//!
//! An HTTP filter can write only inside a body callback. Envoy keeps a paused network filter's buffer, so whatever is
//! appended to it later, from any callback, is echoed back to the router as the response.

use std::rc::Rc;

use super::callback::Callback;
use super::host::Buffer;
use super::pipe_writer::refusal;
use super::role::{NetworkRole, Proceed};
use super::vm::Vm;
use crate::exchange::{EXCHANGE_HEADER, PIPE_REQUEST_BODY};

/// The edge sends six headers, and the routes of a shared listener may add their own.
const MOST_HEADERS: usize = 128;

pub(crate) struct Pipe {
    vm: Rc<Vm>,
    id: u32,
    /// The latest exchange. The router uses a connection again once a response is complete.
    exchange: Option<u64>,
}

impl Pipe {
    pub(crate) fn new(vm: Rc<Vm>, id: u32) -> Self {
        Self { vm, id, exchange: None }
    }
}

impl NetworkRole for Pipe {
    /// It always pauses, since Envoy forgets the buffer of a filter that continues.
    fn on_downstream_data(&mut self, size: usize) -> Proceed {
        let host = &self.vm.host;
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let bytes = host.bytes(Buffer::Downstream, 0, size);
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes) {
            Ok(httparse::Status::Partial) => return Proceed::Pause,
            Ok(httparse::Status::Complete(head)) if size < head + PIPE_REQUEST_BODY.len() => return Proceed::Pause,
            _ => host.replace_bytes(Buffer::Downstream, &[]),
        };
        let header = |name: &str| Some(request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?.value);
        self.exchange = header(EXCHANGE_HEADER).and_then(|id| str::from_utf8(id).ok()?.parse().ok());
        let opened = self.exchange.and_then(|id| {
            let callback = &mut Callback::new(self.id);
            self.vm.part_with(Some(id)).with(|registry| {
                registry.run(id, callback, |session, cx| {
                    session.exchange.join_trace(header);
                    session.open_pipe(self.id, cx)
                })
            })?
        });
        if opened != Some(true) {
            host.write_downstream(&refusal());
        }
        Proceed::Pause
    }

    fn on_close(&mut self) {
        let Some(id) = self.exchange else { return };
        self.vm
            .part_with(Some(id))
            .with(|registry| registry.session(id).map(|session| session.pipe.forget_connection(self.id)));
    }
}
