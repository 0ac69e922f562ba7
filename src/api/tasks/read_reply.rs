//! Reads the replies of every task's API, as its row in the table says.

use super::TaskApi;
use crate::api::facts::Operation;
use crate::catalog::Task;
use crate::provider::units::ReportedUnits;
use crate::syntax::fields::{Fields, object};
use crate::syntax::json::{Json, quoted};
use crate::syntax::sse_writer::SseWriter;
use crate::translate::reader::{Detail, ReplyReader, ReplyReading};

/// Of a value that each image's event repeats.
const LONGEST_REPEATED: usize = 1024;
/// In a longer reply, a `message` only stands beside the answer.
const LONGEST_ERROR: usize = 2048;
/// How the events' names begin at the vendors that always send a last one.
const KINDS_WITH_AN_END: [&str; 3] = ["transcript", "speech.", "image_"];
const KEEP_ALIVES: [&str; 5] = ["ping", "heartbeat", "keepalive", "keep_alive", "keep-alive"];

pub(super) struct TaskReader {
    api: &'static TaskApi,
    units: ReportedUnits,
    /// The events so far that have ended an answer. Each image has its own.
    finishes: u32,
}

impl TaskReader {
    pub(super) fn new(api: &'static TaskApi) -> Self {
        Self { api, units: ReportedUnits::default(), finishes: 0 }
    }

    /// Keeps the units, and returns the usage object.
    fn measure<'a>(&mut self, reply: Json<'a>) -> Json<'a> {
        let at = |paths: &[&[&str]]| {
            let mut values = paths.iter().map(|path| path.iter().fold(reply, |value, name| value.get(name)));
            values.find(|value| !value.is_null()).unwrap_or_default()
        };
        // Some servers write the duration as text.
        let seconds = at(self.api.seconds_at);
        let seconds = seconds.number().or_else(|| seconds.escaped().parse().ok()).filter(|seconds| *seconds >= 0.0);
        self.units.amount = seconds.map(|seconds| (seconds * 1000.0).round() as u64).or(self.units.amount);
        self.units.requests = at(self.api.requests_at).count().or(self.units.requests);
        at(self.api.tokens_at)
    }
}

impl ReplyReader for TaskReader {
    /// Vendors name their events differently, but agree on how a last one's name ends. vLLM writes chat's chunks.
    fn read_event<'a>(&mut self, event: Json<'a>, _detail: Detail) -> Option<ReplyReading<'a>> {
        let [error, detail, kind, choices] = event.try_pick(["error", "detail", "type", "choices"])?;
        let is_failure = ["error", ".failed"].iter().any(|end| kind.escaped().ends_with(end));
        if error.is_set() || is_failure || (detail.is_set() && kind.is_null()) {
            return Some(ReplyReading::failed(error.or(event)));
        }
        let is_last = [".done", ".completed"].iter().any(|end| kind.escaped().ends_with(end))
            || choices.first().get("finish_reason").is_set();
        let mut reading = ReplyReading::default();
        reading.is_noise = KEEP_ALIVES.contains(&kind.escaped()) || !event.is_set();
        reading.has_output = !reading.is_noise;
        let answer = 1 << self.finishes.min(u128::BITS - 1);
        if choices.is_set() || KINDS_WITH_AN_END.iter().any(|start| kind.escaped().starts_with(start)) {
            reading.choices = answer;
        }
        if is_last {
            reading.finished = answer;
            self.finishes = self.finishes.saturating_add(1);
        }
        if is_last || self.finishes > 0 {
            reading.usage = self.measure(event);
        }
        if is_last && self.api.task == Task::Images {
            self.units.amount = Some(self.finishes.into());
        }
        Some(reading)
    }

    fn read_whole<'a>(&mut self, reply: Json<'a>, _detail: Detail) -> Option<ReplyReading<'a>> {
        // Some rerankers send the bare list.
        if self.api.task == Task::Rerank && (reply.raw() == "[]" || reply.first().get("index").count().is_some()) {
            return Some(ReplyReading { has_output: true, ..ReplyReading::default() });
        }
        let [error, detail, message, msg] = reply.try_pick(["error", "detail", "message", "msg"])?;
        if error.is_set() {
            return Some(ReplyReading::failed(error));
        }
        let mut answers = self.api.answer_fields.iter().map(|name| reply.get(name));
        let answer = answers.find(|answer| answer.is_array() || answer.is_string()).unwrap_or_default();
        // Silence has no words, no documents have no ranks, and a filter may hold back every image.
        let is_empty_answer = self.api.task != Task::Moderations && !answer.is_null();
        // Vendors agree least on how speech and images are wrapped, and some only name a job.
        let has_own_shape = matches!(self.api.task, Task::Speech | Task::Images) && reply.is_set();
        let complains = detail.is_set() || (message.or(msg).is_set() && reply.raw().len() <= LONGEST_ERROR);
        let has_output = answer.is_set() || ((is_empty_answer || has_own_shape) && !complains);
        if answer.is_array() && self.api.task == Task::Images {
            let mut images = 0;
            answer.each(|_| images += 1);
            self.units.amount = Some(images);
        }
        Some(ReplyReading { has_output, usage: self.measure(reply), ..ReplyReading::default() })
    }

    fn units(&self) -> ReportedUnits {
        self.units
    }
}

/// For a model that cannot stream, and has answered a request for a stream in one piece.
pub(super) fn restream(task: Task, operation: Operation, reply: Json, out: &mut SseWriter) -> Option<()> {
    let typed = |kind: &str, members: Json| {
        let mut fields = Fields::of(members);
        fields.set("type", quoted(kind));
        fields.finish()
    };
    match task {
        Task::Transcriptions => {
            let delta = object(&[("delta", reply.get("text").raw())]);
            out.data(typed("transcript.text.delta", Json::new(&delta)));
            out.data(typed("transcript.text.done", reply));
        }
        Task::Images if reply.get("data").first().is_object() => {
            let kind =
                if operation == Operation::EditImage { "image_edit.completed" } else { "image_generation.completed" };
            let values = reply.pick(["created", "background", "output_format", "quality", "size", "usage"]);
            let shared =
                ["created_at", "background", "output_format", "quality", "size", "usage"].into_iter().zip(values);
            let shared = shared.filter(|(_, value)| value.is_set() && value.raw().len() <= LONGEST_REPEATED);
            reply.get("data").each(|image| {
                let mut fields = Fields::of(image);
                shared.clone().for_each(|(name, value)| fields.set(name, value.raw()));
                fields.set("type", quoted(kind));
                out.event(Some(kind), &fields.finish());
            });
        }
        Task::Images | Task::Speech | Task::Rerank | Task::Moderations => return None,
    }
    Some(())
}
