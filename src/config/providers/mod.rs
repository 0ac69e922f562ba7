//! Providers: where they are, which APIs they serve, and how the gateway signs in to them.

pub(super) mod auth;
pub(super) mod clouds;
pub(super) mod headers;
pub(super) mod keys;
pub(super) mod proxy;
pub(super) mod vendors;

use self::auth::ProviderAuth;
use self::headers::ProviderHeaders;
use self::keys::SecretField;
use self::proxy::Proxy;
use crate::catalog::List;
use crate::config::document::{self, Api, Document, Fault, Kind, ProviderSpec};
use crate::config::error::{ConfigError, require};
use crate::config::values::checks::{self, count, positive_span};
use crate::config::values::names::{ByName, each};
use crate::config::{Endpoint, Millis};

pub(crate) const USUAL_CONNECT_TIMEOUT: Millis = 5_000;
const FIRST_AZURE_VERSION_WITH_RESPONSES: &str = "2025-03";
/// The ends of the URLs that people copy in place of a base URL.
#[rustfmt::skip]
pub(crate) const CALL_PATHS: [&str; 12] = [
    "/chat/completions", "/completions", "/embeddings", "/responses", "/messages", "/audio/transcriptions",
    "/audio/translations", "/audio/speech", "/images/generations", "/images/edits", "/moderations", "/rerank",
];

#[derive(Debug)]
pub struct Provider {
    pub name: String,
    /// Its path has no trailing slash, and it has no query.
    pub endpoint: Endpoint,
    pub(crate) api_key_env: Option<String>,
    /// From `api_key_file` or `api_keys`.
    pub(crate) keys: Vec<SecretField>,
    pub(crate) auth: Option<ProviderAuth>,
    pub kind: Kind,
    pub(crate) api_version: Option<String>,
    pub apis: Vec<Api>,
    /// Nobody said which it serves, and that depends on the server and its version.
    pub(crate) apis_are_guessed: bool,
    models: Option<&'static List>,
    pub cluster: String,
    pub(crate) headers: ProviderHeaders,
    pub ca_file: Option<String>,
    pub proxy: Option<Proxy>,
    pub(crate) failures: Vec<FailureRule>,
    /// A cluster has one, so all of a provider's targets agree on it.
    pub connect_timeout: Millis,
}

#[derive(Debug)]
pub(crate) struct FailureRule {
    pub status: Option<u16>,
    /// In lower case.
    pub contains: Option<String>,
    pub means: Fault,
}

impl Provider {
    /// Its list in the catalog.
    pub fn models(&self) -> Option<&'static List> {
        self.models
    }
}

impl ProviderSpec {
    fn kind(&self) -> Kind {
        self.kind.unwrap_or_default()
    }

    fn base_url(&self) -> &str {
        self.base_url.as_deref().unwrap_or_default().trim()
    }
}

pub(crate) fn resolve(document: &Document) -> Result<ByName<Provider>, ConfigError> {
    each("providers", &document.providers.0, |at, name, written| {
        let endpoint = base_url(&format!("{at}.base_url"), &clouds::base_url(at, written)?)?;
        let azure = written.kind() == Kind::Azure;
        require(azure || written.api_version.is_none(), &format!("{at}.api_version"), "applies only to kind azure")?;
        require(endpoint.tls || written.ca_file.is_none(), &format!("{at}.ca_file"), "needs an https base_url")?;
        let apis = written.apis.clone().unwrap_or_else(|| default_apis(written.kind(), written.api_version.as_deref()));
        require(!apis.is_empty(), &format!("{at}.apis"), "needs at least one API")?;
        let rendered = document.rendered.as_ref().and_then(|rendered| rendered.providers.get(name));
        let live_cluster = rendered.and_then(|rendered| rendered.live_cluster.as_ref());
        let cluster = live_cluster.or(written.cluster.as_ref()).map_or(name, String::as_str);
        checks::name(&format!("{at}.cluster"), cluster)?;
        // A proxy in front of Google may pass on only its endpoint for chat.
        let is_proxy = written.kind() == Kind::Gemini && !endpoint.host.ends_with(".googleapis.com");
        let provider = Provider {
            name: name.to_owned(),
            models: vendors::models_at(written.kind(), &endpoint.host),
            endpoint,
            api_key_env: checks::variable(&format!("{at}.api_key_env"), &written.api_key_env)?,
            keys: keys::resolve(at, written)?,
            auth: auth::resolve(at, written, rendered.and_then(|rendered| rendered.token_service.as_ref()))?,
            kind: written.kind(),
            api_version: written.api_version.clone(),
            apis,
            apis_are_guessed: written.apis.is_none()
                && (is_proxy
                    || matches!(written.kind(), Kind::Compatible | Kind::Vllm | Kind::Ollama | Kind::Llamacpp)),
            cluster: cluster.to_owned(),
            headers: headers::resolve(at, &written.headers.0)?,
            ca_file: written.ca_file.clone(),
            proxy: Proxy::of_provider(at, written, document)?,
            failures: failure_rules(at, &written.failures)?,
            connect_timeout: connect_timeout(document, name)?,
        };
        if !written.plaintext {
            check_encrypted(at, written, &provider)?;
        }
        Ok(provider)
    })
}

/// Refuses to send a credential in clear across the internet.
fn check_encrypted(at: &str, written: &ProviderSpec, provider: &Provider) -> Result<(), ConfigError> {
    let problem = "would send a key in clear to a public host; write https://, \
                   or set the provider's plaintext: true if the way there is private";
    let has_credential = written.has_key() || written.auth.is_some() || !provider.headers.secret.is_empty();
    require(!has_credential || !provider.endpoint.is_exposed(), &format!("{at}.base_url"), problem)?;
    let token_url = provider.token_service().map(|service| &service.endpoint);
    require(!token_url.is_some_and(Endpoint::is_exposed), &format!("{at}.auth: token_url"), problem)
}

fn base_url(field: &str, url: &str) -> Result<Endpoint, ConfigError> {
    let mut endpoint = Endpoint::parse(url).map_err(|problem| ConfigError::new(field, problem))?;
    require(endpoint.query.is_none(), field, "cannot have a query; Azure's version goes in api_version")?;
    endpoint.path.truncate(endpoint.path.trim_end_matches('/').len());
    let is_whole_call = CALL_PATHS.iter().any(|end| endpoint.path.ends_with(end));
    require(!is_whole_call, field, "must stop before the API's own path, as https://api.openai.com/v1 does")?;
    Ok(endpoint)
}

pub(crate) fn default_apis(kind: Kind, api_version: Option<&str>) -> Vec<Api> {
    [text_apis(kind, api_version), task_apis(kind)].concat()
}

fn task_apis(kind: Kind) -> Vec<Api> {
    use Api::{Images, Moderations, Rerank, Speech, Transcriptions};
    match kind {
        Kind::Anthropic | Kind::Bedrock | Kind::Vertex | Kind::Deepseek | Kind::Ollama => Vec::new(),
        Kind::Openai => vec![Transcriptions, Speech, Images, Moderations],
        Kind::Azure => vec![Transcriptions, Speech, Images],
        Kind::Gemini => vec![Images],
        Kind::Groq => vec![Transcriptions, Speech],
        Kind::Mistral => vec![Transcriptions, Moderations],
        Kind::Llamacpp => vec![Transcriptions, Rerank],
        Kind::Compatible | Kind::Openrouter | Kind::Vllm => vec![Transcriptions, Speech, Images, Rerank, Moderations],
    }
}

fn text_apis(kind: Kind, api_version: Option<&str>) -> Vec<Api> {
    use Api::{Chat, Completions, Embeddings, Gemini, Messages, Responses};
    // Versions are dates, so they sort as text; "preview" and "v1" sort after all of them.
    let is_before_responses = api_version.is_some_and(|it| it < FIRST_AZURE_VERSION_WITH_RESPONSES);
    match kind {
        // Its endpoint for chat ignores schemas and cache marks.
        Kind::Anthropic => vec![Messages],
        Kind::Vertex => vec![Chat, Messages, Gemini],
        Kind::Azure if is_before_responses => vec![Chat, Completions, Embeddings],
        Kind::Bedrock => vec![Chat, Responses, Messages],
        Kind::Deepseek => vec![Chat],
        Kind::Gemini => vec![Chat, Embeddings, Gemini],
        Kind::Mistral => vec![Chat, Embeddings],
        Kind::Groq => vec![Chat, Responses],
        Kind::Ollama => vec![Chat, Completions, Embeddings, Responses, Messages],
        _ => vec![Chat, Completions, Embeddings, Responses],
    }
}

fn failure_rules(at: &str, written: &[document::FailureRuleSpec]) -> Result<Vec<FailureRule>, ConfigError> {
    let rule = |(position, rule): (usize, &document::FailureRuleSpec)| {
        let at = format!("{at}.failures[{position}]");
        let contains = rule.contains.as_ref().filter(|text| !text.is_empty()).map(|text| text.to_ascii_lowercase());
        require(rule.status.is_some() || contains.is_some(), &at, "needs status, contains or both")?;
        let status = count(&format!("{at}.status"), rule.status, 200..=599)?.map(|status| status as u16);
        Ok(FailureRule { status, contains, means: rule.means })
    };
    written.iter().enumerate().map(rule).collect()
}

fn connect_timeout(document: &Document, provider: &str) -> Result<Millis, ConfigError> {
    let shared = positive_span("timeouts.connect", document.timeouts.connect)?.unwrap_or(USUAL_CONNECT_TIMEOUT);
    let mut agreed = None;
    for (name, target) in document.targets.0.iter().filter(|(_, target)| target.provider == provider) {
        let field = format!("targets.{name}.timeouts.connect");
        let own = positive_span(&field, target.timeouts.connect)?.unwrap_or(shared);
        let problem =
            format!("the targets of provider {provider:?} share connections, so give them all the same value");
        require(*agreed.get_or_insert(own) == own, &field, &problem)?;
    }
    Ok(agreed.unwrap_or(shared))
}
