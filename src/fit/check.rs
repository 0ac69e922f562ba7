//! The smallest request that makes a model work, and the reading of its reply.

use super::plan::Plan;
use crate::api::facts::Operation;
use crate::api::registry::{APIS, protocol};
use crate::api::request::Request;
use crate::config::{Api, Provider, Target};
use crate::provider::failure::Failure;
use crate::stream::decoder::{Decoder, Flow, Opening, Verdict};
use crate::stream::writer::StreamWriter;
use crate::syntax::fields::Fields;
use crate::syntax::http::{Headers, is_event_stream};
use crate::syntax::json::Json;

/// The APIs that the target may serve, in the order in which checks try them.
pub fn apis_to_check(target: &Target) -> Vec<Api> {
    let mut apis: Vec<Api> = APIS.into_iter().filter(|api| target.serves(*api)).collect();
    apis.sort_by_key(|api| (target.catalog.embeds && *api != Api::Embeddings, protocol(*api).facts().check_rank));
    apis
}

pub fn check_request(api: Api, is_stream: bool, target: &Target) -> Option<(Request, Plan)> {
    let facts = protocol(api).facts();
    let stream = if is_stream && facts.streams { r#","stream":true"# } else { "" };
    own_request(api, &format!("{}{stream}", facts.check_members), target)
}

/// A request that any working model takes. One that reasons may refuse a limit of one token, or a limit's name.
pub(crate) fn plain_request(api: Api, target: &Target) -> Option<(Request, Plan)> {
    let facts = protocol(api).facts();
    own_request(api, facts.plain_members.unwrap_or(facts.check_members), target)
}

fn own_request(api: Api, members: &str, target: &Target) -> Option<(Request, Plan)> {
    let body = format!(r#"{{"model":"check",{members}}}"#);
    let request = Request::parse(api, Operation::Generate, body.into_bytes()).ok()?;
    Some((request, Plan::for_home(api, target)))
}

impl Plan {
    /// The target's `params` may ask for more thinking than one token allows.
    pub(crate) fn check_body(&mut self, request: &Request, target: &Target) -> Vec<u8> {
        let body = self.body(request, target, None);
        let mut fields = Fields::of(Json::from_bytes(&body).unwrap_or_default());
        request.protocol().fit_within_limit(&mut fields);
        fields.finish().into_bytes()
    }
}

impl Decoder {
    /// A stream has arrived in one piece.
    pub(crate) fn read_check(
        &mut self,
        request: &Request,
        provider: &Provider,
        status: u16,
        headers: &Headers,
        body: &[u8],
        unix_ms: u64,
    ) -> Verdict {
        if status != 200 || !is_event_stream(headers) {
            return self.read_whole(request, provider, status, headers, body, unix_ms);
        }
        if let Opening::Failed(failure) = self.read_opening(provider, body, true) {
            return Verdict::Failed(failure);
        }
        self.rewind();
        StreamWriter::new(request, false).forward(self, request, provider, body, true, &|_, _| None);
        match self.flow() {
            Flow::Finished => Verdict::Answer(self.usage(request)),
            Flow::Broken(failure) => Verdict::Failed(failure),
            Flow::Running => Verdict::Failed(Failure::BROKEN),
        }
    }
}
