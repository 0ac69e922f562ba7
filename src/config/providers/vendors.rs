//! The vendors that have one public address, and so need no entry under `providers`.

use crate::catalog::{List, catalog};
use crate::config::{Api, Kind};

pub struct Vendor {
    pub name: &'static str,
    pub kind: Kind,
    pub base_url: &'static str,
    /// The usual variable for its key.
    pub key_variable: &'static str,
    /// Its list in the catalog.
    list: &'static str,
    /// For a vendor that serves no conversations at this address.
    pub only_apis: Option<&'static [Api]>,
}

const fn vendor(
    name: &'static str,
    kind: Kind,
    base_url: &'static str,
    key_variable: &'static str,
    list: &'static str,
) -> Vendor {
    Vendor { name, kind, base_url, key_variable, list, only_apis: None }
}

impl Vendor {
    const fn only(self, apis: &'static [Api]) -> Self {
        Self { only_apis: Some(apis), ..self }
    }
}

#[rustfmt::skip]
pub const VENDORS: [Vendor; 13] = [
    vendor("anthropic", Kind::Anthropic, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic"),
    vendor("openai", Kind::Openai, "https://api.openai.com/v1", "OPENAI_API_KEY", "openai"),
    vendor("gemini", Kind::Gemini, "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "google"),
    vendor("deepseek", Kind::Deepseek, "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", "deepseek"),
    vendor("mistral", Kind::Mistral, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral"),
    vendor("xai", Kind::Compatible, "https://api.x.ai/v1", "XAI_API_KEY", "x-ai"),
    vendor("groq", Kind::Groq, "https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq"),
    vendor("openrouter", Kind::Openrouter, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    vendor("together", Kind::Compatible, "https://api.together.xyz/v1", "TOGETHER_API_KEY", "together"),
    vendor("fireworks", Kind::Compatible, "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", "fireworks"),
    vendor("cerebras", Kind::Compatible, "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "cerebras"),
    vendor("cohere", Kind::Compatible, "https://api.cohere.com/v2", "COHERE_API_KEY", "cohere").only(&[Api::Rerank]),
    vendor("jina", Kind::Compatible, "https://api.jina.ai/v1", "JINA_API_KEY", "jina").only(&[Api::Embeddings, Api::Rerank]),
];

impl Vendor {
    pub fn named(name: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.name == name)
    }

    pub(crate) fn of_kind(kind: Kind) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.kind == kind && kind != Kind::Compatible)
    }

    pub(crate) fn at_host(host: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.base_url.split('/').nth(2) == Some(host))
    }

    pub fn models(&self) -> Option<&'static List> {
        catalog().list(self.list)
    }
}

/// The catalog's list for a provider. The host says more than the kind, which may only describe the API.
pub fn models_at(kind: Kind, host: &str) -> Option<&'static List> {
    match (Vendor::at_host(host).or(Vendor::of_kind(kind)), kind) {
        (Some(vendor), _) => vendor.models(),
        (None, Kind::Azure) => catalog().list("azure"),
        (None, Kind::Bedrock) => catalog().list("aws"),
        (None, Kind::Vertex) => catalog().list("google"),
        (None, _) => None,
    }
}
