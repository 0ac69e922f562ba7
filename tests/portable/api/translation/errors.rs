//! A provider's refusal, as a client of another API gets it.

use fusebox::api::request::Request;
use fusebox::config::Api;
use fusebox::config::Api::{Chat, Messages, Responses};
use fusebox::fit::client_error::ErrorReply;
use fusebox::stream::decoder::Verdict;
use serde_json::{Value, json};

use super::{ask, directions, only, streamed};
use crate::api::{NOW, events_in, headers, json_of};
use crate::test;

fn refusal(api: Api, message: &str) -> String {
    match api {
        Messages => {
            json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}).to_string()
        }
        _ => json!({"error": {"type": "invalid_request_error", "code": null, "message": message}}).to_string(),
    }
}

fn reshaped(request: &Request, agent: &str, provider: Api, status: u16, body: &str) -> Option<ErrorReply> {
    let to = only(provider);
    let plan = to.plan(request);
    let verdict =
        plan.decoder(request, NOW).read_whole(request, &to.target.provider, status, &Vec::new(), body.as_bytes(), NOW);
    let Verdict::Failed(failure) = verdict else { panic!("it was taken for an answer") };
    plan.client_error(request, &headers(&[("user-agent", agent)]), failure.fault, status, body.as_bytes())
}

#[test]
fn an_error_keeps_its_words_in_the_clients_shape() {
    for (client, provider) in directions() {
        for status in [400, 200] {
            let reply =
                reshaped(&ask(client, Value::Null), "", provider, status, &refusal(provider, "Bad \"Tool\"")).unwrap();
            let body = json_of(&reply.body);
            assert_eq!([&body["error"]["message"], &body["error"]["type"]], ["Bad \"Tool\"", "invalid_request_error"]);
            assert_eq!((reply.status, body["type"] == "error"), (400, client == Messages));
        }
    }
    assert!(reshaped(&ask(Chat, Value::Null), "", Chat, 400, &refusal(Chat, "Bad")).is_none());
}

#[test]
fn any_shape_of_error_is_read() {
    let cases = [
        (400, r#"[{"error":{"code":400,"message":"Gemini's"}}]"#, "Gemini's", "invalid_request_error"),
        (422, r#"{"detail":[{"type":"missing","msg":"Field required"}]}"#, "Field required", "invalid_request_error"),
        (413, "<html>Too large</html>", "The provider refused the request.", "request_too_large"),
        (429, r#"{"error":"Slow down"}"#, "Slow down", "rate_limit_error"),
        (529, r#"{"message":"Busy"}"#, "Busy", "overloaded_error"),
    ];
    for (status, body, message, kind) in cases {
        let reply = reshaped(&ask(Messages, Value::Null), "", Chat, status, body).unwrap();
        let error = &json_of(&reply.body)["error"];
        assert_eq!((reply.status, &error["message"], &error["type"]), (status, &json!(message), &json!(kind)));
    }
}

#[test]
fn a_full_context_window_is_worded_so_that_each_agent_compacts() {
    let words =
        |api| if api == Messages { "prompt is too long: 9 tokens > 8" } else { "The maximum context length is 8" };
    for (client, provider) in directions() {
        let reply = reshaped(&streamed(client), "", provider, 400, &refusal(provider, words(provider))).unwrap();
        let (error, prefix) =
            (&json_of(&reply.body)["error"], if client == Messages { "prompt is too long: " } else { "" });
        assert_eq!((reply.status, &error["code"]), (400, &json!("context_length_exceeded")));
        assert_eq!(error["message"], format!("{prefix}{}", words(provider)));
    }
    for provider in super::APIS {
        let reply =
            reshaped(&streamed(Responses), "codex_exec/1", provider, 400, &refusal(provider, words(provider))).unwrap();
        let last = events_in(&reply.body).pop().unwrap();
        assert_eq!((reply.status, reply.content_type), (200, "text/event-stream"));
        assert_eq!([&last["type"], &last["response"]["error"]["code"]], ["response.failed", "context_length_exceeded"]);
    }
}
