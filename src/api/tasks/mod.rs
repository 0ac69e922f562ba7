//! The APIs for one task each: transcription, speech, images, rerank and moderation. This is their table.
//!
//! Their requests are passed on and never translated. The model is the field `model`, of a JSON body or of a form.

mod estimate;
mod read_reply;
mod request;

use self::read_reply::TaskReader;
use super::facts::{ApiFacts, Operation};
use super::protocol::Protocol;
use crate::catalog::Task;
use crate::provider::usage::UsageRules;
use crate::syntax::json::Json;
use crate::syntax::sse_writer::SseWriter;
use crate::translate::reader::ReplyReader;

pub struct TaskApi {
    facts: ApiFacts,
    task: Task,
    /// Its requests may be forms.
    pub(crate) takes_forms: bool,
    /// What its vendor takes for a request that names no model.
    pub(crate) default_model: Option<&'static str>,
    pub(crate) reply: ReplyKind,
    /// A whole JSON reply is an answer if it has one of these members.
    answer_fields: &'static [&'static str],
    /// Where a reply has its tokens, its seconds of audio and its search units. The first that is there counts.
    tokens_at: &'static [&'static [&'static str]],
    seconds_at: &'static [&'static [&'static str]],
    requests_at: &'static [&'static [&'static str]],
    /// One call costs so much, and may take so long, that the gateway never makes a second beside it unasked.
    pub(crate) is_dear: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyKind {
    Json,
    /// Or plain text, where the request's `response_format` asks for that.
    JsonOrText,
    /// Bytes that always flow as they come, or else events.
    Audio,
}

const FACTS: ApiFacts = ApiFacts { check_members: None, limit_names: &[], ends_with_done: true, ..ApiFacts::USUAL };
const READS_ONLY: ApiFacts =
    ApiFacts { usage: UsageRules { cache_is_beside_input: false, has_no_output: true }, streams: false, ..FACTS };

const USUAL: TaskApi = TaskApi {
    facts: FACTS,
    task: Task::Moderations,
    takes_forms: false,
    default_model: None,
    reply: ReplyKind::Json,
    answer_fields: &[],
    tokens_at: &[&["usage"]],
    seconds_at: &[],
    requests_at: &[],
    is_dear: false,
};

pub(super) static TRANSCRIPTIONS: TaskApi = TaskApi {
    facts: ApiFacts {
        path: "/audio/transcriptions",
        operations: &[(Operation::TranslateAudio, "/audio/translations")],
        trace_operation: "transcription",
        check_members: Some(r#""response_format":"json""#),
        ..FACTS
    },
    task: Task::Transcriptions,
    takes_forms: true,
    reply: ReplyKind::JsonOrText,
    answer_fields: &["text"],
    seconds_at: &[&["usage", "seconds"], &["usage", "prompt_audio_seconds"], &["duration"]],
    ..USUAL
};

/// A check would need a voice, and no two vendors have the same ones.
pub(super) static SPEECH: TaskApi = TaskApi {
    facts: ApiFacts { path: "/audio/speech", trace_operation: "speech", ..FACTS },
    task: Task::Speech,
    reply: ReplyKind::Audio,
    ..USUAL
};

pub(super) static IMAGES: TaskApi = TaskApi {
    facts: ApiFacts {
        path: "/images/generations",
        operations: &[(Operation::EditImage, "/images/edits")],
        trace_operation: "image_generation",
        ..FACTS
    },
    task: Task::Images,
    takes_forms: true,
    answer_fields: &["data"],
    is_dear: true,
    ..USUAL
};

pub(super) static RERANK: TaskApi = TaskApi {
    facts: ApiFacts {
        path: "/rerank",
        operations: &[(Operation::RerankV2, "/v2/rerank")],
        trace_operation: "rerank",
        check_members: Some(r#""query":"Hi","documents":["Hi"]"#),
        ..READS_ONLY
    },
    task: Task::Rerank,
    answer_fields: &["results", "data"],
    tokens_at: &[&["usage"], &["meta", "tokens"], &["meta", "billed_units"]],
    requests_at: &[&["meta", "billed_units", "search_units"]],
    ..USUAL
};

pub(super) static MODERATIONS: TaskApi = TaskApi {
    facts: ApiFacts {
        path: "/moderations",
        trace_operation: "moderation",
        check_members: Some(r#""input":"Hi""#),
        ..READS_ONLY
    },
    task: Task::Moderations,
    default_model: Some("omni-moderation-latest"),
    answer_fields: &["results"],
    ..USUAL
};

impl TaskApi {
    /// The same row, for a reader that outlives the call which made it.
    fn row(&self) -> &'static Self {
        match self.task {
            Task::Transcriptions => &TRANSCRIPTIONS,
            Task::Speech => &SPEECH,
            Task::Images => &IMAGES,
            Task::Rerank => &RERANK,
            Task::Moderations => &MODERATIONS,
        }
    }
}

impl Protocol for TaskApi {
    fn facts(&self) -> &'static ApiFacts {
        &self.row().facts
    }

    fn task_api(&self) -> Option<&TaskApi> {
        Some(self)
    }

    fn reply_reader(&self) -> Box<dyn ReplyReader> {
        Box::new(TaskReader::new(self.row()))
    }

    fn restream(&self, reply: Json, operation: Operation, out: &mut SseWriter) -> Option<()> {
        read_reply::restream(self.task, operation, reply, out)
    }
}
