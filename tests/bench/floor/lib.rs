//! A filter that only moves bytes, in Fusebox's own `envoy.yaml` and on the ways that Fusebox's bytes take.

mod stream;
mod whole;

use proxy_wasm::traits::{Context, HttpContext, RootContext, StreamContext};
use proxy_wasm::types::{Action, ContextType};

/// Sends a request to the benchmark's first provider.
const TO_PROVIDER: (&str, &str) = ("x-fusebox-cluster", "a");

#[derive(Default)]
struct Floor {
    role: Vec<u8>,
}

impl Context for Floor {}

impl RootContext for Floor {
    fn on_configure(&mut self, _: usize) -> bool {
        self.role = self.get_property(vec!["plugin_root_id"]).unwrap_or_default();
        true
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(if self.role == b"pipe" { ContextType::StreamContext } else { ContextType::HttpContext })
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(match self.role.as_slice() {
            b"edge" => Box::new(whole::Edge { id, is_stream: false }),
            b"lane" => Box::new(stream::Lane { id, pipe: 0 }),
            _ => Box::new(whole::Hold),
        })
    }

    fn create_stream_context(&self, id: u32) -> Option<Box<dyn StreamContext>> {
        Some(Box::new(stream::Pipe { id }))
    }
}

fn pause_if(pauses: bool) -> Action {
    if pauses { Action::Pause } else { Action::Continue }
}

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Floor::default()));
}}
