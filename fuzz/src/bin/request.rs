//! The request parser and the JSON splicer. Input: the API and a body.

#![no_main]

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox_fuzz::{TARGETS, api, body_for, is_object, tree, without_bom};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let json = without_bom(body);
    let request = match Request::parse(api(*choice), Operation::Generate, body.to_vec()) {
        Ok(request) => request,
        Err(message) => return assert!(!is_object(json) || !message.contains("JSON"), "{message}"),
    };
    assert!(is_object(json));
    assert!(request.estimated_input_tokens() > 0);
    assert!(request.stored_state().is_none() || request.api() == Api::Responses);
    request.conversation_key();

    let written = tree(json).filter(|_| !request.is_simple());
    for target in TARGETS.iter() {
        let sent = body_for(&request, target, None);
        assert!(is_object(&sent));
        assert_eq!(request.assumed_output_tokens(target) == 0, request.api() == Api::Embeddings);
        let again = Request::parse(request.api(), Operation::Generate, sent.clone());
        // The added fields may take it past the limit on their number.
        if let Ok(again) = again {
            assert_eq!((again.model(), again.is_stream()), (Some("m"), request.is_stream()));
            assert_eq!(body_for(&again, target, None), sent, "a second rewrite changes nothing");
        }
    }

    let Some(mut expected) = written else { return };
    assert_eq!(request.model(), expected["model"].as_str());
    expected["model"] = "m".into();
    let options = &expected["stream_options"];
    let asks_for_usage = request.is_stream() && matches!(request.api(), Api::Chat | Api::Completions);
    if asks_for_usage && (options.is_null() || options.is_object()) {
        expected["stream_options"]["include_usage"] = true.into();
    }
    assert_eq!(tree(&body_for(&request, &TARGETS[0], None)), Some(expected));
});
