//! Which API a deployment is for, and whether its provider has that in a form which Fusebox can pass on.

use serde_json::{Value, json};

use super::providers::{SkipReason, list_of};
use super::section::set;
use crate::catalog::{Model, names};
use crate::config::Api::{self, Embeddings, Images, Moderations, Rerank, Responses, Speech, Transcriptions};
use crate::config::{Kind, default_apis};

/// By LiteLLM's `mode`. `None` is any conversation.
const MODES: [(&str, Option<Api>); 10] = [
    ("chat", None),
    ("completion", None),
    ("responses", Some(Responses)),
    ("embedding", Some(Embeddings)),
    ("audio_transcription", Some(Transcriptions)),
    ("audio_speech", Some(Speech)),
    ("image_generation", Some(Images)),
    ("image_edit", Some(Images)),
    ("rerank", Some(Rerank)),
    ("moderation", Some(Moderations)),
];

/// What these serve beside conversations, where their kind would promise more.
const FEWER_APIS: [(&str, &[Api]); 10] = [
    ("cerebras", &[]),
    ("cohere", &[Rerank]),
    ("deepinfra", &[Embeddings, Transcriptions, Speech, Images]),
    ("fireworks_ai", &[Embeddings, Rerank]),
    ("infinity", &[Embeddings, Rerank]),
    ("jina_ai", &[Embeddings, Rerank]),
    ("lm_studio", &[Embeddings]),
    ("openrouter", &[Embeddings, Speech]),
    ("together_ai", &[Embeddings, Transcriptions, Speech, Images, Rerank]),
    ("xai", &[Images]),
];
const WITHOUT_CONVERSATIONS: [&str; 3] = ["cohere", "infinity", "jina_ai"];
/// Bedrock has their models only in APIs of its own.
const MAKERS_WITHOUT_CHAT: [&str; 5] = ["amazon.", "ai21.", "cohere.", "meta.", "stability."];

const IF_MISJUDGED: &str = "; if the model's name misleads, give its mode";

/// Returns the deployment's API, unless it is for conversations in any. Its provider gets the `apis` that it needs.
pub(super) fn settle(provider: &mut Value, vendor: &str, model: &str, mode: &str) -> Result<Option<Api>, SkipReason> {
    let kind: Kind =
        provider.get("kind").and_then(|kind| serde_json::from_value(kind.clone()).ok()).unwrap_or_default();
    let known = Model::describe(list_of(provider), model);
    let by_name = known.task.map(Api::of_task).or(known.embeds.then_some(Embeddings));
    let api = match MODES.into_iter().find(|(name, _)| *name == mode) {
        Some((_, api)) => api,
        None if mode.is_empty() && names::is_for_video_or_realtime(model) => {
            return Err(format!("Fusebox does not serve video or realtime audio{IF_MISJUDGED}"));
        }
        None if mode.is_empty() => by_name,
        None => return Err(format!("Fusebox does not serve the mode {mode:?}")),
    };
    let listed = provider.get("apis").and_then(|apis| serde_json::from_value(apis.clone()).ok());
    let of_kind: Vec<Api> = listed.unwrap_or_else(|| default_apis(kind, None));
    let fewer = FEWER_APIS.into_iter().find(|(name, _)| *name == vendor).map(|(_, apis)| apis);
    let served = fewer.unwrap_or(&of_kind);
    let has_conversations = !WITHOUT_CONVERSATIONS.contains(&vendor);
    if !has_conversations {
        set(provider, "apis", Some(json!(served)));
    }
    match api {
        Some(Responses) | None if !has_conversations && !model.contains('*') => {
            Err(format!("Fusebox serves no conversations at {vendor}; if the model is for other work, give its mode"))
        }
        Some(Responses) | None if kind == Kind::Bedrock && lacks_chat_at_bedrock(model) => {
            Err("Bedrock serves this model in neither Anthropic's API nor OpenAI's".to_owned())
        }
        // LiteLLM translates for the providers that lack it, as Fusebox does.
        Some(Responses) if of_kind.contains(&Responses) && !names::is_claude(model) => {
            set(provider, "apis", Some(json!([Responses])));
            drop_version_without_responses(provider, kind);
            Ok(api)
        }
        Some(Responses) | None => Ok(None),
        Some(api) if !served.contains(&api) => {
            let advice = if mode.is_empty() { IF_MISJUDGED } else { "" };
            Err(format!("{vendor} has no API for {} that Fusebox could pass requests on to{advice}", api.label()))
        }
        Some(api) => {
            // Where its name does not show its task, this tells the gateway how to check it.
            set(provider, "apis", (api.task().is_some() && by_name != Some(api)).then(|| json!([api])));
            Ok(Some(api))
        }
    }
}

fn lacks_chat_at_bedrock(model: &str) -> bool {
    MAKERS_WITHOUT_CHAT.iter().any(|maker| names::without_bedrock_region(model).starts_with(maker))
}

/// Without a version, Azure is called at the paths that have every API.
fn drop_version_without_responses(provider: &mut Value, kind: Kind) {
    let version = provider.get("api_version").and_then(Value::as_str);
    let is_too_old = !default_apis(kind, version).contains(&Responses);
    if let Some(fields) = provider.as_object_mut().filter(|_| is_too_old) {
        fields.remove("api_version");
    }
}
