//! The SSE framer, a stream's opening, passing through and resuming. Input: the API, the size of the pieces, and a stream.

#![no_main]

use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox::stream::decoder::{Decoder, Flow, Opening};
use fusebox::stream::writer::StreamWriter;
use fusebox_fuzz::{TARGETS, api, body_for, decoder_for, has_error, is_object, request, sound_events, tree};

struct Forwarded {
    opening: Opening,
    decoder: Decoder,
    writer: StreamWriter,
    events: Vec<String>,
}

fn read(request: &Request, stream: &[u8], size: usize) -> Forwarded {
    let target = &TARGETS[0];
    let mut opening_decoder = decoder_for(request, target);
    let mut decoder = decoder_for(request, target);
    let mut writer = StreamWriter::new(request, true);
    let mut opening = Opening::Waiting;
    let mut received = Vec::new();
    for piece in stream.chunks(size).chain([&[][..]]) {
        let end = piece.is_empty();
        opening = opening_decoder.read_opening(&target.provider, piece, end);
        let changed =
            writer.forward(&mut decoder, request, &target.provider, piece, end, &|usage, _| Some(usage.total()));
        received.extend_from_slice(changed.as_deref().unwrap_or(piece));
    }
    assert!(opening_decoder.error_body().is_empty() || is_object(opening_decoder.error_body()));
    Forwarded { opening, decoder, writer, events: sound_events(&received) }
}

/// `None` where the chunks are not of the ordinary shape.
fn text_in(events: &[String]) -> Option<String> {
    let text = |data: &String| {
        let chunk = tree(data.as_bytes())?;
        let [choice] = &chunk["choices"].as_array()?[..] else { return None };
        choice["delta"]["content"].as_str().filter(|_| choice["message"].is_null()).map(str::to_owned)
    };
    events.iter().map(text).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, size, stream @ ..] = input else { return };
    let request = request(api(*choice), true, size % 2 == 0);
    let Forwarded { opening, decoder, mut writer, events } = read(&request, stream, usize::MAX);
    assert!(opening != Opening::Waiting && decoder.flow() != Flow::Running);
    assert!(!events.iter().any(|data| has_error(data.as_bytes())));

    let split = read(&request, stream, usize::from(size % 32) + 1);
    assert_eq!((opening, decoder.flow()), (split.opening, split.decoder.flow()));
    assert_eq!(decoder.usage(&request), split.decoder.usage(&request));
    assert_eq!(events, split.events);

    let Some(sent) = writer.sent().filter(|_| request.api() == Api::Chat) else { return };
    assert!(text_in(&events).is_none_or(|text| text == sent.text()));
    let target = &TARGETS[usize::from(*size) % TARGETS.len()];
    assert!(is_object(&body_for(&request, target, Some(sent))));

    // The stream's second half stands in for the other target's reply.
    let reply = [&stream[stream.len() / 2..], b"\n\ndata: [DONE]\n\n"].concat();
    writer.interrupt(&decoder, &decoder.usage(&request));
    let mut next = decoder_for(&request, target);
    let rest = writer.forward(&mut next, &request, &target.provider, &reply, true, &|_, _| Some(1)).unwrap();
    let is_ended = sound_events(&rest).last().is_some_and(|data| data == "[DONE]");
    assert_eq!(is_ended, next.flow() == Flow::Finished);
});
