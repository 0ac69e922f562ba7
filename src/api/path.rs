//! The paths at which clients look for an API: its own, that without `/v1`, and those that name the model.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::facts::Operation;
use super::registry::{APIS, protocol};
use crate::config::Api;
use crate::syntax::body::JsonBody;
use crate::syntax::json::quoted;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What a request's path says, in an API whose paths name the model.
pub struct ModelCall {
    pub(crate) operation: Operation,
    pub(crate) model: String,
    pub(crate) is_stream: bool,
    /// Why the gateway cannot answer it.
    pub(crate) problem: Option<&'static str>,
}

/// The API and its operation at a path that has no query.
pub fn operation_at(path: &str) -> Option<(Api, Operation)> {
    let naming_model = || APIS.into_iter().find_map(|api| Some((api, protocol(api).read_path(path, None)?.operation)));
    operation_at_fixed(path).or_else(naming_model)
}

fn operation_at_fixed(path: &str) -> Option<(Api, Operation)> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let path = if path.starts_with("/v2/") { path } else { path.strip_prefix("/v1")? };
    APIS.into_iter().find_map(|api| {
        let (operation, _) = protocol(api).facts().paths().find(|(_, own)| *own == path)?;
        Some((api, operation))
    })
}

/// What a `GET` of a path under `models` asks for.
pub(crate) enum ModelQuery<'p> {
    All,
    One(Cow<'p, str>),
}

/// Google's SDKs have versions of their own. A model's name may hold slashes.
pub(crate) fn model_query(path: &str) -> Option<ModelQuery<'_>> {
    let rest = ["/v1/models", "/v1beta/models", "/v1alpha/models"].iter().find_map(|start| path.strip_prefix(start))?;
    match rest.trim_end_matches('/') {
        "" => Some(ModelQuery::All),
        named => Some(ModelQuery::One(percent_decode_str(named.strip_prefix('/')?).decode_utf8_lossy())),
    }
}

/// Whether it is one of a vendor's paths for what it stores and works on later.
pub(crate) fn is_for_files_or_batches(path: &str) -> bool {
    let is_word = |segment: &str| matches!(segment, "files" | "uploads" | "batches");
    path.split('/').any(is_word) || path.ends_with(":batchGenerateContent")
}

pub(crate) struct ClientPath<'p> {
    /// Starts with `/v1` if it is an API's.
    pub path: Cow<'p, str>,
    pub query: Option<Cow<'p, str>>,
    /// The model, where the path names it.
    pub deployment: Option<Cow<'p, str>>,
}

impl<'p> ClientPath<'p> {
    pub(crate) fn as_written(path: &'p str, query: Option<&'p str>) -> Self {
        Self { path: path.into(), query: query.map(Cow::from), deployment: None }
    }

    pub(crate) fn resolve(path: &'p str, query: Option<&'p str>) -> Self {
        let other_form = (!path.starts_with("/v1/")).then(|| Self::of_other_form(path, query));
        other_form.flatten().unwrap_or_else(|| Self::as_written(path, query))
    }

    fn of_other_form(path: &'p str, query: Option<&'p str>) -> Option<Self> {
        let rest = path.strip_prefix("/openai/").or_else(|| path.strip_prefix('/'))?;
        let (deployment, rest) = match rest.strip_prefix("deployments/") {
            Some(named) => named.split_once('/').map(|(name, rest)| (Some(name), rest))?,
            None => (None, rest.strip_prefix("v1/").unwrap_or(rest)),
        };
        let path = format!("/v1/{rest}");
        // The version is of the API that the client believes it calls, and some providers refuse an unknown parameter.
        let kept =
            |query: &str| Vec::from_iter(query.split('&').filter(|it| !it.starts_with("api-version="))).join("&");
        (operation_at_fixed(&path).is_some() || model_query(&path).is_some()).then(|| Self {
            path: path.into(),
            query: query.map(|query| kept(query).into()),
            deployment: deployment.map(|name| percent_decode_str(name).decode_utf8_lossy()),
        })
    }
}

/// The body with this model in place of any that it names.
pub(crate) fn with_model(body: Vec<u8>, model: &str) -> Vec<u8> {
    let Some(indexed) = indexed(&body) else { return body };
    let mut fields = indexed.fields();
    fields.set("model", quoted(model));
    fields.finish().into_bytes()
}

/// The body of this call, in the form that `Request::parse` takes. The error is the message of a 400.
pub fn flattened(api: Api, body: Vec<u8>, call: &ModelCall) -> Result<Vec<u8>, String> {
    indexed(&body).map_or(Ok(body), |indexed| protocol(api).flatten(&indexed, call).map(String::into_bytes))
}

/// `None` for a body that is not valid, which is left for the parser to refuse.
fn indexed(body: &[u8]) -> Option<JsonBody> {
    JsonBody::index(simdutf8::basic::from_utf8(body).ok()?.to_owned()).ok()
}

/// A parameter's value, as it is written.
pub(crate) fn parameter<'q>(query: Option<&'q str>, name: &str) -> Option<&'q str> {
    query?.split('&').find_map(|parameter| parameter.strip_prefix(name)?.strip_prefix('='))
}

/// For one segment of a path, or one value in a query.
pub(crate) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
