//! The formats that wrap other bytes. Input: the format, the size of a piece, and the bytes.

#![no_main]

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fusebox::fleet::{RedisCodec, SyncResult, last_reply};
use fusebox::stream::aws_events::AwsEvents;
use fusebox::syntax::compression::Compression;
use serde_json::json;

const LIMIT: usize = 1 << 20;

/// A frame for each line, since the fuzzer cannot guess checksums.
fn framed(lines: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    for line in lines.split(|byte| *byte == b'\n') {
        let (kind, payload) = match line {
            [b'!', exception @ ..] => ("exception", exception.to_vec()),
            event => ("event", json!({"bytes": STANDARD.encode(event)}).to_string().into()),
        };
        let headers = [(":message-type", kind), (":event-type", "chunk")];
        let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
        write_message_to(&Message::new_from_parts(headers.into(), payload), &mut frames).unwrap();
    }
    frames
}

fn check_aws(frames: &[u8], size: usize) {
    let mut reader = AwsEvents::default();
    let events: Vec<u8> = frames.chunks(size).flat_map(|piece| reader.feed(piece)).collect();
    assert_eq!(AwsEvents::default().feed(frames), events);
    let starts = [&b"event: "[..], b"data: ", b"\n"].into_iter().cycle();
    for (line, start) in events.split_inclusive(|byte| b"\r\n".contains(byte)).zip(starts) {
        assert!(line.starts_with(start));
    }
}

fn check_redis(replies: &[u8], size: usize) {
    let _ = RedisCodec::default().to_redis(replies);
    let reply = last_reply(replies);
    let mut codec = RedisCodec::default();
    let goes_on = replies.chunks(size).any(|piece| codec.to_caller(piece).is_ok_and(|sent| !sent.is_empty()));
    assert!(goes_on || reply.is_err());
    let _ = reply.map(SyncResult::parse);
}

fn check_unpacking(compression: Compression, packed: &[u8]) {
    let body = compression.unpack(packed, LIMIT, |size| size <= LIMIT as u64);
    assert!(body.unwrap_or_default().len() <= LIMIT);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [format, size, bytes @ ..] = input else { return };
    let size = usize::from(*size) + 1;
    match format.wrapping_sub(b'0') % 5 {
        0 => check_aws(bytes, size),
        1 => check_aws(&framed(bytes), size),
        2 => check_redis(bytes, size),
        3 => check_unpacking(Compression::Gzip, bytes),
        _ => check_unpacking(Compression::Zstd, bytes),
    }
});
