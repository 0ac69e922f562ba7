//! Reads a response, whole or as events.

use crate::syntax::json::Json;
use crate::translate::finish::reports_failure;
use crate::translate::summary::Summary;

/// The calls that a client runs itself, unlike those of a provider's hosted tools.
const CLIENT_CALLS: [&str; 7] = [
    "function_call",
    "custom_tool_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "computer_call",
    "mcp_approval_request",
];

fn failure(incomplete_details: Json) -> Option<Json> {
    Some(incomplete_details.get("reason")).filter(|reason| reports_failure(reason.escaped()))
}

/// Where the provider does not count its searches, its calls are counted. Opening a page or looking in one is free.
fn searches(tool_usage: Json, output: Json) -> u64 {
    const CALL: &str = "web_search_call";
    tool_usage.get("web_search").get("num_requests").count().unwrap_or_else(|| {
        let mut searches = 0;
        if output.raw().contains(CALL) {
            output.each(|item| {
                let [kind, action] = item.pick(["type", "action"]);
                searches += u64::from(kind.is(CALL) && matches!(action.get("type").escaped(), "search" | ""));
            });
        }
        searches
    })
}

pub fn summarize_reply(reply: Json) -> Option<Summary> {
    let [error, status, output, usage, details, tools, service_tier] =
        reply.try_pick(["error", "status", "output", "usage", "incomplete_details", "tool_usage", "service_tier"])?;
    let error = error.or(failure(details).unwrap_or_default());
    if error.is_set() || status.is("failed") {
        return Some(Summary::failed(if error.is_set() { error } else { status }));
    }
    // A background response is accepted with no output yet.
    let accepted = ["completed", "incomplete", "queued", "in_progress"].iter().any(|name| status.is(name));
    let searches = searches(tools, output);
    let mut summary = Summary { usage, searches, service_tier, finished: accepted.into(), ..Summary::default() };
    if !usage.get("output_tokens").is_set() || !accepted {
        output.each(|item| read_item(&mut summary, item));
    }
    Some(summary)
}

pub fn summarize_event(event: Json) -> Option<Summary> {
    let [kind, error, response, item, delta, text] =
        event.try_pick(["type", "error", "response", "item", "delta", "text"])?;
    if error.is_set() {
        return Some(Summary::failed(error));
    }
    let mut summary = Summary::default();
    match &*kind.text() {
        "error" | "response.error" => summary.error = Some(event),
        "response.failed" => summary.error = Some(response.get("error").or(kind)),
        "response.completed" | "response.incomplete" | "response.done" => {
            let [error, usage, details, tools, output, service_tier] =
                response.pick(["error", "usage", "incomplete_details", "tool_usage", "output", "service_tier"]);
            summary = Summary {
                error: error.is_set().then_some(error).or(failure(details)),
                usage,
                searches: searches(tools, output),
                service_tier,
                finished: 1,
                terminal: true,
                ..summary
            };
        }
        "response.output_item.added" | "response.output_item.done" => {
            read_item(&mut summary, item);
            // An item's text is counted from the deltas.
            summary.output_bytes = 0;
        }
        "response.audio.delta" => (summary.has_output, summary.excerpt.beyond_text) = (true, true),
        kind => {
            summary.is_reasoning = kind.starts_with("response.reasoning");
            summary.excerpt.beyond_text = kind.starts_with("response.refusal");
            if kind == "response.output_text.delta" {
                summary.excerpt.content = delta;
            }
            summary.add_text(delta);
            summary.has_output |= text.string_len() > 0;
        }
    }
    Some(summary)
}

/// A message or a reasoning item opens empty, and is no output until it has text. Every other item is a tool call.
fn read_item(summary: &mut Summary, item: Json) {
    let [kind, content, thoughts, arguments] = item.pick(["type", "content", "summary", "arguments"]);
    let is_call = kind.is_set() && !kind.is("message") && !kind.is("reasoning");
    summary.has_output |= is_call;
    summary.excerpt.beyond_text |= is_call;
    summary.starts_call |= CLIENT_CALLS.contains(&kind.escaped());
    summary.add_text(arguments);
    for parts in [content, thoughts] {
        parts.each(|part| part.pick(["text", "refusal"]).into_iter().for_each(|text| summary.add_text(text)));
    }
}
