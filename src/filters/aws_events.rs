//! The aws-events role, an upstream filter on Bedrock's clusters. Past it, every carrier sees an ordinary stream of SSE.

use std::rc::Rc;

use super::host::{Buffer, HeaderMap, Host};
use super::role::{HttpRole, Proceed};
use crate::stream::aws_events::AwsEvents;

pub(crate) struct AwsEventsRole {
    host: Rc<dyn Host>,
    events: Option<AwsEvents>,
}

impl AwsEventsRole {
    pub(crate) fn new(host: Rc<dyn Host>) -> Self {
        Self { host, events: None }
    }
}

impl HttpRole for AwsEventsRole {
    fn on_response_headers(&mut self, _: bool) -> Proceed {
        self.events = AwsEvents::of(&self.host.headers(HeaderMap::Response));
        if self.events.is_some() {
            self.host.set_response_header("content-type", b"text/event-stream");
            self.host.remove_response_header("content-length");
        }
        Proceed::Continue
    }

    fn on_response_body(&mut self, size: usize, _: bool) -> Proceed {
        if let Some(events) = &mut self.events {
            self.host.replace_bytes(Buffer::Response, &events.feed(&self.host.bytes(Buffer::Response, 0, size)));
        }
        Proceed::Continue
    }
}
