//! Whether a whole reply is an answer.

use super::headers::is_compressed;
use super::json::Json;
use super::usage::Meter;
use super::{Failure, Headers, Request, Usage, api};
use crate::config::Provider;

/// A rough figure for prose, less the JSON around it.
const TEXT_BYTES_PER_COMPRESSED_BYTE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Answer(Usage),
    Failed(Failure),
}

pub fn judge(
    request: &Request,
    provider: &Provider,
    status: u16,
    headers: &Headers,
    body: &[u8],
    unix_ms: u64,
) -> Verdict {
    let failed =
        |error: &[u8]| Verdict::Failed(Failure::read(provider, request.api(), status, headers, error, unix_ms));
    let compressed = is_compressed(headers);
    if !(200..300).contains(&status) {
        return failed(if compressed { &[] } else { body });
    }
    let mut meter = Meter::new(request.api());
    // The simple API's reply is made from the text, so there a compressed one is of no use.
    if compressed && !body.is_empty() && !request.is_simple() {
        meter.saw_output(body.len().saturating_mul(TEXT_BYTES_PER_COMPRESSED_BYTE));
    } else {
        match Json::from_bytes(body).and_then(|reply| api::read_reply(request.api(), reply)) {
            Some(api::Reading { error: Some(error), .. }) => return failed(error.raw().as_bytes()),
            Some(reading) if reading.is_output() => reading.measure(&mut meter),
            // Some proxies put an error of their own shape in a 200. Only a configured rule can tell what it means.
            _ => return Verdict::Failed(Failure::without_answer(provider, status, body)),
        }
    }
    Verdict::Answer(meter.usage(|| request.estimated_input_tokens()))
}
