//! A Messages request as Bedrock and Vertex take it: the model is in the path, and the version is in the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api::facts::Operation;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::catalog::names::without_bedrock_region;
use crate::config::{Api, Kind, Target};
use crate::provider::clouds::{beta_at, fields_of_beta};
use crate::syntax::fields::Fields;
use crate::syntax::http::Headers;
use crate::syntax::json::{Json, quoted};
use crate::syntax::path::remove_at;
use crate::translate::changes::Changes;

const IN_BEDROCK_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':');
const IN_VERTEX_PATH: &AsciiSet = &IN_BEDROCK_PATH.remove(b'@');
const VERSION_HEADER: &str = "anthropic-version";
const BETA_HEADER: &str = "anthropic-beta";

pub(crate) fn is_claude_at_cloud(api: Api, target: &Target) -> bool {
    target.provider.kind.is_cloud() && protocol(api).facts().is_native_to_claude
}

pub(crate) fn claude_path(request: &Request, target: &Target) -> String {
    let base = target.provider.endpoint.path.as_str();
    let is_count = request.operation() == Operation::CountTokens;
    if target.provider.kind == Kind::Bedrock {
        let invoke = if request.is_stream() { "invoke-with-response-stream" } else { "invoke" };
        // Bedrock counts for a model, and not for an inference profile.
        let model = if is_count { without_bedrock_region(&target.model) } else { &target.model };
        let model = utf8_percent_encode(model, IN_BEDROCK_PATH);
        return format!("{base}/model/{model}/{}", if is_count { "count-tokens" } else { invoke });
    }
    let model = utf8_percent_encode(if is_count { "count-tokens" } else { &target.model }, IN_VERTEX_PATH);
    let method = if request.is_stream() { "streamRawPredict" } else { "rawPredict" };
    format!("{base}/publishers/anthropic/models/{model}:{method}")
}

/// Rewrites a finished Messages request.
pub(crate) fn adapt_claude(
    request: &Request,
    target: &Target,
    body: &mut Vec<u8>,
    headers: &mut Headers,
    changes: &mut Changes,
) {
    let is_bedrock = target.provider.kind == Kind::Bedrock;
    let is_count = request.operation() == Operation::CountTokens;
    let mut fields = Fields::of(Json::from_bytes(body).unwrap_or_default());
    if !fields.get("anthropic_version").is_string() {
        // Each cloud takes only this one.
        fields.set("anthropic_version", quoted(if is_bedrock { "bedrock-2023-05-31" } else { "vertex-2023-10-16" }));
    }
    if is_bedrock || !is_count {
        fields.remove("model");
    }
    let betas = accepted_betas(target, headers, &mut fields, changes);
    headers.retain(|(name, _)| ![BETA_HEADER, VERSION_HEADER, "accept"].contains(&name.as_str()));
    headers.push(("accept".to_owned(), b"application/json".into()));
    if is_bedrock {
        fields.remove("stream");
        add_betas(&mut fields, &betas);
    } else if !betas.is_empty() {
        headers.push((BETA_HEADER.to_owned(), betas.join(",").into()));
    }
    *body = if is_bedrock && is_count { as_bedrock_count(fields) } else { fields.finish() }.into_bytes();
}

/// Betas in the provider's own `headers` have replaced the client's, and are not checked.
fn accepted_betas(target: &Target, headers: &Headers, fields: &mut Fields, changes: &mut Changes) -> Vec<String> {
    let is_operators = target.provider.headers.plain.iter().any(|(name, _)| name == BETA_HEADER);
    let lists =
        headers.iter().filter(|(name, _)| name == BETA_HEADER).filter_map(|(_, list)| str::from_utf8(list).ok());
    let mut accepted = Vec::new();
    for beta in lists.flat_map(|list| list.split(',')).map(str::trim).filter(|beta| !beta.is_empty()) {
        match if is_operators { Some(beta) } else { beta_at(target.provider.kind, beta) } {
            Some(name) if accepted.iter().all(|earlier| earlier != name) => accepted.push(name.to_owned()),
            Some(_) => {}
            None => drop_beta(beta, fields, changes),
        }
    }
    accepted
}

/// A field is refused without its beta.
fn drop_beta(beta: &str, fields: &mut Fields, changes: &mut Changes) {
    changes.dropped(beta);
    for path in fields_of_beta(beta) {
        let Some((name, rest)) = path.split_first() else { continue };
        let was_there = if rest.is_empty() {
            !fields.get(name).is_null()
        } else {
            fields.edit(name, &mut |patches, value| remove_at(patches, value, rest, &mut |_| {}))
        };
        if was_there {
            changes.dropped(&path.join("."));
        }
        if was_there && (rest.is_empty() || !fields.get(name).is_set()) {
            fields.remove(name);
        }
    }
}

fn add_betas(fields: &mut Fields, betas: &[String]) {
    let written = fields.get("anthropic_beta");
    let mut all = Vec::new();
    written.each(|beta| all.push(beta.raw().to_owned()));
    all.extend(betas.iter().filter(|beta| !written.any(|it| it.is(beta))).map(|beta| quoted(beta)));
    if !all.is_empty() {
        fields.set("anthropic_beta", format!("[{}]", all.join(",")));
    }
}

/// Bedrock counts only a body that it could also answer, so that needs a limit above its thinking budget.
fn as_bedrock_count(mut fields: Fields) -> String {
    if fields.get("max_tokens").is_null() {
        let budget = fields.get("thinking").get("budget_tokens").count().unwrap_or(0);
        fields.set("max_tokens", budget.saturating_add(1).max(1024).to_string());
    }
    format!(r#"{{"input":{{"invokeModel":{{"body":"{}"}}}}}}"#, STANDARD.encode(fields.finish()))
}
