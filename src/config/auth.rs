//! A cloud's own ways to sign in, in place of a key.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::clouds::{self, plain_word};
use super::document::{Document, Kind, ProviderSpec};
use super::endpoint::Endpoint;
use super::error::{ConfigError, require};
use super::keys::{SecretField, SecretSource};
use super::routing::Provider;

const GOOGLE_TOKENS: &str = "https://oauth2.googleapis.com/token";
const WORKLOAD_TOKENS: &str =
    "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token";
const AZURE_SCOPE: &str = "https://cognitiveservices.azure.com/.default";

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(rename = "Auth", rename_all = "snake_case", deny_unknown_fields)]
pub enum AuthSpec {
    /// Signs each request with SigV4.
    Aws {
        /// The only place to look for credentials. The default is AWS's usual chain.
        credentials: Option<AwsCredentials>,
    },
    /// An access token from Google.
    Google {
        /// A service account's JSON file, which is followed live. The default is the workload's identity.
        credentials_file: Option<String>,
        /// The default is the file's `token_uri`, or else the metadata server.
        token_url: Option<String>,
    },
    /// An access token from Microsoft Entra, by client credentials.
    Entra {
        tenant_id: String,
        client_id: String,
        /// The variable that holds the client's secret.
        client_secret_env: Option<String>,
        /// A file that holds it instead, which is followed live.
        client_secret_file: Option<String>,
        /// Default `https://cognitiveservices.azure.com/.default`.
        scope: Option<String>,
        /// The default is the tenant's, at `login.microsoftonline.com`.
        token_url: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum AwsCredentials {
    Environment,
    File,
    WebIdentity,
    Container,
    Instance,
}

/// What Envoy's signing filter is told.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AwsSigning {
    region: String,
    credentials: Option<AwsCredentials>,
}

/// As `rendered.settings` records it.
impl fmt::Display for AwsSigning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, credentials: {}", self.region, serde_json::json!(self.credentials).as_str().unwrap_or("any"))
    }
}

#[derive(Debug)]
pub(crate) enum Grant {
    /// The secret is a service account's file.
    ServiceAccount,
    Workload,
    /// The secret is the client's.
    ClientCredentials {
        client_id: String,
        scope: String,
    },
}

#[derive(Debug)]
pub struct TokenService {
    pub endpoint: Endpoint,
    pub(crate) grant: Grant,
    pub(crate) secret: Option<SecretField>,
    /// The service account's file, where that decides the URL.
    pub url_from_file: Option<String>,
    /// Empty until `fusebox render` has named it.
    pub(crate) cluster: String,
}

impl TokenService {
    /// The keys in `rendered.settings` for a provider's token URL and for the cluster that leads there.
    pub fn rendered_keys(provider: &str) -> [String; 2] {
        [format!("providers.{provider}.auth: token_url"), format!("providers.{provider}.auth: cluster")]
    }

    /// Changes with whose token it is and where that may go, so that a reload cannot send one to another host.
    pub(crate) fn identity(&self, provider: &Provider) -> String {
        let secret = match self.secret.as_ref().map(|secret| &secret.source) {
            Some(SecretSource::Variable(name) | SecretSource::File(name)) => name,
            None => "",
        };
        let client = match &self.grant {
            Grant::ClientCredentials { client_id, scope } => format!("{client_id} {scope}"),
            Grant::ServiceAccount | Grant::Workload => String::new(),
        };
        format!("{} {} {client} {secret}", provider.endpoint.origin(), self.endpoint.url())
    }

    /// A metadata server is on the machine's own network, where no proxy could reach it.
    pub fn is_local(&self) -> bool {
        matches!(self.grant, Grant::Workload)
    }
}

#[derive(Debug)]
pub(crate) enum Auth {
    Aws(AwsSigning),
    Token(Box<TokenService>),
}

impl Provider {
    pub fn aws_signing(&self) -> Option<&AwsSigning> {
        if let Some(Auth::Aws(signing)) = &self.auth { Some(signing) } else { None }
    }

    pub fn token_service(&self) -> Option<&TokenService> {
        if let Some(Auth::Token(service)) = &self.auth { Some(service) } else { None }
    }
}

pub(super) fn resolve(name: &str, written: &ProviderSpec, document: &Document) -> Result<Option<Auth>, ConfigError> {
    let (provider, at) = (format!("providers.{name}"), format!("providers.{name}.auth"));
    let has_key = written.api_key_env.is_some() || written.api_key_file.is_some() || written.api_keys.is_some();
    let Some(auth) = &written.auth else {
        let is_reachable = has_key || !written.kind.is_cloud() || !written.base_url.is_empty();
        let way = if written.kind == Kind::Bedrock { "aws" } else { "google" };
        return require(is_reachable, &provider, &format!("needs a key, or \"auth\": {{\"{way}\": {{}}}}"))
            .map(|()| None);
    };
    require(!has_key, &at, "takes the place of a key; remove one of the two")?;
    let [url, cluster] =
        TokenService::rendered_keys(name).map(|key| document.rendered.as_ref().and_then(|it| it.settings.get(&key)));
    let service = |way: &str, url: &str, grant, secret| {
        let endpoint =
            Endpoint::parse(url).map_err(|problem| ConfigError::new(format!("{at}.{way}.token_url"), problem))?;
        Ok(TokenService { endpoint, grant, secret, url_from_file: None, cluster: cluster.cloned().unwrap_or_default() })
    };
    match auth {
        AuthSpec::Aws { credentials } => {
            require(written.kind == Kind::Bedrock, &format!("{at}.aws"), "applies only to kind bedrock")?;
            Ok(Auth::Aws(AwsSigning { region: clouds::region(&provider, written)?, credentials: *credentials }))
        }
        AuthSpec::Google { credentials_file, token_url } => {
            require(written.kind == Kind::Vertex, &format!("{at}.google"), "applies only to kind vertex")?;
            let Some(path) = credentials_file else {
                let url = token_url.as_deref().unwrap_or(WORKLOAD_TOKENS);
                return service("google", url, Grant::Workload, None).map(|it| Some(Auth::Token(Box::new(it))));
            };
            let file = SecretField::file(format!("{at}.google.credentials_file"), path)?;
            let url = token_url.as_ref().or(url).map_or(GOOGLE_TOKENS, String::as_str);
            let url_from_file = token_url.is_none().then(|| path.trim().to_owned());
            Ok(Auth::Token(Box::new(TokenService {
                url_from_file,
                ..service("google", url, Grant::ServiceAccount, Some(file))?
            })))
        }
        AuthSpec::Entra { tenant_id, client_id, client_secret_env, client_secret_file, scope, token_url } => {
            let at = format!("{at}.entra");
            require(!written.kind.is_cloud(), &at, "does not apply to this kind")?;
            let tenant = plain_word(&format!("{at}.tenant_id"), Some(tenant_id), "contoso.onmicrosoft.com, or its id")?;
            let client_id = plain_word(&format!("{at}.client_id"), Some(client_id), "the application's id")?.to_owned();
            let secret = SecretField::either(
                &at,
                ("client_secret_env", client_secret_env),
                ("client_secret_file", client_secret_file),
            )?;
            let usual = format!("https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token");
            let grant = Grant::ClientCredentials {
                client_id,
                scope: scope.as_deref().unwrap_or(AZURE_SCOPE).trim().to_owned(),
            };
            service("entra", token_url.as_ref().unwrap_or(&usual), grant, Some(secret)).map(Box::new).map(Auth::Token)
        }
    }
    .map(Some)
}
