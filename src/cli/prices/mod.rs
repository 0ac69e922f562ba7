//! Providers' list prices. `make prices` rebuilds the table from genai-prices, whose licence it holds.

use std::collections::BTreeMap;

use anyhow::Result;
use fusebox::config::document::{Document, PriceSpec};
use fusebox::config::{Endpoint, Kind, WILDCARD, find_listed};
use serde::Deserialize;
use serde_json::value::RawValue;

/// By model.
pub type List<'p> = BTreeMap<String, &'p RawValue>;

#[derive(Deserialize)]
pub struct Table {
    pub source: &'static str,
    pub date: &'static str,
    lists: BTreeMap<&'static str, List<'static>>,
}

const LIST_OF_HOST: [(&str, &str); 11] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "google"),
    ("api.deepseek.com", "deepseek"),
    ("openrouter.ai", "openrouter"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral"),
    ("api.x.ai", "x-ai"),
    ("api.together.xyz", "together"),
    ("api.fireworks.ai", "fireworks"),
    ("api.cerebras.ai", "cerebras"),
];

impl Table {
    pub fn read() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("table.json"))?)
    }

    /// The host says more than the kind, which may only describe the API.
    pub fn list_of(&self, kind: Kind, base_url: &str) -> Option<&List<'static>> {
        let host = Endpoint::parse(base_url).map(|endpoint| endpoint.host).unwrap_or_default();
        let of_kind = match kind {
            Kind::Openai => "openai",
            Kind::Azure => "azure",
            Kind::Anthropic => "anthropic",
            Kind::Gemini | Kind::Vertex => "google",
            Kind::Bedrock => "aws",
            Kind::Deepseek => "deepseek",
            Kind::Openrouter => "openrouter",
            Kind::Groq => "groq",
            Kind::Mistral => "mistral",
            _ => "",
        };
        self.lists.get(LIST_OF_HOST.iter().find(|(known, _)| *known == host).map_or(of_kind, |(_, list)| list))
    }

    /// Adds what the document's targets need to `lists`, which is by provider. An entry that is there already stays.
    pub fn fill(&self, document: &Document, lists: &mut BTreeMap<String, List>) {
        for (provider_name, model) in listed_models(document) {
            let provider = document.providers.0.get(provider_name);
            let Some(list) = provider.and_then(|it| self.list_of(it.kind, &it.base_url)) else { continue };
            let filled = lists.entry(provider_name.to_owned()).or_default();
            // An unknown model gets the whole list too, from which its error suggests a name.
            let found = find_listed(list, model).filter(|_| model != WILDCARD);
            if found.is_none() && find_listed(filled, model).is_some() {
                continue;
            }
            for (name, price) in found.map_or_else(|| list.iter().collect(), |entry| vec![entry]) {
                filled.entry(name.clone()).or_insert(price);
            }
        }
    }
}

/// The provider and the model of each target that has a price of `"list"`.
pub fn listed_models(document: &Document) -> impl Iterator<Item = (&str, &str)> {
    let is_list = |own: &Option<PriceSpec>, shared: &Option<PriceSpec>| {
        own.as_ref().or(shared.as_ref()).is_some_and(|price| price.is_list)
    };
    let targets = document.targets.0.iter().filter(move |(_, target)| {
        is_list(&target.price, &document.default_price) || is_list(&target.baseline_price, &document.baseline_price)
    });
    targets.map(|(name, target)| (target.provider.as_str(), target.model.as_deref().unwrap_or(name).trim()))
}
