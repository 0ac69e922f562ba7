//! The SDK's three kinds of context, each handing its callbacks to a filter.

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{Action, ContextType};

use crate::filters::{HttpRole, NetworkRole, Plugin, Proceed};

struct HttpAdapter(Box<dyn HttpRole>);

struct NetworkAdapter(Box<dyn NetworkRole>);

fn action(proceed: Proceed) -> Action {
    if proceed == Proceed::Continue { Action::Continue } else { Action::Pause }
}

impl Context for Plugin {
    fn on_http_call_response(&mut self, token: u32, header_count: usize, size: usize, _: usize) {
        self.callout_ended(token, header_count, size);
    }

    fn on_done(&mut self) -> bool {
        self.retire()
    }
}

impl RootContext for Plugin {
    fn on_configure(&mut self, size: usize) -> bool {
        self.configure(size)
    }

    fn on_tick(&mut self) {
        self.tick();
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.is_network_filter() { ContextType::StreamContext } else { ContextType::HttpContext })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(HttpAdapter(self.new_stream(id))))
    }

    fn create_stream_context(&self, id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(NetworkAdapter(self.new_connection(id))))
    }
}

/// The SDK gives a callout's reply to the context whose callback was running when it was made, and not to its root.
fn lane_callout_ended(token: u32) {
    super::VM.with(|vm| vm.lane_callout_ended(token));
}

impl Context for HttpAdapter {
    fn on_http_call_response(&mut self, token: u32, _: usize, _: usize, _: usize) {
        lane_callout_ended(token);
    }

    fn on_done(&mut self) -> bool {
        self.0.on_done();
        true
    }
}

impl HttpContext for HttpAdapter {
    fn on_http_request_headers(&mut self, _: usize, end: bool) -> Action {
        action(self.0.on_request_headers(end))
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        action(self.0.on_request_body(size, end))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        action(self.0.on_request_trailers())
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        action(self.0.on_response_headers(end))
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        action(self.0.on_response_body(size, end))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        action(self.0.on_response_trailers())
    }

    fn on_log(&mut self) {
        self.0.on_log();
    }
}

impl Context for NetworkAdapter {
    fn on_http_call_response(&mut self, token: u32, _: usize, _: usize, _: usize) {
        lane_callout_ended(token);
    }

    fn on_done(&mut self) -> bool {
        self.0.on_close();
        true
    }
}

impl StreamContext for NetworkAdapter {
    fn on_new_connection(&mut self) -> Action {
        self.0.on_open();
        Action::Continue
    }

    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        action(self.0.on_downstream_data(size))
    }

    fn on_upstream_data(&mut self, size: usize, _: bool) -> Action {
        action(self.0.on_upstream_data(size))
    }
}
