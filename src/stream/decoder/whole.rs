//! Decodes a reply that is not a stream.

use serde_json::value::RawValue;

use super::{Decoder, Flow};
use crate::api::facts::Operation;
use crate::api::request::Request;
use crate::config::{Api, Fault, Provider};
use crate::provider::failure::Failure;
use crate::provider::usage::Usage;
use crate::stream::feed::AnswerFeed;
use crate::stream::meaning;
use crate::syntax::fields::object;
use crate::syntax::http::{Headers, has_media_type, is_compressed};
use crate::syntax::json::{Json, quoted};
use crate::translate::answer::{Answer, OnStep};
use crate::translate::reader::{Detail, ReplyReading};

/// A rough figure for prose, less the JSON around it.
const TEXT_BYTES_PER_COMPRESSED_BYTE: usize = 2;

/// Whether a whole reply is an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Answer(Usage),
    Failed(Failure),
}

impl Decoder {
    pub fn read_whole(
        &mut self,
        request: &Request,
        provider: &Provider,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Verdict {
        let is_optional = self.protocol.facts().is_optional;
        let failure_in = |error: &[u8]| Failure::read(provider, is_optional, status, headers, error, unix_ms);
        let compressed = is_compressed(headers);
        if !(200..300).contains(&status) {
            let mut failure = failure_in(if compressed { &[] } else { body });
            // Most servers lack the other operations, and that says nothing about their models.
            if !request.operation().is_for_answer()
                && matches!(status, 404 | 405 | 501)
                && failure.fault != Fault::CallerError
            {
                failure.fault = Fault::UnservedApi;
            }
            return Verdict::Failed(failure);
        }
        if self.is_audio && !body.is_empty() {
            return Verdict::Answer(self.usage(request));
        }
        // A body that is not UTF-8 holds no answer, like any other that is not a JSON object.
        let reply = Json::from_bytes(body).unwrap_or_default();
        if request.operation() == Operation::CountTokens {
            return self.read_count(reply, compressed);
        }
        let must_be_read = self.rules.is_rewritten() || self.rules.must_call;
        // A translation and the simple API's reply are made from the text, so there a compressed one is of no use.
        if compressed && !body.is_empty() && !request.is_simple() && !must_be_read {
            self.counter.saw_output(body.len().saturating_mul(TEXT_BYTES_PER_COMPRESSED_BYTE));
            return Verdict::Answer(self.usage(request));
        }
        let detail = if must_be_read { Detail::Answer } else { Detail::Summary };
        let failure = match meaning::of_reply(&mut *self.reader, detail, reply) {
            Some(ReplyReading { error: Some(error), .. }) => failure_in(error.raw().as_bytes()),
            Some(reading) if reading.is_output() && self.rules.must_call && !reading.settles_forced_call() => {
                self.note(&reading);
                self.flow = Flow::Finished;
                Failure::UNUSABLE
            }
            Some(reading) if reading.is_output() => return self.accept(request, reply, &reading, unix_ms),
            _ if self.is_plain_transcript(request, headers, body) || is_bare_image(request, headers, body) => {
                return Verdict::Answer(self.usage(request));
            }
            None if reply.is_object() => {
                self.is_cut_short = true;
                Failure::without_answer(provider, status, body)
            }
            // Some proxies put an error of their own shape in a 200. Only a configured rule can tell what it means.
            _ => Failure::without_answer(provider, status, body),
        };
        // What a provider has counted, it bills for.
        self.counter.report(reply.get(self.protocol.facts().usage_field));
        Verdict::Failed(failure)
    }

    /// The body decides, since whisper.cpp labels its text as HTML.
    pub(crate) fn is_plain_transcript(&self, request: &Request, headers: &Headers, body: &[u8]) -> bool {
        let start = body.trim_ascii_start();
        let is_page = || has_media_type(headers, "text/html") && start.starts_with(b"<");
        let is_json = || Json::from_bytes(start).and_then(|json| json.try_pick([])).is_some();
        let is_stream = || start.starts_with(b"data:") || start.starts_with(b"event:");
        request.may_get_plain_text(self.rules.format.as_deref()) && !is_page() && !is_json() && !is_stream()
    }

    fn read_count(&mut self, reply: Json, is_compressed: bool) -> Verdict {
        // Bedrock has another name for it.
        if let Some(count) = reply.get("inputTokens").count() {
            self.client_body = Some(format!(r#"{{"input_tokens":{count}}}"#).into());
        } else if !is_compressed && reply.get(self.protocol.facts().count_field).count().is_none() {
            return Verdict::Failed(Failure { fault: Fault::UnservedApi, retry_after: None });
        }
        Verdict::Answer(Usage::default())
    }

    /// Counts an answer, and makes the client's body for it.
    fn accept(&mut self, request: &Request, reply: Json, reading: &ReplyReading, unix_ms: u64) -> Verdict {
        self.note(reading);
        let usage = self.usage(request);
        if self.rules.is_rewritten() {
            let Some(body) = self.translate(request, reading, usage, unix_ms) else {
                return Verdict::Failed(Failure::BROKEN);
            };
            self.client_body = Some(body.into_bytes());
        } else {
            let mut tags = self.rules.tags(reply);
            self.client_body = (!tags.is_empty()).then(|| tags.apply().into_bytes());
        }
        Verdict::Answer(usage)
    }

    /// `None` for an answer that is past its bounds, or that its provider says has failed.
    fn translate(&self, request: &Request, reading: &ReplyReading, usage: Usage, unix_ms: u64) -> Option<String> {
        let mut feed = AnswerFeed::new(&self.rules, request.seed(), None, false);
        let mut answer = Answer::default();
        answer.unix_seconds = unix_ms / 1000;
        request.prepare(&mut answer);
        let ignore: OnStep = &mut |_, _| {};
        feed.add(reading, &mut answer, ignore).ok()?;
        feed.flush(&mut answer, ignore).ok()?;
        answer.end(usage, self.counter.reasoning_tokens(), None, ignore);
        Some(request.protocol().translator()?.write_reply(&answer))
    }

    /// What the client gets for the answer that `read_whole` read. `None` where that is the provider's own bytes.
    pub fn take_client_body(&mut self) -> Option<Vec<u8>> {
        self.client_body.take()
    }

    /// A whole answer as the stream that was asked for. `None` if `whole` is not an answer of the provider's API.
    pub(crate) fn as_stream(&self, headers: &Headers, whole: &[u8], request: &Request) -> Option<Vec<u8>> {
        let as_json = || object(&[("text", &quoted(&String::from_utf8_lossy(whole)))]);
        let of_plain = self.is_plain_transcript(request, headers, whole).then(as_json);
        self.protocol.as_stream(of_plain.as_ref().map_or(whole, String::as_bytes), request.operation())
    }

    /// The usage of a reply that is too large to read, from the report in its last bytes.
    pub(crate) fn usage_in_tail(&mut self, request: &Request, tail: &[u8]) -> Option<Usage> {
        let key = quoted(self.protocol.facts().usage_field);
        let tail = String::from_utf8_lossy(tail);
        let value = tail.rsplit_once(&key)?.1.trim_start().strip_prefix(':')?;
        let report = serde_json::Deserializer::from_str(value).into_iter::<&RawValue>().next()?.ok()?;
        self.counter.report(Json::new(report.get()));
        self.usage_before_output(request)
    }
}

fn is_bare_image(request: &Request, headers: &Headers, body: &[u8]) -> bool {
    let is_labelled = || ["image/png", "image/jpeg", "image/webp"].iter().any(|kind| has_media_type(headers, kind));
    request.api() == Api::Images && is_labelled() && !body.is_empty()
}
