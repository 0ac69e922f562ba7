//! What is particular to a request in a task's API: its form, and the kind of reply that it asks for.

use super::{ReplyKind, TaskApi};
use crate::api::facts::Operation;
use crate::api::path::with_model;
use crate::api::request::Request;
use crate::config::Api;
use crate::syntax::fields::Fields;
use crate::syntax::form::{File, Form};
use crate::syntax::json::Json;

impl Request {
    /// For a `multipart/form-data` body. `model` replaces any that it names. The error is the message of a 400.
    pub fn parse_form(
        (api, operation): (Api, Operation),
        content_type: &str,
        body: Vec<u8>,
        model: Option<&str>,
    ) -> Result<Self, String> {
        let (form, fields) = Form::read(content_type, body)?;
        let fields = with_flag_for_stream(&fields).into_bytes();
        let fields = match model {
            Some(model) => with_model(fields, model),
            None => fields,
        };
        Ok(Self::parse(api, operation, fields)?.with_form(form))
    }

    /// The same request as a form, with a second of silence as its file.
    pub(crate) fn with_silence(&self) -> Option<Self> {
        let mut form = Form::default();
        let mut fields = self.body().fields();
        let file =
            File { name: Some("check.wav".into()), content_type: Some(b"audio/wav".into()), data: silence().into() };
        fields.set("file", form.add(file));
        Some(Self::parse(self.api(), self.operation(), fields.finish().into_bytes()).ok()?.with_form(form))
    }

    pub(crate) fn task_api(&self) -> Option<&'static TaskApi> {
        self.protocol().task_api()
    }

    pub(crate) fn is_dear(&self) -> bool {
        self.task_api().is_some_and(|api| api.is_dear)
    }

    /// Whether its answer may be bytes, into which the gateway can write nothing.
    pub(crate) fn may_get_audio(&self) -> bool {
        self.task_api().is_some_and(|api| api.reply == ReplyKind::Audio)
    }

    /// `of_target` is the `response_format` that the target's `params` give.
    pub(crate) fn may_get_plain_text(&self, of_target: Option<&str>) -> bool {
        let formats = || [self.body().field("response_format").escaped(), of_target.unwrap_or_default()];
        let is_plain = || formats().iter().any(|format| matches!(*format, "text" | "srt" | "vtt"));
        self.task_api().is_some_and(|api| api.reply == ReplyKind::JsonOrText) && is_plain()
    }
}

/// A form's values are all text, and each language writes a flag in its own way.
fn with_flag_for_stream(fields: &str) -> String {
    let mut fields = Fields::of(Json::new(fields));
    fields.edit("stream", &mut |patches, written| match written.text().trim().to_ascii_lowercase().as_str() {
        "true" | "1" => patches.replace(written, "true".to_owned()),
        "false" | "0" | "" if written.is_string() => patches.replace(written, "false".to_owned()),
        _ => {}
    });
    fields.finish()
}

/// A WAV file of one second, in the format that every server takes: one channel of 16 bits at 16 kHz.
fn silence() -> Vec<u8> {
    const HEADER: &[u8] =
        b"RIFF\x24\x7d\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x80\x3e\0\0\0\x7d\0\0\x02\0\x10\0data\0\x7d\0\0";
    [HEADER, &vec![0; 32_000]].concat()
}
