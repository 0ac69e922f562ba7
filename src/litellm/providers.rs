//! The providers behind LiteLLM's deployments, and their keys.

use std::collections::BTreeMap;

use crate::catalog::List;
use crate::config::{Api, CALL_PATHS, Endpoint, Kind, models_at};
use serde_json::{Map, Value, json};

use super::Environment;
use super::section::{Section, set, text};
use super::work;

pub(super) const FROM_ENVIRONMENT: &str = "os.environ/";
/// A shorter value is a placeholder, and would be found in a URL by chance.
const SHORTEST_KEY: usize = 8;
/// Any other header may hold a key.
const PLAIN_HEADERS: [&str; 6] =
    ["anthropic-beta", "anthropic-version", "openai-beta", "openai-project", "http-referer", "x-title"];

/// LiteLLM's name, the kind, the default URL, and the variable that LiteLLM reads a key from by default.
const VENDORS: [(&str, &str, &str, &str); 25] = [
    ("openai", "openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("text-completion-openai", "openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    ("azure", "azure", "", "AZURE_API_KEY"),
    ("anthropic", "anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    ("gemini", "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    ("bedrock", "bedrock", "", ""),
    ("vertex_ai", "vertex", "", ""),
    ("deepseek", "deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    ("openrouter", "openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    ("groq", "groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    ("mistral", "mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    ("hosted_vllm", "vllm", "", ""),
    ("ollama", "ollama", "http://localhost:11434/v1", ""),
    ("ollama_chat", "ollama", "http://localhost:11434/v1", ""),
    ("xai", "compatible", "https://api.x.ai/v1", "XAI_API_KEY"),
    ("together_ai", "compatible", "https://api.together.xyz/v1", "TOGETHERAI_API_KEY"),
    ("fireworks_ai", "compatible", "https://api.fireworks.ai/inference/v1", "FIREWORKS_AI_API_KEY"),
    ("cerebras", "compatible", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    ("deepinfra", "compatible", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    ("cohere", "compatible", "https://api.cohere.com/v2", "COHERE_API_KEY"),
    ("jina_ai", "compatible", "https://api.jina.ai/v1", "JINA_AI_API_KEY"),
    ("infinity", "compatible", "", ""),
    ("lm_studio", "compatible", "", ""),
    ("openai_like", "compatible", "", ""),
    ("litellm_proxy", "compatible", "", ""),
];

/// LiteLLM knows the vendor of a well-known model that has no prefix.
#[rustfmt::skip]
pub(super) const BARE_MODELS: [(&str, &[&str]); 5] = [
    ("openai", &[
        "gpt-", "chatgpt-", "o1", "o3", "o4", "text-embedding-3", "text-embedding-ada", "ft:gpt-", "whisper-1", "tts-",
        "dall-e-", "omni-moderation-", "text-moderation-",
    ]),
    ("cohere", &["rerank-"]),
    ("anthropic", &["claude-"]),
    ("vertex_ai", &["gemini-"]),
    ("bedrock", &["anthropic.", "us.anthropic.", "eu.anthropic.", "global.anthropic."]),
];

const SHARED_URLS: [&str; 3] = [
    "/router_settings/default_litellm_params/api_base",
    "/router_settings/default_litellm_params/base_url",
    "/litellm_settings/api_base",
];

/// Why a deployment is left out.
pub(super) type SkipReason = String;

pub(super) struct Providers {
    environment: Environment,
    /// The `api_base` that the file gives to all deployments.
    shared_url: Option<String>,
    pub by_name: Map<String, Value>,
    /// The file's `environment_variables`.
    variables: BTreeMap<String, String>,
    /// Every value in the file that may be a key.
    secrets: Vec<String>,
    /// The keys that stood in the file, and the variable that each must move to.
    moved_keys: Vec<(String, String)>,
}

pub(super) struct Model {
    pub vendor: &'static str,
    pub provider: String,
    pub name: String,
    /// `None` for conversations in any.
    pub api: Option<Api>,
}

/// The catalog's list for a provider.
pub(super) fn list_of(provider: &Value) -> Option<&'static List> {
    let kind: Kind = serde_json::from_value(provider.get("kind")?.clone()).ok()?;
    let endpoint = provider.get("base_url").and_then(Value::as_str).and_then(|url| Endpoint::parse(url).ok());
    models_at(kind, endpoint.as_ref().map_or("", |endpoint| &endpoint.host))
}

impl Providers {
    pub(super) fn of(file: &Value, environment: Environment) -> Self {
        let variables = file.get("environment_variables").and_then(Value::as_object).into_iter().flatten();
        let variables = variables.filter_map(|(name, value)| Some((name.clone(), text(value)?))).collect();
        let shared_url = SHARED_URLS.iter().find_map(|place| text(file.pointer(place)?));
        let mut providers = Self {
            environment,
            shared_url,
            by_name: Map::new(),
            variables,
            secrets: Vec::new(),
            moved_keys: Vec::new(),
        };
        providers.find_secrets(file, false);
        providers
    }

    fn find_secrets(&mut self, value: &Value, is_secret: bool) {
        const WORDS: [&str; 5] = ["key", "token", "secret", "password", "authorization"];
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.find_secrets(item, is_secret)),
            Value::Object(fields) => fields.iter().for_each(|(name, field)| {
                self.find_secrets(field, WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word)));
            }),
            _ => self.secrets.extend(text(value).filter(|text| is_secret && text.len() >= SHORTEST_KEY)),
        }
    }

    pub(super) fn holds_secret(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| (self.environment)(name))
    }

    /// Those with a public address whose usual key is set.
    pub(super) fn vendors_with_keys(&self) -> Vec<&'static str> {
        let has_key = |variable: &str| !variable.is_empty() && self.variable(variable).is_some();
        let usable = VENDORS.into_iter().filter(|(_, _, url, variable)| !url.is_empty() && has_key(variable));
        usable.map(|(vendor, ..)| vendor).filter(|vendor| *vendor != "text-completion-openai").collect()
    }

    /// The variable from which LiteLLM takes a vendor's URL, if one is set. Its key belongs to that host, and to no other.
    fn url_variable(&self, params: &Section, key: &str, vendor: &str) -> String {
        let usual = format!("{}_API_BASE", vendor.to_ascii_uppercase());
        let names = match vendor {
            "openai" | "text-completion-openai" => vec!["OPENAI_BASE_URL", "OPENAI_API_BASE"],
            "anthropic" => vec!["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"],
            "fireworks_ai" => vec!["FIREWORKS_API_BASE", &usual],
            "ollama_chat" => vec!["OLLAMA_API_BASE"],
            "bedrock" => vec!["AWS_BEDROCK_RUNTIME_ENDPOINT"],
            "vertex_ai" => vec!["VERTEXAI_API_BASE", "VERTEX_API_BASE"],
            _ => vec![usual.as_str()],
        };
        let found = names.into_iter().find(|name| self.variable(name).is_some() && !params.fields.contains_key(key));
        found
            .inspect(|name| params.notes.add(format!("note: {vendor} is reached at the URL in {name}")))
            .unwrap_or_default()
            .to_owned()
    }

    /// A value that goes into the output. Fusebox reads only keys from variables, so any other is read now.
    fn plain(&self, params: &mut Section, key: &str, default_variable: &str) -> Result<Option<String>, SkipReason> {
        let variable = |name: &str| self.variable(name);
        let value = match params.text(key) {
            None if params.fields.contains_key(key) => return Err(format!("its {key} is not a text")),
            None => Some(default_variable).filter(|name| !name.is_empty()).and_then(variable),
            Some(written) => match written.strip_prefix(FROM_ENVIRONMENT) {
                Some(name) => Some(variable(name).ok_or(format!("set {name}, for its {key}, and import again"))?),
                None => Some(written),
            },
        };
        match value {
            Some(value) if self.holds_secret(&value) => Err(format!("its {key} holds a key")),
            _ => Ok(value),
        }
    }

    /// The variable that holds a key. A key that stands in the file has to move to one.
    fn variable_for(&mut self, params: &mut Section, key: &str, vendor: &str) -> Option<String> {
        let written = params.text(key)?;
        if let Some(name) = written.strip_prefix(FROM_ENVIRONMENT) {
            return Some(name.to_owned());
        }
        if ["", "none", "empty"].contains(&written.to_ascii_lowercase().as_str()) {
            return Some(String::new());
        }
        if let Some((_, name)) = self.moved_keys.iter().find(|(known, _)| *known == written) {
            return Some(name.clone());
        }
        let name = format!("{}_KEY_{}", vendor.to_ascii_uppercase().replace('-', "_"), self.moved_keys.len() + 1);
        params.notes.add(format!("to do: set {name} to the key in {}", params.field(key)));
        self.moved_keys.push((written, name.clone()));
        Some(name)
    }

    /// Takes the settings that say where a deployment is, and adds its provider if that is new.
    pub(super) fn add(&mut self, params: &mut Section, mode: &str) -> Result<Model, SkipReason> {
        let written = self.plain(params, "model", "")?.ok_or("it names no model")?;
        let (prefix, name) = match (params.text("custom_llm_provider"), written.split_once('/')) {
            (Some(vendor), Some((prefix, name))) if vendor == prefix => (vendor, name),
            (Some(vendor), _) => (vendor, written.as_str()),
            (None, Some((prefix, name))) => (prefix.to_owned(), name),
            (None, None) => {
                let known = BARE_MODELS.iter().find(|(_, starts)| starts.iter().any(|it| written.starts_with(it)));
                (known.ok_or("write its model as PROVIDER/MODEL")?.0.to_owned(), written.as_str())
            }
        };
        let known = VENDORS.into_iter().find(|(vendor, ..)| *vendor == prefix);
        let (vendor, kind, default_url, default_key) = known.ok_or(format!(
            "Fusebox does not know the provider {prefix:?}; if it serves OpenAI's API, add it with its base_url"
        ))?;
        let mut provider = match kind {
            "bedrock" => self.bedrock(params)?,
            "vertex" => self.vertex(params)?,
            _ => self.server(params, vendor, kind, default_url)?,
        };
        let key = self.variable_for(params, "api_key", vendor);
        if provider.get("auth").is_none() {
            let key = key.unwrap_or_else(|| default_key.to_owned());
            set(&mut provider, "auth", (kind == "bedrock" && key.is_empty()).then(|| json!({ "aws": {} })));
            set(&mut provider, "api_key_env", Some(key).filter(|key| !key.is_empty()));
        }
        set(&mut provider, "headers", Some(self.headers(params)?).filter(|headers| !headers.is_empty()));
        let mode = if name.starts_with("responses/") { "responses" } else { mode };
        let routes = ["converse/", "invoke/", "responses/"].into_iter();
        let name = routes.filter(|_| kind != "compatible").find_map(|route| name.strip_prefix(route)).unwrap_or(name);
        let name = match vendor {
            "fireworks_ai" if !name.starts_with("accounts/") => format!("accounts/fireworks/models/{name}"),
            _ => name.to_owned(),
        };
        let api = work::settle(&mut provider, vendor, &name, mode)?;
        let same = self.by_name.iter().find(|(_, known)| **known == provider).map(|(name, _)| name.clone());
        let provider = same.unwrap_or_else(|| super::insert_under_free_name(&mut self.by_name, vendor, provider));
        Ok(Model { vendor, provider, name, api })
    }

    fn server(
        &mut self,
        params: &mut Section,
        vendor: &str,
        kind: &str,
        default_url: &str,
    ) -> Result<Value, SkipReason> {
        let key = if params.fields.contains_key("base_url") { "base_url" } else { "api_base" };
        if let Some(shared) = self.shared_url.as_ref().filter(|_| !params.fields.contains_key(key)) {
            if !matches!(kind, "openai" | "anthropic" | "azure") {
                return Err("give it an api_base, since LiteLLM may or may not use the shared one".to_owned());
            }
            params.fields.insert(key.to_owned(), shared.as_str().into());
        }
        let url = self.plain(params, key, &self.url_variable(params, key, vendor))?;
        let url = url.or((!default_url.is_empty()).then(|| default_url.to_owned())).ok_or("it has no api_base")?;
        let endpoint = Endpoint::parse(&url).map_err(|problem| format!("its {key}: {problem}"))?;
        let version = endpoint.query.as_deref().map(|query| {
            let version = query.strip_prefix("api-version=").filter(|it| kind == "azure" && !it.contains('&'));
            version.map(str::to_owned).ok_or(format!("its {key} has a query"))
        });
        let version = version.transpose()?;
        let path =
            CALL_PATHS.into_iter().fold(endpoint.path.trim_end_matches('/'), |path, end| path.trim_end_matches(end));
        let is_google = endpoint.host.ends_with(".googleapis.com");
        // LiteLLM's address for Gemini may go on to name the model.
        let path = path.split_once("/models").filter(|_| kind == "gemini").map_or(path, |(base, _)| base);
        // For these, LiteLLM takes the server's root, or the URL of another API than the one that Fusebox starts from.
        let version_path = match vendor {
            "anthropic" | "jina_ai" | "ollama" | "ollama_chat" if !path.ends_with("/v1") => "/v1",
            "cohere" if !path.ends_with("/v1") && !path.ends_with("/v2") => "/v2",
            "gemini" if is_google && path.is_empty() => "/v1beta/openai",
            "gemini" if is_google && !path.ends_with("/openai") => "/openai",
            _ => "",
        };
        // `openai/` is also LiteLLM's name for any server that speaks the API.
        let kind = if kind == "openai" && !endpoint.host.ends_with("api.openai.com") { "compatible" } else { kind };
        let mut provider = json!({ "kind": kind, "base_url": format!("{}{path}{version_path}", endpoint.origin()) });
        set(&mut provider, "apis", (vendor == "text-completion-openai").then(|| json!(["completions"])));
        // LiteLLM speaks only Gemini's own API to a proxy.
        let is_native_proxy = kind == "gemini" && !is_google && !path.ends_with("/openai");
        set(&mut provider, "apis", is_native_proxy.then(|| json!([Api::Gemini])));
        if kind == "azure" {
            set(&mut provider, "api_version", self.plain(params, "api_version", "AZURE_API_VERSION")?.or(version));
            if ["tenant_id", "client_id", "client_secret"].iter().all(|key| params.fields.contains_key(*key)) {
                let mut entra = json!({ "client_secret_env": self.variable_for(params, "client_secret", vendor) });
                for (ours, theirs) in [("tenant_id", "tenant_id"), ("client_id", "client_id"), ("scope", "azure_scope")]
                {
                    set(&mut entra, ours, self.plain(params, theirs, "")?);
                }
                set(&mut provider, "auth", Some(json!({ "entra": entra })));
            }
        }
        Ok(provider)
    }

    fn bedrock(&self, params: &mut Section) -> Result<Value, SkipReason> {
        let of_aws = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(|name| self.variable(name));
        let region = self.plain(params, "aws_region_name", "AWS_REGION_NAME")?.or_else(of_aws);
        let mut provider = json!({ "kind": "bedrock", "region": region.ok_or("it has no aws_region_name")? });
        set(&mut provider, "base_url", self.url(params, "aws_bedrock_runtime_endpoint", "bedrock")?);
        for key in ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"] {
            let usual = key.to_ascii_uppercase();
            if params.text(key).is_some_and(|written| written.strip_prefix(FROM_ENVIRONMENT) != Some(&usual)) {
                params.notes.add(format!("to do: set {usual} to the value of {}", params.field(key)));
            }
        }
        Ok(provider)
    }

    fn vertex(&self, params: &mut Section) -> Result<Value, SkipReason> {
        let project = self.plain(params, "vertex_project", "VERTEXAI_PROJECT")?.ok_or("it has no vertex_project")?;
        let location = self.plain(params, "vertex_location", "VERTEXAI_LOCATION")?.unwrap_or("us-central1".to_owned());
        let file = self.plain(params, "vertex_credentials", "GOOGLE_APPLICATION_CREDENTIALS")?;
        // The setting holds a path, or the credentials themselves.
        let is_inline = file.as_ref().is_some_and(|file| file.contains(['{', '\n']) || !file.ends_with(".json"));
        if is_inline || params.fields.contains_key("vertex_credentials") {
            return Err("put its vertex_credentials in a .json file, and give the path".to_owned());
        }
        let google = file.map_or(json!({}), |file| json!({ "credentials_file": file }));
        let mut provider = json!({ "kind": "vertex", "project": project, "location": location });
        set(&mut provider, "auth", Some(json!({ "google": google })));
        set(&mut provider, "base_url", self.url(params, "api_base", "vertex_ai")?);
        Ok(provider)
    }

    /// Without its query, where a key could be.
    fn url(&self, params: &mut Section, key: &str, vendor: &str) -> Result<Option<String>, SkipReason> {
        let Some(url) = self.plain(params, key, &self.url_variable(params, key, vendor))? else { return Ok(None) };
        let endpoint = Endpoint::parse(&url).map_err(|problem| format!("its {key}: {problem}"))?;
        Ok(Some(format!("{}{}", endpoint.origin(), endpoint.path.trim_end_matches('/'))))
    }

    fn headers(&self, params: &mut Section) -> Result<Map<String, Value>, SkipReason> {
        let mut written = params.section("extra_headers");
        let mut headers = Map::new();
        let names: Vec<String> = written.fields.keys().cloned().collect();
        for name in names {
            if PLAIN_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
                headers.extend(self.plain(&mut written, &name, "")?.map(|value| (name, value.into())));
            } else if let Some(variable) =
                written.take(&name, |it| Some(it.as_str()?.strip_prefix(FROM_ENVIRONMENT)?.to_owned()))
            {
                headers.insert(name, json!({ "env": variable }));
            } else {
                written.fields.remove(&name);
                written
                    .not_carried(&name, "it may be a key; add it to the provider's headers, as {env: NAME} if it is");
            }
        }
        headers.extend(self.plain(params, "organization", "")?.map(|it| ("openai-organization".into(), it.into())));
        written.finish();
        Ok(headers)
    }
}
