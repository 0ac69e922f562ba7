//! The callbacks that a role gets for one of Envoy's streams or connections.

/// Whether Envoy goes on with what it has just shown the filter, or holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proceed {
    Continue,
    Pause,
}

/// A body's `size` is that of all that Envoy holds, and not only of the new piece.
pub trait HttpRole {
    fn on_request_headers(&mut self, _end: bool) -> Proceed {
        Proceed::Continue
    }

    fn on_request_body(&mut self, _size: usize, _end: bool) -> Proceed {
        Proceed::Continue
    }

    fn on_request_trailers(&mut self) -> Proceed {
        Proceed::Continue
    }

    fn on_response_headers(&mut self, end: bool) -> Proceed;

    fn on_response_body(&mut self, size: usize, end: bool) -> Proceed;

    fn on_response_trailers(&mut self) -> Proceed {
        Proceed::Continue
    }

    fn on_log(&mut self) {}

    fn on_done(&mut self) {}
}

pub trait NetworkRole {
    fn on_open(&mut self) {}

    fn on_downstream_data(&mut self, size: usize) -> Proceed;

    fn on_upstream_data(&mut self, _size: usize) -> Proceed {
        Proceed::Continue
    }

    fn on_close(&mut self) {}
}
