//! Streams with blocks that the provider's own tools wrote.

use fusebox::config::Api::{Messages, Responses};
use fusebox::stream::decoder::Flow;
use serde_json::{Value, json};

use super::clients::{accumulate, stop};
use super::providers::{call, event, stream, text};
use super::rescue::Rescue;
use super::{APIS, only, streamed};
use crate::api::events_in;
use crate::test;

fn start(content: Value, stop_reason: Value) -> String {
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": "msg_1", "model": "m", "content": content, "stop_reason": stop_reason, "usage": usage});
    event(json!({"type": "message_start", "message": message}))
}

#[test]
fn a_message_that_is_whole_in_its_first_event_is_passed_on() {
    let block = json!({"type": "tool_use", "id": "call_first", "name": "f", "input": {"a": 1}});
    let events = [start(json!([block]), json!("tool_use")), event(json!({"type": "message_stop"}))];
    for client in APIS {
        let mut rescue = Rescue::new(streamed(client), true);
        assert_eq!(rescue.play(&only(Messages), &events).1, Flow::Finished);
        match client {
            Messages => assert_eq!(rescue.received, events.concat()),
            _ => assert_eq!(rescue.answer(), [call("call_first", "f", json!({"a": 1}))]),
        }
    }
}

#[test]
fn text_after_a_hosted_tool_or_a_compaction_is_continued_but_not_the_tool_itself() {
    let blocks = [
        json!({"type": "compaction", "content": "So far."}),
        json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}),
        json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}),
        json!({"type": "text", "text": ""}),
    ];
    let mut events = vec![start(json!([]), Value::Null)];
    for (index, block) in blocks.iter().enumerate() {
        events.push(event(json!({"type": "content_block_start", "index": index, "content_block": block})));
        events.push(event(json!({"type": "content_block_stop", "index": index})));
    }
    events[8] =
        event(json!({"type": "content_block_delta", "index": 3, "delta": {"type": "text_delta", "text": "It ra"}}));
    let input = json!({"type": "input_json_delta", "partial_json": "{\"query\": \"weather\"}"});
    events[3] += &event(json!({"type": "content_block_delta", "index": 1, "delta": input}));
    let after = |count: usize| {
        let mut rescue = Rescue::new(streamed(Messages), true);
        rescue.play(&only(Messages), &events[..count]);
        rescue
    };
    let resumable = Vec::from_iter((2..=9).filter(|count| after(*count).writer.sent().is_some()));
    assert_eq!(resumable, [3, 7, 8, 9]);
    for next in APIS {
        let mut rescue = after(9);
        assert_eq!(rescue.play(&only(next), &stream(next, &[text("It rains.")])).1, Flow::Finished);
        let message = accumulate(Messages, &rescue.received);
        assert_eq!((&message["content"][3]["text"], stop(&message)), (&json!("It rains."), "end_turn"));
    }
}

#[test]
fn a_hosted_item_of_a_continuation_is_kept_and_does_not_split_the_text() {
    let item = json!({"type": "web_search_call", "id": "ws_1", "status": "completed"});
    let of_item =
        |step| event(json!({"type": format!("response.output_item.{step}"), "output_index": 9, "item": item}));
    let mut rescue = Rescue::new(streamed(Responses), true);
    rescue.play(&only(Messages), &stream(Messages, &[text("It rains.")])[..3]);
    let mut events = stream(Responses, &[text("It rains.")]);
    events.splice(1..1, ["added", "done"].map(of_item));
    assert_eq!(rescue.play(&only(Responses), &events).1, Flow::Finished);
    let output = &events_in(rescue.received.as_bytes()).pop().unwrap()["response"]["output"];
    assert_eq!((&output[0]["content"][0]["text"], &output[1]), (&json!("It rains."), &item));
}
