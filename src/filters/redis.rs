//! The redis role, a network filter before `tcp_proxy`: takes the HTTP off a callout, and puts it on Redis's reply.

use std::rc::Rc;

use super::host::{Buffer, Host};
use super::role::{NetworkRole, Proceed};
use crate::fleet::{Garbled, RedisCodec};

pub(crate) struct Redis {
    host: Rc<dyn Host>,
    codec: RedisCodec,
}

impl Redis {
    pub(crate) fn new(host: Rc<dyn Host>) -> Self {
        Self { host, codec: RedisCodec::default() }
    }
}

impl NetworkRole for Redis {
    fn on_downstream_data(&mut self, size: usize) -> Proceed {
        let commands = self.codec.to_redis(&self.host.bytes(Buffer::Downstream, 0, size));
        self.host.replace_bytes(Buffer::Downstream, &commands.unwrap_or_default());
        Proceed::Continue
    }

    fn on_upstream_data(&mut self, size: usize) -> Proceed {
        const GARBLED: &[u8] = b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
        let response = self.codec.to_caller(&self.host.bytes(Buffer::Upstream, 0, size));
        self.host.replace_bytes(Buffer::Upstream, &response.unwrap_or_else(|Garbled| GARBLED.to_vec()));
        Proceed::Continue
    }
}
