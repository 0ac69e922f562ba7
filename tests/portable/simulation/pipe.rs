//! The pipe listener: pooled connections whose filter's bytes are echoed back, and read as HTTP/1.1 responses.

use fusebox::filters::{Buffer, NetworkRole, Proceed};
use fusebox::syntax::message::{Outbound, pair};

use super::envoy::{Effect, Envoy, Event};
use super::stream::Part;

pub struct PipeConnection {
    role: Box<dyn NetworkRole>,
    /// The stream that waits for the response. `None` while the connection is in the pool.
    stream: Option<u32>,
}

pub fn serialize(request: &Outbound) -> Vec<u8> {
    let fields = request.headers.iter().filter(|(name, _)| !name.starts_with(':'));
    let lines = fields.flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat());
    [b"POST / HTTP/1.1\r\n".to_vec(), lines.collect(), b"\r\n".to_vec(), request.body.clone()].concat()
}

/// The role writes only whole heads and whole chunks.
fn parse(mut bytes: &[u8]) -> Vec<Part> {
    let (mut parts, mut fields) = (Vec::new(), [httparse::EMPTY_HEADER; 32]);
    if bytes.starts_with(b"HTTP/") {
        let mut head = httparse::Response::new(&mut fields);
        bytes = &bytes[head.parse(bytes).unwrap().unwrap()..];
        let headers = head.headers.iter().map(|header| pair(header.name, header.value));
        parts.push(Part::Head(headers.chain([pair(":status", head.code.unwrap().to_string())]).collect()));
        if let Some(length) = head.headers.iter().find(|header| header.name == "content-length") {
            assert_eq!(length.value, bytes.len().to_string().as_bytes());
            parts.push(Part::Body(bytes.to_vec(), true));
            return parts;
        }
    }
    while !bytes.is_empty() {
        let (start, size) = httparse::parse_chunk_size(bytes).unwrap().unwrap();
        let (chunk, after) = bytes[start..].split_at(size as usize);
        parts.push(Part::Body(chunk.to_vec(), size == 0));
        bytes = after.strip_prefix(b"\r\n").unwrap();
    }
    parts
}

impl Envoy {
    pub(super) fn open_pipe(&mut self, stream: u32, request: Vec<u8>) {
        if !self.streams.contains_key(&stream) {
            return;
        }
        let pooled = self.pipes.iter().find(|(_, pipe)| pipe.stream.is_none()).map(|(id, _)| *id);
        let id = pooled.unwrap_or_else(|| {
            let id = self.host.new_context();
            self.pipes.insert(id, PipeConnection { role: self.new_pipe_role(id), stream: None });
            id
        });
        let pipe = self.pipes.get_mut(&id).unwrap();
        pipe.stream = Some(stream);
        // The last byte comes by itself, as it may in Envoy.
        for piece in <[&[u8]; 2]>::from(request.split_at(request.len() - 1)) {
            let size = self.host.data(id, |data| {
                let held = data.buffers.entry(Buffer::Downstream).or_default();
                held.extend(piece);
                held.len()
            });
            assert_eq!(self.host.call(id, || pipe.role.on_downstream_data(size)), Proceed::Pause);
        }
    }

    pub(super) fn echo(&mut self, id: u32) {
        let Some(pipe) = self.pipes.get_mut(&id) else { return };
        for part in parse(&self.host.data(id, |data| data.buffers.insert(Buffer::Downstream, Vec::new()).unwrap())) {
            let stream = pipe.stream.expect("bytes were written to a connection in the pool");
            pipe.stream.take_if(|_| matches!(part, Part::Body(_, true)));
            self.effects.push(Effect::After(0, Event::Piped(stream, part)));
        }
    }

    /// A connection whose response is unfinished cannot be used again.
    pub(super) fn close_pipe_of(&mut self, stream: u32) {
        for (id, mut pipe) in self.pipes.extract_if(.., |_, pipe| pipe.stream == Some(stream)) {
            self.host.call(id, || pipe.role.on_close());
            self.host.delete(id);
        }
    }
}
