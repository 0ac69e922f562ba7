//! The reader of whole replies, failures and retry hints. Input: the API, a status, a line with a hint, and a body.

#![no_main]

use fusebox::api::facts::Operation;
use fusebox::config::Fault;
use fusebox::stream::decoder::Verdict;
use fusebox_fuzz::{NOW, TARGETS, api, decoder_for, has_error, is_object, request, sound_events, tree, without_bom};

const HINTS: [&str; 5] =
    ["retry-after", "retry-after-ms", "x-ms-retry-after-ms", "x-ratelimit-reset-tokens", "x-ratelimit-reset"];
const STATUSES: [u16; 10] = [200, 400, 401, 402, 403, 404, 413, 429, 500, 503];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, status, rest @ ..] = input else { return };
    let Some(line_end) = rest.iter().position(|byte| *byte == b'\n') else { return };
    let (hint, body) = (&rest[..line_end], &rest[line_end + 1..]);
    let status = STATUSES[usize::from(status.wrapping_sub(b'0')) % STATUSES.len()];
    let name = HINTS[usize::from(*choice) / 10 % HINTS.len()];
    let headers = [(name, hint), ("x-ratelimit-remaining", b"0"), ("x-ratelimit-remaining-tokens", b"0")];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.to_vec())).to_vec();
    let request = request(api(*choice), true, true);
    let read = |body: &[u8]| {
        decoder_for(&request, &TARGETS[0]).read_whole(&request, &TARGETS[0].provider, status, &headers, body, NOW)
    };

    let json = without_bom(body);
    match read(body) {
        Verdict::Answer(usage) => {
            assert!(status == 200 && is_object(json) && !has_error(json));
            assert!(usage.total() < 1 << 32);
            sound_events(&request.protocol().as_stream(body, Operation::Generate).unwrap_or_default());
        }
        Verdict::Failed(failure) => {
            assert_ne!(failure.retry_after, Some(0));
            assert!(status != 401 || matches!(failure.fault, Fault::Auth | Fault::Quota));
            assert!(status < 500 || failure.fault != Fault::CallerError);
        }
    }

    // How a provider lays its JSON out does not change what an error means.
    let Some(error) = tree(json).filter(|tree| tree.is_object() && status != 200) else { return };
    let (compact, pretty) = (error.to_string(), format!("{error:#}"));
    if pretty.len() < 16 << 10 {
        assert_eq!(read(compact.as_bytes()), read(pretty.as_bytes()));
    }
});
