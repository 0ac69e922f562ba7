//! The redis role, a network filter before `tcp_proxy`: takes the HTTP off a callout, and puts it on Redis's reply.

use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType};

use super::host;
use crate::wire::resp::{Garbled, Tunnel};

#[derive(Default)]
pub struct Redis(Tunnel);

impl Context for Redis {}

impl StreamContext for Redis {
    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        let commands = self.0.to_redis(&host::bytes(BufferType::DownstreamData, 0, size));
        host::replace_bytes(BufferType::DownstreamData, &commands.unwrap_or_default());
        Action::Continue
    }

    fn on_upstream_data(&mut self, size: usize, _: bool) -> Action {
        const GARBLED: &[u8] = b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
        let response = self.0.to_caller(&host::bytes(BufferType::UpstreamData, 0, size));
        host::replace_bytes(BufferType::UpstreamData, &response.unwrap_or_else(|Garbled| GARBLED.to_vec()));
        Action::Continue
    }
}
