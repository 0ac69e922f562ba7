//! A filter that only moves a whole request's bytes, in Fusebox's own `envoy.yaml`.

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};

/// The benchmark's first provider.
const CLUSTER: &str = "a";

#[derive(Clone, Copy)]
struct Floor {
    /// Otherwise it plays `hold`.
    is_edge: bool,
}

impl Context for Floor {}

impl RootContext for Floor {
    fn on_configure(&mut self, _: usize) -> bool {
        self.is_edge = self.get_property(vec!["plugin_root_id"]).is_some_and(|role| role == b"edge");
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(*self))
    }
}

impl HttpContext for Floor {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        pause_if(self.is_edge)
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        if self.is_edge && end {
            let headers = self.get_http_request_headers();
            self.set_http_request_headers(borrowed(&headers).chain([("x-fusebox-cluster", CLUSTER)]).collect());
            self.set_http_request_body(0, size, &self.get_http_request_body(0, size).unwrap_or_default());
        }
        pause_if(self.is_edge && !end)
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Action {
        pause_if(!end)
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Action {
        if self.is_edge && end {
            self.set_http_response_headers(borrowed(&self.get_http_response_headers()).collect());
            std::hint::black_box(self.get_http_response_body(0, size));
        }
        pause_if(!end)
    }
}

fn pause_if(pauses: bool) -> Action {
    if pauses { Action::Pause } else { Action::Continue }
}

fn borrowed(headers: &[(String, String)]) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Floor { is_edge: false }));
}}
