//! What a provider's error means: one table, read from the top.

use Sign::{
    Always, BlamesField, Code, CodeEnd, CodePart, Doubtful, Form, Moderated, NoSuchPath, NotJson, QuotaId, RetryAfter,
    Text,
};

use super::clouds;
use super::error::ProviderError;
use super::hints;
use crate::config::Fault::{
    Auth, CallerError, ContentFilter, ContextWindow, OverRateLimit, Quota, RateLimit, UnknownModel, UnservedApi,
};
use crate::config::{FailureRule, Fault, Millis, Provider};
use crate::syntax::http::{Headers, header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub fault: Fault,
    /// As the provider gave it, with no cap.
    pub retry_after: Option<Millis>,
}

enum Sign {
    Always,
    /// The sign fits one request's trouble as well as the target's, so other requests have to confirm it.
    Doubtful(&'static Sign),
    /// One of the error's labels is one of these.
    Code(&'static [&'static str]),
    /// One of the error's labels ends with one of these.
    CodeEnd(&'static [&'static str]),
    /// One of the error's labels holds one of these.
    CodePart(&'static [&'static str]),
    /// The provider's own words hold one of these.
    Text(&'static [&'static str]),
    /// They hold one word of each of the lists, and none of the words after them. The error asks for no wait.
    Form(&'static [&'static [&'static str]], &'static [&'static str]),
    /// Part of the name of a Google quota that ran out.
    QuotaId(&'static str),
    /// The error blames a request field other than `model`.
    BlamesField,
    Moderated,
    /// The call is to an API that many servers lack, and the error is neither about a model nor a load balancer's.
    NoSuchPath,
    NotJson,
    RetryAfter,
}

const ANY_STATUS: &[u16] = &[];
/// An error that repeats such a path holds the word `models`, whatever it is about.
const GEMINI_PATH_ENDS: [&str; 3] = [":generatecontent", ":streamgeneratecontent", ":counttokens"];

/// The first row whose status and sign both match decides. What matches none is a doubtful provider error.
#[rustfmt::skip]
const TABLE: &[(&[u16], Sign, Fault)] = &[
    // Limits that pass by themselves, though they are worded like an empty account.
    // A daily quota of one model must not rest the provider's other models.
    (&[429], QuotaId("permodel"), RateLimit),
    (&[429], QuotaId("perday"), Quota),
    (&[429], QuotaId("perminute"), RateLimit),
    (&[402], RetryAfter, RateLimit),

    (&[413], Code(&["rate_limit_exceeded"]), OverRateLimit),
    (&[429], Text(&["request too large"]), OverRateLimit),
    (&[402], Text(&["fewer max_tokens"]), OverRateLimit),
    // The cheaper tier that the caller chose has no room.
    (&[429], Code(&["resource_unavailable"]), OverRateLimit),
    (&[429], Text(&["flex does not have sufficient resources"]), OverRateLimit),

    (ANY_STATUS, Code(&[
        "insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded", "organization_usage_limit_exceeded", "billing_hard_limit_reached",
        "billing_error", "enforced_spend_limit_reached", "blocked_api_access", "contract_spend_limit_reached",
    ]), Quota),
    (&[400], Text(&["credit balance is too low", "reached your specified"]), Quota),
    (&[429], Text(&["prepayment credits are depleted", "spending cap"]), Quota),
    (&[403], Text(&["key limit exceeded"]), Quota),

    // Before any class that passes a reply on, since a client would blame a 401 on its own key.
    (&[401], Doubtful(&Text(&["scope", "insufficient permissions"])), Auth),
    (&[401], Always, Auth),

    (ANY_STATUS, Code(&["content_filter", "responsibleaipolicyviolation", "invalid_prompt"]), ContentFilter),
    (ANY_STATUS, CodeEnd(&["_policy", "_policy_violation"]), ContentFilter),
    (&[403], Moderated, ContentFilter),
    (&[403], Code(&["guardrail", "guardrail_violation"]), ContentFilter),
    (&[403], Text(&["guardrail"]), ContentFilter),
    (&[400], Text(&["content exists risk", "content filtering policy", "by content moderation", "may violate our polic"]), ContentFilter),

    (ANY_STATUS, Code(&[
        "context_length_exceeded", "exceed_context_size_error", "model_context_window_exceeded",
    ]), ContextWindow),
    (&[400, 413, 422, 500], Text(&[
        "prompt is too long", "input token count", "maximum context length", "too large for model",
        "maximum model length", "exceed context limit", "input length and ", "exceeds the context window",
        "context size has been exceeded", "exceeds the available context size", "model_context_window_exceeded",
        "cannot be greater than max_model_len", "context length is only", "than the context length",
        "exceeds the context length",
    ]), ContextWindow),

    // Google refuses a caller's upload or cache that is not ready, or is gone, as it would a key. Another may have it.
    (&[400, 403], Text(&["not in an active state", "permission to access the file", "cachedcontent not found"]), UnservedApi),
    (&[400, 403], Code(&[
        "api_key_invalid", "invalid_api_key", "organization_restricted", "organization_on_hold",
        "cmek_key_disabled", "claude_code_key_creator_not_member", "account_deactivated",
        "unsupported_country_region_territory", "api_key_service_blocked", "service_disabled", "consumer_suspended",
    ]), Auth),
    (&[400, 403], Text(&["api key not valid", "api key expired", "api key was reported as leaked"]), Auth),
    (&[400, 403], Text(&["location is not supported", "free tier is not available"]), Auth),
    (&[400, 403], Doubtful(&Code(&["failed_precondition"])), Auth),

    // One caller's choice of API must not rest a model that serves everyone else.
    (&[400, 403, 404], Text(&[
        "not supported in the v1/", "only supported in v1/", "not allowed to generate embeddings",
        "not allowed to sample",
    ]), UnservedApi),
    // The model's chat template cannot render this conversation, which another model's may.
    (&[500], Text(&["jinja exception"]), UnservedApi),
    // Bedrock says the same of a model that it lacks and of one that lacks this API.
    (&[404], Doubtful(&Text(&["support this api"])), UnknownModel),

    (ANY_STATUS, Code(&[
        "model_not_found", "deploymentnotfound", "model_decommissioned", "invalid_model",
    ]), UnknownModel),
    (&[400], Text(&["model not exist", "is not a valid model id"]), UnknownModel),

    // What is missing is something that the caller named, such as a previous response.
    (&[404], BlamesField, CallerError),
    (&[404], Code(&["previous_response_not_found"]), CallerError),
    (&[404], Code(&["image_not_found"]), UnservedApi),
    // The model lacks something that this request needs, which another model may have.
    (&[404], Text(&["no endpoints found that"]), UnservedApi),
    (&[500], Text(&["not supported", "does not support", "unsupported"]), UnservedApi),
    (&[404], Text(&[
        "file not found", "no such file", "response with id", "item with id",
        "conversation with id", "prompt with id", "store with id", "container with id",
    ]), CallerError),

    (&[404, 405, 501], NoSuchPath, UnservedApi),

    // An aggregator's key may be barred from one model only.
    (&[403], Text(&["model"]), UnknownModel),
    // A load balancer's, during a deployment. One of these is no reason for a rest.
    (&[404], NotJson, Fault::ProviderError),

    (&[404, 410], Text(&["model"]), UnknownModel),

    // Refused content, a full window and an empty account, in words that no row above has.
    (&[400, 403, 422], CodePart(&["moderation", "content_filter", "safety", "inspection"]), ContentFilter),
    (&[400, 403, 422], Form(
        &[
            &["content", "prompt", "input", "request", "message", "image", "内容"],
            &[
                "safety system", "safety filter", "safety polic", "content polic", "usage polic", "moderation", "flagged",
                "inappropriate", "unsafe", "harmful", "nsfw", "sensitive", "敏感", "不安全",
            ],
        ],
        &["case-sensitive", "case sensitive", "parameter", "argument", "supported", "permitted", "account", "organization"],
    ), ContentFilter),
    (&[400, 413, 422], Form(
        &[
            &["prompt", "input", "context", "conversation", "messages", "request"],
            &["token", "context"],
            &["exceed", "too long", "too large", "too many", "longer than", "more than", "overflow", "not fit"],
        ],
        &["max_tokens", "_tokens'", "_completion_tokens", "_output_tokens", "output token", "budget", "per minute", "image"],
    ), ContextWindow),
    (&[400, 403, 429], Doubtful(&Form(
        &[&["balance", "credit", "funds", "recharge", "top up", "arrears", "overdue"]],
        &["rate limit", "rate-limit", "per minute", "per day", "try again", "balancer"],
    )), Quota),
    (&[429], Doubtful(&Always), RateLimit),
    (&[402], Always, Quota),
    (&[403], Doubtful(&Always), Auth),
    (&[404, 410], Doubtful(&Always), UnknownModel),
    (&[503, 529], Always, Fault::ProviderError),
    (ANY_STATUS, Code(&["overloaded_error", "server_is_overloaded"]), Fault::ProviderError),
    // The caller's `accept`, query and tracing headers are passed on, so 406, 414 and 431 are its doing too.
    (&[400, 406, 413, 414, 422, 431], Always, CallerError),
];

impl Sign {
    fn is_in(&self, error: &ProviderError, headers: &Headers, provider: &Provider, is_optional_api: bool) -> bool {
        match self {
            Always => true,
            Doubtful(sign) => sign.is_in(error, headers, provider, is_optional_api),
            Code(codes) => codes.iter().any(|code| error.has_code(code)),
            CodeEnd(ends) => error.codes.iter().any(|code| ends.iter().any(|end| code.ends_with(end))),
            CodePart(parts) => error.codes.iter().any(|code| parts.iter().any(|part| code.contains(part))),
            Text(texts) => !error.echoes_request && texts.iter().any(|text| error.message.contains(text)),
            Form(lists, ruled_out) => {
                lists.iter().all(|words| Text(words).is_in(error, headers, provider, is_optional_api))
                    && !ruled_out.iter().any(|word| error.contains(word))
                    && !RetryAfter.is_in(error, headers, provider, is_optional_api)
            }
            QuotaId(part) => error.quota_ids.contains(part),
            BlamesField => !matches!(error.param.as_str(), "" | "model"),
            Moderated => error.moderated,
            NoSuchPath => {
                let is_about_model = error.contains("model") && !GEMINI_PATH_ENDS.iter().any(|end| error.contains(end));
                is_optional_api && !is_about_model && (error.is_json || provider.apis_are_guessed)
            }
            NotJson => !error.is_json,
            RetryAfter => header(headers, "retry-after").is_some(),
        }
    }
}

fn applies(rule: &FailureRule, error: &ProviderError) -> bool {
    rule.status.is_none_or(|status| status == error.status || status == error.http_status)
        && rule.contains.as_ref().is_none_or(|text| error.contains(text))
}

/// The class, and whether the error is an unmistakable sign of it. An operator's rule always is.
fn classify(error: &ProviderError, headers: &Headers, provider: &Provider, is_optional_api: bool) -> (Fault, bool) {
    let configured = provider.failures.iter().find(|rule| applies(rule, error)).map(|rule| (rule.means, true));
    let built_in = || {
        let mut rows = TABLE.iter().filter(|(statuses, ..)| statuses.is_empty() || statuses.contains(&error.status));
        let row = rows.find(|(_, sign, _)| sign.is_in(error, headers, provider, is_optional_api));
        row.map(|(_, sign, fault)| (*fault, !matches!(sign, Doubtful(_))))
    };
    let of_cloud = || clouds::fault(provider.kind, headers, error);
    configured.or_else(of_cloud).or_else(built_in).unwrap_or((Fault::ProviderError, false))
}

impl Failure {
    /// A reply that is cut short, corrupt or empty.
    pub const BROKEN: Self = Self { fault: Fault::ProviderError, retry_after: None };

    /// A reply that is no use here, through no fault of the provider's.
    pub const UNUSABLE: Self = Self { fault: CallerError, retry_after: None };

    pub(crate) fn read(
        provider: &Provider,
        is_optional_api: bool,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Self {
        let error = ProviderError::read(status, body);
        let (fault, _) = classify(&error, headers, provider, is_optional_api);
        Self { fault, retry_after: hints::retry_after(fault, headers, &error, unix_ms) }
    }

    /// Whether no single request could have drawn this error from a healthy target.
    pub(crate) fn is_unmistakable(provider: &Provider, status: u16, headers: &Headers, body: &[u8]) -> bool {
        classify(&ProviderError::read(status, body), headers, provider, false).1
    }

    pub(crate) fn without_answer(provider: &Provider, status: u16, body: &[u8]) -> Self {
        let error = ProviderError::read(status, body);
        let rule = provider.failures.iter().find(|rule| applies(rule, &error));
        Self { fault: rule.map_or(Fault::ProviderError, |rule| rule.means), retry_after: None }
    }

    /// An error event has no headers, so it has no hint that needs the time, and its API is known to be served.
    pub(crate) fn in_stream(provider: &Provider, body: &[u8]) -> Self {
        Self::read(provider, false, 200, &Headers::new(), body, 0)
    }
}
