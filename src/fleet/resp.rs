//! Redis commands inside an HTTP callout, which is the only kind of call that a filter can make.
//!
//! The request's body is a pipeline of commands, and the response's body is their replies.

use memchr::memmem;
use redis_protocol::resp2::decode::{decode, decode_range};
use redis_protocol::resp2::encode::encode_borrowed;
pub(crate) use redis_protocol::resp2::types::OwnedFrame as Frame;
use redis_protocol::resp2::types::{BorrowedFrame, RangeFrame};

/// Far above the largest sync.
const LONGEST_MESSAGE: usize = 8 << 20;
/// The library reads an array by recursion without a limit, and a stack overflow is a trap.
const DEEPEST_ARRAY: usize = 16;
const NOT_RESP: &str = "the reply is not RESP";

pub(crate) fn push_command(pipeline: &mut Vec<u8>, words: &[&[u8]]) {
    let words: Vec<BorrowedFrame> = words.iter().map(|word| BorrowedFrame::BulkString(word)).collect();
    let command = BorrowedFrame::Array(&words);
    let mut bytes = vec![0; command.encode_len(false)];
    if encode_borrowed(&mut bytes, &command, false).is_ok() {
        pipeline.append(&mut bytes);
    }
}

/// The last reply of a pipeline, or its first error.
pub fn last_reply(mut replies: &[u8]) -> Result<Frame, String> {
    count_frames(replies).map_err(|Garbled| NOT_RESP)?;
    loop {
        let (frame, length) = decode(replies).ok().flatten().ok_or(NOT_RESP)?;
        replies = replies.get(length..).unwrap_or_default();
        match frame {
            Frame::Error(error) => return Err(error),
            frame if replies.is_empty() => return Ok(frame),
            _ => {}
        }
    }
}

/// The peer does not speak the protocol, and the connection must end.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbled;

/// One connection's translation. Both methods take what has arrived and return what to send on.
#[derive(Default)]
pub struct RedisCodec {
    request: Vec<u8>,
    replies: Vec<u8>,
    commands: usize,
}

impl RedisCodec {
    pub fn to_redis(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Garbled> {
        append(&mut self.request, bytes)?;
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) = head.parse(&self.request).map_err(|_| Garbled)? else {
            return Ok(Vec::new());
        };
        let length = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let length: usize = length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).ok_or(Garbled)?;
        if self.request.len() - start < length {
            return Ok(Vec::new());
        }
        let pipeline = std::mem::take(&mut self.request).split_off(start);
        (self.commands, _) = count_frames(&pipeline)?;
        Ok(pipeline)
    }

    pub fn to_caller(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Garbled> {
        append(&mut self.replies, bytes)?;
        // Redis may hang up after an error, so the replies that follow one are not waited for.
        let (count, failed) = count_frames(&self.replies)?;
        if count < self.commands.max(1) && !failed {
            return Ok(Vec::new());
        }
        let connection = if failed { "connection: close\r\n" } else { "" };
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n{connection}\r\n", self.replies.len());
        Ok([head.into_bytes(), std::mem::take(&mut self.replies)].concat())
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Garbled> {
    (buffer.len() + bytes.len() <= LONGEST_MESSAGE).then(|| buffer.extend_from_slice(bytes)).ok_or(Garbled)
}

/// The whole frames, and whether one is an error.
fn count_frames(mut bytes: &[u8]) -> Result<(usize, bool), Garbled> {
    let mut count = 0;
    let mut failed = false;
    // For each open array, how many items are still to come.
    let mut unread: Vec<u64> = Vec::new();
    while let Some((token, length)) = next_frame_start(bytes)? {
        bytes = bytes.get(length..).unwrap_or_default();
        match token {
            FrameStart::Array(_) if unread.len() == DEEPEST_ARRAY => return Err(Garbled),
            FrameStart::Array(items) => unread.push(items),
            FrameStart::Value { is_error } => {
                failed |= is_error && unread.is_empty();
                while unread.pop_if(|items| *items == 1).is_some() {}
                match unread.last_mut() {
                    Some(items) => *items -= 1,
                    None => count += 1,
                }
            }
        }
    }
    Ok((count, failed))
}

enum FrameStart {
    /// The start of an array with this many items, at least one.
    Array(u64),
    Value {
        is_error: bool,
    },
}

/// The next token and its length, if all of it has arrived.
fn next_frame_start(bytes: &[u8]) -> Result<Option<(FrameStart, usize)>, Garbled> {
    if let Some(rest) = bytes.strip_prefix(b"*") {
        let Some(digits) = memmem::find(rest, b"\r\n").and_then(|end| rest.get(..end)) else { return Ok(None) };
        if let Some(items @ 1..) = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()) {
            return Ok(Some((FrameStart::Array(items), digits.len() + 3)));
        }
    }
    let frame = decode_range(bytes).map_err(|_| Garbled)?;
    Ok(frame.map(|(frame, length)| (FrameStart::Value { is_error: matches!(frame, RangeFrame::Error(_)) }, length)))
}
