//! Reads a response, whole or streamed.

use std::collections::BTreeMap;

use super::read_item::{Emitted, OutputItem, emit_paragraph_break};
use crate::syntax::json::Json;
use crate::translate::answer::event::{BlockKind, Event, StopReason};
use crate::translate::finish::reports_failure;
use crate::translate::reader::{Detail, Head, ReplyReader, ReplyReading, StreamChange};

const MOST_OPEN_ITEMS: usize = 1024;

/// Some servers send an item's content only when it is done, or only in the last event.
#[derive(Default)]
pub(crate) struct ResponsesReader {
    /// By `output_index`.
    open_items: BTreeMap<u64, Emitted>,
    has_emitted: bool,
}

impl ReplyReader for ResponsesReader {
    fn read_event<'a>(&mut self, event: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        #[rustfmt::skip]
        let [kind, delta, index, content_index, summary_index, error, response, item, text] = event.try_pick([
            "type", "delta", "output_index", "content_index", "summary_index", "error", "response", "item", "text",
        ])?;
        if error.is_set() {
            return Some(ReplyReading::failed(error));
        }
        let full_name = kind.text();
        let name = full_name.strip_prefix("response.").unwrap_or_default();
        let mut reading = ReplyReading::new(detail);
        match name {
            _ if name == "error" || full_name == "error" => reading.error = Some(event),
            _ if full_name == "keepalive" => reading.emit(Detail::Answer, || Event::KeepAlive),
            "failed" => reading.error = Some(response.get("error").or(kind)),
            "created" => {
                reading.head = head_of(response);
                reading.change = StreamChange::StreamStart;
            }
            "queued" | "in_progress" if detail >= Detail::Answer => reading.head = head_of(response),
            "completed" | "incomplete" | "done" => self.read_last_event(response, &mut reading),
            "output_item.added" => self.read_item_start(index.count(), item, &mut reading),
            "output_item.done" => self.read_item_end(index.count().unwrap_or(0), item, &mut reading),
            "audio.delta" => {
                reading.has_output = true;
                reading.is_beyond_rescue = true;
            }
            _ => {
                reading.has_output = text.string_len() > 0;
                reading.is_reasoning = name.starts_with("reasoning");
                reading.is_beyond_rescue = name.starts_with("refusal");
                if name.ends_with(".delta") && delta.is_string() {
                    self.read_delta(name, index, delta, &mut reading);
                } else {
                    reading.count(delta);
                    read_part_event(name, content_index, summary_index, &mut reading);
                }
            }
        }
        Some(reading)
    }

    fn read_whole<'a>(&mut self, reply: Json<'a>, detail: Detail) -> Option<ReplyReading<'a>> {
        let response = ResponseObject::new(reply)?;
        let mut reading = ReplyReading::new(detail);
        // A background response is accepted with no output yet.
        let is_accepted = ["completed", "incomplete", "queued", "in_progress"].iter().any(|it| response.status.is(it));
        let is_counted = is_accepted && response.usage.get("output_tokens").is_set();
        if !is_counted || detail >= Detail::Calls {
            response.read_items(&mut reading);
        }
        response.read_outcome(&mut reading);
        reading.finished = is_accepted.into();
        if response.status.is("failed") {
            reading.error = reading.error.or(Some(response.status));
        }
        Some(reading)
    }
}

impl ResponsesReader {
    fn read_delta<'a>(&mut self, name: &str, index: Json, delta: Json<'a>, reading: &mut ReplyReading<'a>) {
        let key = || index.count().unwrap_or(0);
        match name {
            "output_text.delta" => {
                reading.add_text(delta);
                if delta.is_set() {
                    reading.change = StreamChange::Piece(BlockKind::Text, delta.escaped());
                }
            }
            "reasoning_summary_text.delta" => {
                reading.add_piece(BlockKind::Reasoning, delta);
                reading.change = StreamChange::Piece(BlockKind::Reasoning, delta.escaped());
            }
            "reasoning_text.delta" => reading.add_piece(BlockKind::Reasoning, delta),
            "refusal.delta" => reading.add_piece(BlockKind::Refusal, delta),
            "function_call_arguments.delta" if self.open_items.get(&key()).is_some_and(|emitted| emitted.call) => {
                reading.count(delta);
                reading.emit(Detail::Calls, || Event::Arguments { key: key(), piece: delta.escaped().into() });
            }
            _ => return reading.count(delta),
        }
        if reading.detail >= Detail::Calls {
            self.emitted(key()).content |= delta.is_set();
        }
    }

    fn read_item_start<'a>(&mut self, index: Option<u64>, item: Json<'a>, reading: &mut ReplyReading<'a>) {
        let key = index.unwrap_or(0);
        let item = OutputItem::new(key, item);
        item.count(reading);
        // An item's text is counted from the deltas.
        reading.output_bytes = 0;
        reading.change = item.start(index);
        if reading.detail >= Detail::Calls && !is_kept_whole(&item, reading) && item.open_call(reading) {
            self.emitted(key).call = true;
        }
    }

    fn read_item_end<'a>(&mut self, key: u64, written: Json<'a>, reading: &mut ReplyReading<'a>) {
        let item = OutputItem::new(key, written);
        let emitted = self.open_items.remove(&key).unwrap_or_default();
        if is_kept_whole(&item, reading) {
            item.count(reading);
            let event = if item.is_client_call() { Event::Item } else { Event::HostedItem };
            reading.emit(Detail::AnswerInSameApi, || event(written.raw().into()));
        } else {
            item.finish(emitted, reading);
        }
        self.has_emitted = true;
        reading.output_bytes = 0;
        reading.change = StreamChange::ItemEnd(written);
    }

    fn read_last_event<'a>(&self, response: Json<'a>, reading: &mut ReplyReading<'a>) {
        let response = ResponseObject::new(response).unwrap_or_default();
        if !self.has_emitted && reading.detail >= Detail::Calls {
            response.read_items(reading);
            reading.output_bytes = 0;
        }
        response.read_outcome(reading);
        reading.finished = 1;
        reading.is_terminal = true;
    }

    fn emitted(&mut self, key: u64) -> &mut Emitted {
        self.has_emitted = true;
        if self.open_items.len() > MOST_OPEN_ITEMS {
            self.open_items.pop_first();
        }
        self.open_items.entry(key).or_default()
    }
}

fn is_kept_whole(item: &OutputItem, reading: &ReplyReading) -> bool {
    reading.detail == Detail::AnswerInSameApi && item.is_opaque()
}

fn read_part_event(name: &str, content_index: Json, summary_index: Json, reading: &mut ReplyReading) {
    reading.change = match name {
        "content_part.added" if content_index.is_set() => StreamChange::LaterPartStart,
        "content_part.added" => StreamChange::FirstPartStart(BlockKind::Text),
        "output_text.done" => StreamChange::TextEnd(BlockKind::Text),
        "content_part.done" => StreamChange::PartEnd(BlockKind::Text),
        // The gateway can end only a first part. A later part of a summary ends with its item.
        "reasoning_summary_part.added" if summary_index.is_set() => return emit_paragraph_break(reading),
        "reasoning_summary_part.added" => StreamChange::FirstPartStart(BlockKind::Reasoning),
        "reasoning_summary_text.done" => StreamChange::TextEnd(BlockKind::Reasoning),
        "reasoning_summary_part.done" => StreamChange::PartEnd(BlockKind::Reasoning),
        _ => StreamChange::None,
    };
}

fn head_of(response: Json) -> Head {
    ResponseObject::new(response).unwrap_or_default().head
}

/// A whole reply, which a stream's first and last events hold too.
#[derive(Default)]
struct ResponseObject<'a> {
    head: Head<'a>,
    status: Json<'a>,
    error: Json<'a>,
    incomplete_reason: Json<'a>,
    output: Json<'a>,
    usage: Json<'a>,
    tool_usage: Json<'a>,
    service_tier: Json<'a>,
}

impl<'a> ResponseObject<'a> {
    fn new(response: Json<'a>) -> Option<Self> {
        #[rustfmt::skip]
        let [id, created_at, created, model, status, error, details, output, usage, tool_usage, service_tier] =
            response.try_pick([
                "id", "created_at", "created", "model", "status", "error", "incomplete_details", "output", "usage",
                "tool_usage", "service_tier",
            ])?;
        let head = Head { id, created: created_at.or(created), model };
        let incomplete_reason = details.get("reason");
        Some(Self { head, status, error, incomplete_reason, output, usage, tool_usage, service_tier })
    }

    fn read_items(&self, reading: &mut ReplyReading<'a>) {
        self.output.each_numbered(|key, item| OutputItem::new(key, item).finish(Emitted::default(), reading));
    }

    /// All but the items.
    fn read_outcome(&self, reading: &mut ReplyReading<'a>) {
        reading.head = self.head;
        reading.usage = self.usage;
        reading.searches = self.searches();
        reading.service_tier = self.service_tier;
        if self.error.is_set() {
            reading.error = Some(self.error);
        } else if reports_failure(self.incomplete_reason.escaped()) {
            reading.error = Some(self.incomplete_reason);
        }
        let stop = match self.incomplete_reason.escaped() {
            "content_filter" => StopReason::Filtered,
            "" if !self.status.is("incomplete") => StopReason::End,
            _ => StopReason::Length,
        };
        reading.emit(Detail::Calls, || Event::Stop(stop));
    }

    /// Where the provider does not count its searches, its calls are counted. Opening a page or looking in one is free.
    fn searches(&self) -> u64 {
        const CALL: &str = "web_search_call";
        if let Some(reported) = self.tool_usage.get("web_search").get("num_requests").count() {
            return reported;
        }
        let mut searches = 0;
        if self.output.raw().contains(CALL) {
            self.output.each(|item| {
                let [kind, action] = item.pick(["type", "action"]);
                searches += u64::from(kind.is(CALL) && matches!(action.get("type").escaped(), "search" | ""));
            });
        }
        searches
    }
}
