//! The SSE framer, the gate, the forwarder and resuming. Input: the API, the size of the pieces, and a stream.

#![no_main]

use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox::stream::compat::{Forwarder, Gate};
use fusebox::stream::decoder::{Flow, Opening};
use fusebox_fuzz::{TARGETS, api, has_error, is_object, request, sound_events, tree};

fn read(request: &Request, stream: &[u8], size: usize) -> (Opening, Forwarder, Vec<String>) {
    let provider = &TARGETS[0].provider;
    let (mut gate, mut forwarder) = (Gate::new(request.api()), Forwarder::new(request, true));
    let (mut opening, mut forwarded) = (Opening::Waiting, Vec::new());
    for piece in stream.chunks(size).chain([&[][..]]) {
        opening = gate.feed(provider, piece, piece.is_empty());
        let changed = forwarder.feed(provider, piece, piece.is_empty(), &|usage| Some(usage.total()));
        forwarded.extend_from_slice(changed.as_deref().unwrap_or(piece));
    }
    assert!(gate.error_body().is_empty() || is_object(gate.error_body()));
    (opening, forwarder, sound_events(&forwarded))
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
    let (opening, forwarder, events) = read(&request, stream, usize::MAX);
    assert!(opening != Opening::Waiting && forwarder.flow() != Flow::Running);
    assert!(!events.iter().any(|data| has_error(data.as_bytes())));

    let (split_opening, split, split_events) = read(&request, stream, usize::from(size % 32) + 1);
    assert_eq!((opening, forwarder.flow(), forwarder.usage()), (split_opening, split.flow(), split.usage()));
    assert_eq!(events, split_events);

    let Some(sent) = forwarder.sent().filter(|_| request.api() == Api::Chat) else { return };
    assert!(text_in(&events).is_none_or(|text| text == sent.text()));
    let target = &TARGETS[usize::from(*size) % TARGETS.len()];
    assert!(is_object(&request.body_for(target, Some(sent))));
    // The stream's second half stands in for the other target's reply.
    let reply = [&stream[stream.len() / 2..], b"\n\ndata: [DONE]\n\n"].concat();
    if let Ok(rest) = forwarder.rest(&request, target, 200, &Vec::new(), &reply, 0) {
        assert_eq!(sound_events(&forwarder.splice(&rest, Some(1))).last().unwrap(), "[DONE]");
    }
});
