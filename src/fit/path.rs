//! The path that a provider is called at.

use percent_encoding::percent_decode_str;

use super::clouds::{claude_path, is_claude_at_cloud};
use crate::api::facts::Operation;
use crate::api::path::encoded;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Kind, Target};
use crate::provider::kinds::Prefill;

const SECRET_WORDS: [&str; 8] = ["key", "token", "secret", "password", "auth", "credential", "sig", "jwt"];

impl Request {
    /// The path and query of one attempt. `client_query` has no leading `?`.
    pub(crate) fn path(
        &self,
        api: Api,
        target: &Target,
        client_query: Option<&str>,
        prefill: Option<Prefill>,
    ) -> String {
        if is_claude_at_cloud(api, target) {
            return claude_path(self, target);
        }
        let protocol = protocol(api);
        let naming_model = protocol.write_path(target, self.operation(), self.is_stream());
        let mut path = naming_model.unwrap_or_else(|| self.fixed_path(api, target, prefill));
        let provider = &target.provider;
        let of_stream = protocol.facts().stream_parameter;
        let is_gateways = |name: &str| {
            (provider.kind == Kind::Azure && name == "api-version") || of_stream.is_some_and(|(own, _)| own == name)
        };
        let version = provider.api_version.as_ref().map(|version| format!("api-version={}", encoded(version)));
        let events = of_stream.filter(|_| self.is_stream()).map(|(name, value)| format!("{name}={value}"));
        let passed_on = client_query.unwrap_or_default().trim_start_matches('?').split('&').filter(|parameter| {
            let name = parameter.split('=').next().unwrap_or_default();
            let name = percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
            let secret = SECRET_WORDS.iter().any(|word| name.contains(word));
            !(name.is_empty() || secret || is_gateways(&name))
        });
        let own = version.iter().chain(&events).map(String::as_str);
        for (position, parameter) in own.chain(passed_on).enumerate() {
            path.push(if position == 0 { '?' } else { '&' });
            path.push_str(parameter);
        }
        path
    }

    fn fixed_path(&self, api: Api, target: &Target, prefill: Option<Prefill>) -> String {
        let base = target.provider.endpoint.path.as_str();
        let mut path = match target.provider.kind {
            Kind::Azure => azure_base(target, api),
            Kind::Bedrock => format!("{base}/openai/v1"),
            Kind::Vertex => format!("{base}/endpoints/openapi"),
            _ if prefill == Some(Prefill::PrefixFlagAtBetaPath) => {
                format!("{}/beta", base.trim_end_matches("/v1").trim_end_matches("/beta"))
            }
            _ => base.to_owned(),
        };
        let mut operation = self.operation();
        // Most rerankers have one version. Those that have the second have the first beside it.
        if let (Api::Rerank, Operation::Generate, Some(root)) = (api, operation, path.strip_suffix("/v2")) {
            path = format!("{root}/v1");
        } else if operation == Operation::RerankV2 {
            operation = Operation::Generate;
        }
        let own = protocol(api).facts().paths().find(|(listed, _)| *listed == operation);
        path.extend(own.map(|(_, own)| own));
        path
    }
}

/// Where a provider lists its models.
pub(crate) fn models_path(target: &Target) -> String {
    let provider = &target.provider;
    // No deployment is named, as in Responses.
    let base = if provider.kind == Kind::Azure { &azure_base(target, Api::Responses) } else { &provider.endpoint.path };
    let version = provider.api_version.as_ref().map(|version| format!("?api-version={}", encoded(version)));
    format!("{base}/models{}", version.unwrap_or_default())
}

/// People copy the resource's URL, or that with `/openai`, `/openai/v1` or a whole deployment.
fn azure_base(target: &Target, api: Api) -> String {
    let base = target.provider.endpoint.path.as_str();
    let base = base.split_once("/openai/deployments").map_or(base, |(root, _)| root);
    let root = base.trim_end_matches("/v1").trim_end_matches("/openai");
    // Only the deployment paths have dated versions. "preview" and "v1" are versions of the other ones.
    let date =
        target.provider.api_version.as_ref().filter(|version| version.starts_with(|it: char| it.is_ascii_digit()));
    match (date, protocol(api).facts().is_under_deployment) {
        (None, _) => format!("{root}/openai/v1"),
        (Some(_), false) => format!("{root}/openai"),
        (Some(_), true) => format!("{root}/openai/deployments/{}", encoded(&target.model)),
    }
}
