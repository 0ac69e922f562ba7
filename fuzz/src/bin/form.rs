//! The reader and the writer of forms. Input: a body whose boundary is `X`.

#![no_main]

use fusebox::api::facts::Operation;
use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox_fuzz::{TARGETS, body_for};

fn read(content_type: &str, body: Vec<u8>) -> Result<Request, String> {
    Request::parse_form((Api::Transcriptions, Operation::Generate), content_type, body, None)
}

fn count(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).filter(|window| *window == wanted).count()
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let request = match read("multipart/form-data; boundary=X", body.to_vec()) {
        Ok(request) => request,
        Err(message) => return assert!(!message.is_empty() && message.len() < 200, "{message}"),
    };
    // In the gateway the boundary is random. Here the fuzzer can find it.
    if count(body, b"fusebox") > 0 {
        return;
    }
    let content_type = request.form_type().unwrap();
    let sent = body_for(&request, &TARGETS[0], None);
    assert!(sent.len() <= 8 * body.len() + 200);

    // Whatever a provider's parser takes for a part, only one is the model.
    let boundary = content_type.split_once('=').unwrap().1;
    let of_model = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"model\"");
    assert_eq!(count(&sent, format!("{of_model}\r\n\r\nm\r\n--").as_bytes()), 1);
    assert_eq!(count(&sent, of_model.as_bytes()), 1);
    let parts = count(&sent, boundary.as_bytes()) - 1;
    assert!(
        parts <= count(body, b"--X") && parts == count(&sent, format!("{boundary}\r\nContent-Disposition:").as_bytes())
    );

    // Escapes may take a label past its limit.
    match read(&content_type, sent.clone()) {
        Ok(again) => {
            assert_eq!((again.model(), again.is_stream()), (Some("m"), request.is_stream()));
            assert_eq!(body_for(&again, &TARGETS[0], None), sent);
        }
        Err(message) => assert!(message.contains("1024 bytes"), "{message}"),
    }
});
