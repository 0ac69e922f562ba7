//! One HTTP stream as Envoy's filter manager runs it: what a role that pauses holds back, and what passes.

use std::rc::Rc;

use fusebox::filters::{Buffer, HeaderMap, HttpRole, Plugin, Proceed};
use fusebox::syntax::http::Headers;
use fusebox::syntax::message::{Outbound, Reply, pair};

use super::host::FakeHost;

/// A part of a response, on its way from a provider to a client.
#[derive(Clone)]
pub enum Part {
    Head(Headers),
    /// With whether it is the last.
    Body(Vec<u8>, bool),
    Reset,
}

pub fn reply_parts(Reply { status, mut headers, body }: Reply) -> Vec<Part> {
    headers.push(pair(":status", status.to_string()));
    vec![Part::Head(headers), Part::Body(body, true)]
}

/// An answer in Envoy's own words.
pub fn envoy_reply(status: u16, text: &str) -> Vec<Part> {
    reply_parts(Reply { status, headers: Vec::new(), body: text.into() })
}

pub struct HttpStream {
    pub id: u32,
    /// The plugin that made the role.
    pub root: u32,
    host: Rc<FakeHost>,
    role: Box<dyn HttpRole>,
    /// The role has been shown response headers, after which a local reply skips it.
    pub has_response: bool,
    pub has_sent_head: bool,
    has_end: bool,
}

impl HttpStream {
    pub fn new(host: &Rc<FakeHost>, root: u32, plugin: &Plugin) -> Self {
        let id = host.new_context();
        let role = host.call(id, || plugin.new_stream(id));
        Self { id, root, host: Rc::clone(host), role, has_response: false, has_sent_head: false, has_end: false }
    }

    /// Returns the request that goes to the router, unless the role holds it.
    pub fn receive_request(&mut self, Outbound { headers, body }: Outbound) -> Option<Outbound> {
        let size = body.len();
        self.host.data(self.id, |data| data.maps.insert(HeaderMap::Request, headers));
        assert_eq!(self.host.filter(self.id, || self.role.on_request_headers(false)), Proceed::Pause);
        if size == 0 {
            return None;
        }
        self.host.data(self.id, |data| data.buffers.insert(Buffer::Request, body));
        (self.host.filter(self.id, || self.role.on_request_body(size, true)) == Proceed::Continue)
            .then(|| self.resume_request())
    }

    pub fn resume_request(&mut self) -> Outbound {
        self.host.data(self.id, |data| Outbound {
            headers: data.maps.remove(&HeaderMap::Request).expect("a request was resumed twice"),
            body: data.buffers.remove(&Buffer::Request).unwrap(),
        })
    }

    /// Returns what passes the role.
    pub fn receive(&mut self, part: Part) -> Vec<Part> {
        let proceed = match part {
            Part::Head(headers) => {
                self.has_response = true;
                self.host.data(self.id, |data| data.maps.insert(HeaderMap::Response, headers));
                self.host.filter(self.id, || self.role.on_response_headers(false))
            }
            Part::Body(bytes, end) => {
                self.has_end = end;
                let size = self.host.data(self.id, |data| {
                    let held = data.buffers.entry(Buffer::Response).or_default();
                    held.extend(bytes);
                    held.len()
                });
                self.host.filter(self.id, || self.role.on_response_body(size, end))
            }
            Part::Reset => return vec![Part::Reset],
        };
        if proceed == Proceed::Continue { self.resume_response() } else { Vec::new() }
    }

    pub fn resume_response(&mut self) -> Vec<Part> {
        let (head, body) = self
            .host
            .data(self.id, |data| (data.maps.remove(&HeaderMap::Response), data.buffers.remove(&Buffer::Response)));
        assert!(head.is_some() || body.is_some(), "a response that was not paused was resumed");
        self.has_sent_head = true;
        head.map(Part::Head).into_iter().chain(body.map(|body| Part::Body(body, self.has_end))).collect()
    }

    /// A reply that does not come from upstream.
    pub fn reply_locally(&mut self, parts: Vec<Part>) -> Vec<Part> {
        match (self.has_sent_head, self.has_response) {
            (true, _) => vec![Part::Reset],
            (false, true) => parts,
            (false, false) => parts.into_iter().flat_map(|part| self.receive(part)).collect(),
        }
    }

    pub fn set_details(&self, details: &str) {
        self.host.data(self.id, |data| data.properties.insert("response.code_details".to_owned(), details.into()));
    }

    /// Returns the access-log line.
    pub fn end(mut self) -> Option<Vec<u8>> {
        self.host.call(self.id, || {
            self.role.on_log();
            self.role.on_done();
        });
        self.host.delete(self.id).log_line
    }
}
