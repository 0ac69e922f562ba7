use fusebox::config::{Api, Fault};
use fusebox::stream::decoder::Verdict;
use serde_json::{Value, json};

use super::{failure, headers, judge, request, target_with, verdict};
use crate::test;

fn openai(kind: &str, code: impl Into<Value>, message: &str) -> Value {
    json!({"error": {"message": message, "type": kind, "param": null, "code": code.into()}})
}

fn invalid(code: impl Into<Value>, message: &str) -> Value {
    openai("invalid_request_error", code, message)
}

fn anthropic(kind: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_011CSHoEeq"})
}

fn gemini(code: u16, status: &str, message: &str, details: Value) -> Value {
    json!([{"error": {"code": code, "message": message, "status": status, "details": details}}])
}

fn gemini_quota(id: &str) -> Value {
    let details = json!([{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": id}]}]);
    let message = "You exceeded your current quota, please check your plan and billing details.";
    gemini(429, "RESOURCE_EXHAUSTED", message, details)
}

fn openrouter(code: u16, message: &str, metadata: Value) -> Value {
    json!({"error": {"code": code, "message": message, "metadata": metadata}, "user_id": "user_2x"})
}

fn mistral(kind: &str, message: impl Into<Value>) -> Value {
    json!({"object": "error", "message": message.into(), "type": kind, "param": null, "code": "1500"})
}

/// A string stands for a body that is not JSON.
fn assert_all_mean(fault: Fault, cases: &[(u16, Value)]) {
    for (status, body) in cases {
        let spellings = body
            .as_str()
            .map_or_else(|| [body.to_string(), format!("\n{body:#}\n")], |text| [text.into(), text.into()]);
        for text in spellings {
            assert_eq!(failure(*status, &[], &text).fault, fault, "{status} {text}");
        }
    }
}

#[test]
fn provider_faults() {
    let cases = [
        (500, openai("server_error", Value::Null, "The server had an error while processing your request.")),
        (503, openai("service_unavailable_error", "server_is_overloaded", "Our servers are currently overloaded.")),
        (529, anthropic("overloaded_error", "Overloaded")),
        (503, gemini(503, "UNAVAILABLE", "The model is overloaded. Please try again later.", Value::Null)),
        (498, openai("capacity_exceeded", "capacity_exceeded", "Flex tier capacity exceeded.")),
        (502, openrouter(502, "Provider returned error", json!({"provider_name": "Together"}))),
        (503, json!({"error": "server busy, please try again.  maximum pending requests exceeded"})),
        (503, openai("unavailable_error", 503, "Loading model")),
        (408, openrouter(408, "Request timed out", Value::Null)),
        (502, json!("<html><head><title>502 Bad Gateway</title></head><body>cloudflare</body></html>")),
        (504, json!("")),
        (404, json!("default backend - 404")),
        (301, json!("Moved Permanently")),
    ];
    assert_all_mean(Fault::ProviderError, &cases);
}

#[test]
fn rate_limits() {
    let cases = [
        (429, openai("requests", "rate_limit_exceeded", "Rate limit reached for gpt-4.1 on requests per min (RPM).")),
        (429, openai("rate_limit_error", "slow_down", "Your request rate increased too quickly.")),
        (429, anthropic("rate_limit_error", "This request would exceed the rate limit for your organization.")),
        (429, json!({"error": {"code": "429", "message": "Requests have exceeded token rate limit."}})),
        (429, gemini_quota("GenerateRequestsPerMinutePerProject")),
        (429, gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier")),
        (429, json!("Too Many Requests")),
    ];
    assert_all_mean(Fault::RateLimit, &cases);
    let in_flight = openrouter(402, "This request would exceed your in-flight budget.", Value::Null).to_string();
    assert_eq!(failure(402, &[("retry-after", "2")], in_flight).fault, Fault::RateLimit);
}

#[test]
fn one_request_over_a_token_rate_limit() {
    let groq = "Request too large for model `llama-3.3-70b` on tokens per minute (TPM): Limit 6000, Requested 10338";
    let gpt = "Request too large for gpt-4.1 in organization org-x on tokens per min (TPM): Limit 30000.";
    let cases = [(413, groq), (429, gpt)].map(|(status, text)| (status, openai("tokens", "rate_limit_exceeded", text)));
    assert_all_mean(Fault::OverRateLimit, &cases);
    let unaffordable = openrouter(402, "This request requires more credits, or fewer max_tokens.", Value::Null);
    assert_all_mean(Fault::OverRateLimit, &[(402, unaffordable)]);
}

#[test]
fn a_call_to_an_api_that_is_not_served() {
    let cases = [
        (403, invalid(Value::Null, "You are not allowed to generate embeddings from this model")),
        (403, invalid(Value::Null, "You are not allowed to sample from this model")),
        (404, invalid(Value::Null, "This is a chat model and not supported in the v1/completions endpoint.")),
        (404, invalid(Value::Null, "This model is only supported in v1/responses.")),
        (404, openrouter(404, "No endpoints found that support image input", Value::Null)),
    ];
    assert_all_mean(Fault::UnservedApi, &cases);
    let at_responses = |status, body: &str| match verdict(Api::Responses, status, &[], body) {
        Verdict::Failed(failure) => Some(failure.fault),
        Verdict::Answer(_) => None,
    };
    assert_eq!(
        [404, 405, 501].map(|status| at_responses(status, r#"{"detail":"Not Found"}"#)),
        [Some(Fault::UnservedApi); 3]
    );
    assert_eq!(at_responses(404, r#"{"error":{"message":"No such model."}}"#), Some(Fault::UnknownModel));
}

#[test]
fn a_plain_404_is_an_outage_where_the_api_is_known_to_be_served() {
    let cases = [
        (json!({"kind": "ollama"}), Fault::UnservedApi),
        (json!({"kind": "ollama", "apis": ["embeddings"]}), Fault::ProviderError),
        (json!({"kind": "openai"}), Fault::ProviderError),
    ];
    for (provider, fault) in cases {
        let (target, request) = (target_with(provider, Value::Null), request(Api::Embeddings, Value::Null));
        let verdict = judge(&request, &target, 404, &headers(&[]), b"404 page not found");
        assert!(matches!(verdict, Verdict::Failed(failure) if failure.fault == fault), "{:?}", target.provider);
    }
}

#[test]
fn out_of_money() {
    let codes = [
        "insufficient_quota",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
    ];
    let message = "You exceeded your current quota, please check your plan and billing details.";
    assert_all_mean(Fault::Quota, &codes.map(|code| (429, openai("insufficient_quota", code, message))));
    let details = json!({"error_code": "enforced_spend_limit_reached"});
    let cases = [
        (400, anthropic("invalid_request_error", "Your credit balance is too low to access the Anthropic API.")),
        (400, anthropic("invalid_request_error", "You have reached your specified workspace API usage limits.")),
        (402, anthropic("billing_error", "There is an issue with your billing.")),
        (429, json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Limit", "details": details}})),
        (402, openai("unknown_error", "invalid_request_error", "Insufficient Balance")),
        (402, openrouter(402, "Insufficient credits.", Value::Null)),
        (403, openrouter(403, "Key limit exceeded (total limit).", Value::Null)),
        (429, gemini(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted.", Value::Null)),
        (429, gemini(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap.", Value::Null)),
        (429, gemini_quota("GenerateRequestsPerDayPerProject")),
        (400, invalid("blocked_api_access", "Your organization has reached its spend limit.")),
    ];
    assert_all_mean(Fault::Quota, &cases);
}

#[test]
fn bad_keys() {
    let reason = json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}]);
    let cases = [
        (401, invalid("invalid_api_key", "Incorrect API key provided: sk-proj-****abcd.")),
        (401, anthropic("authentication_error", "invalid x-api-key")),
        (401, json!({"detail": "Unauthorized"})),
        (401, invalid("content_policy_violation", "This key was revoked.")),
        (400, gemini(400, "INVALID_ARGUMENT", "Please pass a valid API key", reason)),
        (400, gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.", Value::Null)),
        (400, gemini(400, "INVALID_ARGUMENT", "API key expired. Please renew the API key.", Value::Null)),
        (400, gemini(400, "FAILED_PRECONDITION", "User location is not supported for the API use.", Value::Null)),
        (400, invalid("organization_restricted", "Organization has been restricted.")),
        (403, openai("request_forbidden", "unsupported_country_region_territory", "Country not supported")),
    ];
    assert_all_mean(Fault::Auth, &cases);
}

#[test]
fn unknown_models() {
    let cases = [
        (404, invalid("model_not_found", "The model `gpt-9` does not exist or you do not have access to it.")),
        (403, invalid("model_not_found", "Project `proj_x` does not have access to model `gpt-9`")),
        (404, json!({"error": {"code": "DeploymentNotFound", "message": "The API deployment does not exist."}})),
        (410, json!({"error": {"code": "ModelDeprecated", "message": "The model has been retired."}})),
        (404, anthropic("not_found_error", "model: claude-2")),
        (403, openai("new_api_error", Value::Null, "This token has no access to model deepseek-v3.2")),
        (404, gemini(404, "NOT_FOUND", "models/gemini-1.0-pro is not found for API version v1main", Value::Null)),
        (400, invalid("model_decommissioned", "The model `mixtral-8x7b-32768` has been decommissioned.")),
        (400, mistral("invalid_model", "Invalid model: mistral-huge")),
        (400, invalid("invalid_request_error", "Model Not Exist")),
        (400, openrouter(400, "acme/none is not a valid model ID", Value::Null)),
        (404, json!({"error": {"code": 404, "message": "Retired.", "availability": {"code": "model_deprecated"}}})),
        (404, json!({"error": {"message": "The model `x` does not exist.", "param": "model", "code": 404}})),
        (404, openai("api_error", Value::Null, "model \"llama9\" not found, try pulling it first")),
    ];
    assert_all_mean(Fault::UnknownModel, &cases);
}

#[test]
fn context_overflows() {
    let vllm = "'max_tokens' or 'max_completion_tokens' is too large: 5000. This model's maximum context length is \
                4096 tokens and your request has 20 input tokens (5000 > 4096 - 20).";
    let google = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).";
    let cases = [
        (400, invalid("context_length_exceeded", "Please reduce the length of the messages.")),
        (400, openrouter(400, "Provider returned error", json!({"error_type": "context_length_exceeded"}))),
        (400, anthropic("invalid_request_error", "prompt is too long: 215000 tokens > 200000 maximum")),
        (400, gemini(400, "INVALID_ARGUMENT", google, Value::Null)),
        (400, openai("BadRequestError", 400, vllm)),
        (400, invalid("invalid_request_error", "This model's maximum context length is 131072 tokens.")),
        (400, mistral("invalid_request_invalid_args", "Prompt contains 40000 tokens, too large for model")),
        (400, openai("exceed_context_size_error", 400, "the request exceeds the available context size")),
        (
            400,
            anthropic(
                "invalid_request_error",
                "input length and `max_tokens` exceed context limit: lower `max_tokens`",
            ),
        ),
        (500, openai("server_error", 500, "Context size has been exceeded.")),
    ];
    assert_all_mean(Fault::ContextWindow, &cases);
}

#[test]
fn content_refusals() {
    let inner = json!({"code": "ResponsibleAIPolicyViolation", "content_filter_result": {"hate": {"filtered": true}}});
    let cases = [
        (400, json!({"error": {"code": "content_filter", "param": "prompt", "status": 400, "innererror": inner}})),
        (400, json!({"error": {"message": "The response was filtered.", "innererror": inner}})),
        (403, openrouter(403, "Input was flagged", json!({"reasons": ["violence"], "flagged_input": "..."}))),
        (403, openrouter(403, "Request blocked", json!({"patterns": ["ignore all previous"]}))),
        (400, openrouter(400, "Refused", json!({"error_type": "content_policy_violation"}))),
        (400, json!({"code": "Client specified an invalid argument", "error": "Rejected by content moderation."})),
        (400, json!({"error": {"message": "Invalid argument: blocked, as it may violate our policies."}})),
        (200, json!({"error": {"code": "bio_policy", "message": "This content was flagged."}})),
        (200, json!({"error": {"code": "misalignment_policy_violation", "message": "This content was flagged."}})),
        (403, mistral("guardrail_violation", "Blocked")),
        (403, mistral("forbidden", "Content blocked by guardrail")),
        (400, invalid("invalid_request_error", "Content Exists Risk")),
        (400, anthropic("invalid_request_error", "Output blocked by content filtering policy")),
        (400, invalid("invalid_prompt", "Your prompt was flagged as potentially violating our usage policy.")),
    ];
    assert_all_mean(Fault::ContentFilter, &cases);
}

#[test]
fn the_callers_faults() {
    let extra = json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "x"], "msg": "Extra inputs"}]});
    let cases = [
        (400, invalid("unsupported_value", "Unsupported value: 'temperature' does not support 0.2 with this model.")),
        (400, invalid("invalid_encrypted_content", "The encrypted content could not be verified.")),
        (422, mistral("invalid_request_error", extra)),
        (413, anthropic("request_too_large", "Request exceeds the maximum allowed number of bytes.")),
        (413, json!("<html><title>413 Request Entity Too Large</title></html>")),
        (404, json!({"error": {"message": "Not found.", "param": "previous_response_id", "code": null}})),
        (404, invalid("previous_response_not_found", "Not found.")),
        (404, invalid(Value::Null, "Conversation with id 'conv_1' not found.")),
        (404, invalid(Value::Null, "Vector store with id 'vs_1' not found.")),
        (404, anthropic("not_found_error", "File not found: file_011")),
    ];
    assert_all_mean(Fault::CallerError, &cases);
}

#[test]
fn a_caller_cannot_rest_a_provider_by_having_its_words_echoed() {
    let words = "credit balance is too low";
    let fault = json!({"detail": [{"type": "string_type", "msg": "Input should be a string", "input": words}]});
    let cases = [
        (400, invalid("invalid_value", &format!("Invalid value: '{words}'. Supported values are: 'user'."))),
        (400, invalid(Value::Null, &format!("Tool 'it's' {words} 'x' is not defined"))),
        (400, invalid(Value::Null, &format!("Unrecognized request argument supplied: {words}"))),
        (400, anthropic("invalid_request_error", &format!("{words}: Extra inputs are not permitted"))),
        (400, json!({"error": {"message": "Bad field", "param": "insufficient_quota"}})),
        (422, mistral("invalid_request_error", fault)),
    ];
    assert_all_mean(Fault::CallerError, &cases);
}

#[test]
fn errors_inside_a_200() {
    let partial = json!({"message": {"content": "Half"}, "finish_reason": "error", "error": {"code": 502}});
    let starved = json!({"message": {"content": "Half"}, "finish_reason": "insufficient_system_resource"});
    let broken = [
        json!({"choices": [partial]}),
        json!({"choices": [starved]}),
        json!({"error": {"message": "We were unable to start processing your request within the 900-second limit."}}),
        json!({"choices": []}),
        json!({}),
        json!("\n\n  \n"),
        json!("{\"choices\":[{\"message\":{\"content\":\"Half"),
        json!("<html>Sign in to the network</html>"),
    ];
    assert_all_mean(Fault::ProviderError, &broken.map(|body| (200, body)));
    assert_all_mean(Fault::RateLimit, &[(200, openrouter(429, "x", Value::Null))]);
    assert_all_mean(Fault::Quota, &[(200, openai("insufficient_quota", "insufficient_quota", "x"))]);
    assert_all_mean(Fault::CallerError, &[(200, invalid(Value::Null, "x"))]);
}

#[test]
fn errors_inside_a_200_of_the_other_apis() {
    let cases = [
        (Api::Responses, json!({"status": "failed", "error": {"code": "rate_limit_exceeded"}}), Fault::RateLimit),
        (Api::Responses, json!({"status": "failed", "error": null, "output": []}), Fault::ProviderError),
        (Api::Messages, anthropic("overloaded_error", "Overloaded"), Fault::ProviderError),
        (Api::Messages, json!({"content": [], "stop_reason": "model_context_window_exceeded"}), Fault::ContextWindow),
        (Api::Embeddings, json!({"object": "list", "data": []}), Fault::ProviderError),
    ];
    for (api, body, fault) in cases {
        let verdict = verdict(api, 200, &[], body.to_string());
        assert!(matches!(verdict, Verdict::Failed(failure) if failure.fault == fault), "{body}: {verdict:?}");
    }
}

#[test]
fn answers_that_look_like_failures() {
    let chat = |content: &str, reason| json!({"choices": [{"message": {"content": content}, "finish_reason": reason}]});
    let cut = json!({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "model_context_window_exceeded"});
    let cases = [
        (Api::Chat, chat("", "length")),
        (Api::Chat, chat("", "content_filter")),
        (Api::Chat, chat("{\"error\":{\"code\":\"insufficient_quota\"}}", "stop")),
        (Api::Chat, json!({"error": null, "choices": [{"message": {"tool_calls": [{"id": "1"}]}}]})),
        (Api::Chat, json!({"error": 0, "choices": [{"message": {"content": "Hi"}}]})),
        (Api::Responses, json!({"status": "incomplete", "error": null, "output": []})),
        (Api::Responses, json!({"status": "queued", "background": true, "output": []})),
        (Api::Messages, json!({"content": [], "stop_reason": "refusal"})),
        (Api::Messages, cut),
    ];
    for (api, body) in cases {
        assert!(matches!(verdict(api, 200, &[], format!("\n\n \r\n{body}")), Verdict::Answer(_)), "{body}");
    }
}

#[test]
fn an_unreadable_body_leaves_the_status_to_decide() {
    let bodies = [
        b"\xff\xfe\0".to_vec(),
        "[".repeat(200_000).into(),
        "{\"error\":".repeat(50_000).into(),
        "é".repeat(20_000).into(),
    ];
    for body in bodies {
        for (status, fault) in [(200, Fault::ProviderError), (400, Fault::CallerError), (429, Fault::RateLimit)] {
            assert_eq!(failure(status, &[], &body).fault, fault);
        }
    }
    assert_eq!(failure(401, &[("content-encoding", "gzip")], b"\x1f\x8b\x08").fault, Fault::Auth);
}

#[test]
fn a_providers_own_rules_come_first_and_in_order() {
    let rules = json!([
        {"status": 400, "contains": "Wallet Empty", "means": "quota"},
        {"contains": "warming up", "means": "rate_limit"},
        {"status": 403, "means": "content_filter"},
    ]);
    let (target, request) = (target_with(json!({"failures": rules}), Value::Null), request(Api::Chat, Value::Null));
    let cases = [
        (400, invalid(Value::Null, "WALLET EMPTY, warming up"), Fault::Quota),
        (500, invalid(Value::Null, "wallet empty"), Fault::ProviderError),
        (400, invalid(Value::Null, "Invalid value: 'wallet empty'"), Fault::CallerError),
        (200, json!({"base_resp": {"status_msg": "Warming up"}}), Fault::RateLimit),
        (403, invalid("model_not_found", "No access"), Fault::ContentFilter),
    ];
    for (status, body, fault) in cases {
        let verdict = judge(&request, &target, status, &headers(&[]), body.to_string().as_bytes());
        assert!(matches!(verdict, Verdict::Failed(failure) if failure.fault == fault), "{body}: {verdict:?}");
    }
}
