//! What Bedrock and Vertex accept of Claude's betas, and how they say no.

use super::error::ProviderError;
use crate::config::Fault::{Auth, ContextWindow, Quota, RateLimit, UnknownModel, UnservedApi};
use crate::config::{Fault, Kind};
use crate::syntax::http::{Headers, header};

#[rustfmt::skip]
const BETAS_OF_BOTH: &[&str] = &[
    "compact-2026-01-12", "computer-use-2024-10-22", "computer-use-2025-01-24", "computer-use-2025-11-24",
    "context-1m-2025-08-07", "context-management-2025-06-27", "dangerous-tool-use-2026-09-03",
    "interleaved-thinking-2025-05-14", "thinking-binding-controls-2026-08-01", "thinking-display-updates-2026-08-18",
    "tool-search-tool-2025-10-19",
];

#[rustfmt::skip]
const BETAS_OF_BEDROCK: &[&str] = &[
    "effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14", "mid-conversation-output-config-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
];

const BETAS_OF_VERTEX: &[&str] = &["compact-2026-09-04", "per-turn-control-2026-07-01", "web-search-2025-03-05"];

/// By the start of a beta's name, the paths of the hints that it allows.
#[rustfmt::skip]
const FIELDS_OF_BETAS: &[(&str, &[&[&str]])] = &[
    ("effort-", &[&["output_config", "effort"]]),
    ("per-turn-control-", &[&["messages", "output_config"]]),
    ("mid-conversation-output-config-", &[&["messages", "output_config"]]),
    ("task-budgets-", &[&["output_config", "task_budget"]]),
    ("fast-mode-", &[&["speed"]]),
    ("prompt-caching-scope-", &[
        &["cache_control", "scope"], &["system", "cache_control", "scope"], &["tools", "cache_control", "scope"],
        &["messages", "content", "cache_control", "scope"],
    ]),
];

pub(crate) fn fields_of_beta(beta: &str) -> &'static [&'static [&'static str]] {
    FIELDS_OF_BETAS.iter().find(|(start, _)| beta.starts_with(start)).map_or(&[], |(_, fields)| fields)
}

/// The cloud's name for a beta. `None` for one that would make it refuse the whole request.
pub(crate) fn beta_at(kind: Kind, beta: &str) -> Option<&'static str> {
    let beta = if beta == "advanced-tool-use-2025-11-20" { "tool-search-tool-2025-10-19" } else { beta };
    let own = if kind == Kind::Bedrock { BETAS_OF_BEDROCK } else { BETAS_OF_VERTEX };
    BETAS_OF_BOTH.iter().chain(own).copied().find(|known| *known == beta)
}

/// By the start of `x-amzn-errortype`. A signature's error quotes the path, and so would pass for one about a model.
#[rustfmt::skip]
const AWS_ERRORS: &[(&[&str], Fault)] = &[
    (&["ServiceQuotaExceeded"], RateLimit),
    (&[
        "UnrecognizedClient", "InvalidSignature", "IncompleteSignature", "SignatureDoesNotMatch", "ExpiredToken",
        "MissingAuthenticationToken",
    ], Auth),
];

/// By the words of a 400 or a 403, which would otherwise be taken for the caller's fault or the key's.
#[rustfmt::skip]
const WORDS: &[(&[&str], Fault)] = &[
    (&["input is too long", "too many total text bytes"], ContextWindow),
    (&[
        "model identifier is invalid", "on-demand throughput", "reached the end of its life", "not servable in region",
        "not allowed to use publisher model", "use case details have not been submitted",
    ], UnknownModel),
    (&["operation not allowed", "make sure your api key is valid"], Auth),
    // An organisation's policy forbids a feature that this caller asked for.
    (&["allowedpartnermodelfeatures", "disallowed feature"], UnservedApi),
];

/// The class, and whether the sign is unmistakable. `None` leaves the error to the table that all kinds share.
pub(crate) fn fault(kind: Kind, headers: &Headers, error: &ProviderError) -> Option<(Fault, bool)> {
    if !kind.is_cloud() {
        return None;
    }
    let name = header(headers, "x-amzn-errortype").unwrap_or_default();
    let by_name = AWS_ERRORS.iter().find(|(names, _)| names.iter().any(|known| name.starts_with(known.as_bytes())));
    let has_own_words = matches!(error.status, 400 | 403) && !error.echoes_request;
    let by_words =
        || WORDS.iter().find(|(words, _)| has_own_words && words.iter().any(|it| error.message.contains(it)));
    let known =
        by_name.or_else(by_words).map(|(_, fault)| *fault).or(error.has_code("billing_disabled").then_some(Quota));
    // A cloud's permissions and policies can forbid one action, such as streaming, and allow the others.
    let doubtful = || {
        let is_forbidden = has_own_words && error.message.contains("is not authorized to perform");
        is_forbidden.then_some(UnknownModel).or(error.has_code("failed_precondition").then_some(Auth))
    };
    known.map(|fault| (fault, true)).or_else(|| doubtful().map(|fault| (fault, false)))
}
