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
use crate::syntax::json::{Json, quoted};

/// The APIs that the target may serve, in the order in which checks try them. `used` are those of its routes' requests.
/// A task's API is tried only where something points to it.
pub fn apis_to_check(target: &Target, used: &[Api]) -> Vec<Api> {
    let served = || APIS.into_iter().filter(|api| target.serves(*api));
    let is_unknown = !target.passes_model && !target.catalog.is_for_text;
    let by_use = used.first().filter(|_| is_unknown && used.iter().all(|api| api.task().is_some())).copied();
    let of_task = target.task().map(Api::of_task).or(by_use).filter(|api| target.serves(*api));
    // A model for text may have a task's word in its name.
    let is_guess = target.catalog.task.is_some() && !target.catalog.is_listed && target.unit_price().is_none();
    if let Some(api) = of_task.filter(|_| !is_guess) {
        return vec![api];
    }
    let has_text = served().any(|api| api.task().is_none());
    let mut apis: Vec<Api> = served().filter(|api| api.task().is_none() || !has_text).collect();
    // Of several tasks, one without a request of its own comes first, since that cannot be blamed on a wrong guess.
    apis.sort_by_key(|api| {
        let facts = protocol(*api).facts();
        (target.catalog.embeds && *api != Api::Embeddings, facts.check_rank, facts.check_members.is_some())
    });
    if let Some(api) = of_task.filter(|api| !has_text || used.is_empty() || used.contains(api)) {
        apis.retain(|other| other.task().is_none());
        apis.insert(0, api);
    }
    apis
}

/// False for an API whose checks only ask the provider for its list of models.
pub fn has_check_request(api: Api) -> bool {
    protocol(api).facts().check_members.is_some()
}

pub fn check_request(api: Api, is_stream: bool, target: &Target) -> Option<(Request, Plan)> {
    let facts = protocol(api).facts();
    // Most models for a task cannot stream.
    let stream = if is_stream && facts.streams && api.task().is_none() { r#","stream":true"# } else { "" };
    own_request(api, &format!("{}{stream}", facts.check_members?), target)
}

/// A request that any working model takes. One that reasons may refuse a limit of one token, or a limit's name.
pub(crate) fn plain_request(api: Api, target: &Target) -> Option<(Request, Plan)> {
    let facts = protocol(api).facts();
    own_request(api, facts.plain_members.or(facts.check_members)?, target)
}

fn own_request(api: Api, members: &str, target: &Target) -> Option<(Request, Plan)> {
    Some((request_for(api, "check", members)?, Plan::for_home(api, target)))
}

fn request_for(api: Api, model: &str, members: &str) -> Option<Request> {
    let body = format!(r#"{{"model":{},{members}}}"#, quoted(model));
    let request = Request::parse(api, Operation::Generate, body.into_bytes()).ok()?;
    if api == Api::Transcriptions { request.with_silence() } else { Some(request) }
}

/// A check's request, as a client would send it.
pub struct TaskSample {
    /// After `/v1`.
    pub path: &'static str,
    pub content_type: String,
    pub body: Vec<u8>,
}

/// `None` unless `api` is a task's, and has a request for a check.
pub fn task_sample(api: Api, model: &str) -> Option<TaskSample> {
    let facts = protocol(api).facts();
    let request = request_for(api, model, facts.check_members.filter(|_| api.task().is_some())?)?;
    let content_type = request.form_type().unwrap_or_else(|| "application/json".to_owned());
    let body = request.draft(&request.body().fields()).into_bytes(request.text());
    Some(TaskSample { path: facts.path, content_type, body })
}

impl Plan {
    /// The target's `params` may ask for more thinking than one token allows.
    pub(crate) fn check_body(&mut self, request: &Request, target: &Target) -> Vec<u8> {
        let body = self.body(request, target, None);
        if request.task_api().is_some() {
            return body;
        }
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
