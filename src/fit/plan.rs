//! How one request is put to one target: in which API, with which body and headers, and what is changed for it.

use std::sync::Arc;

use super::apis::{author_at, author_on};
use super::clouds;
use super::fitting::Fitting;
use super::lessons::Lesson;
use super::mend::Mend;
use super::mending::{Mending, Refused};
use super::output::OutputCap;
use super::refusal_text::RefusalText;
use super::rewrite;
use super::standing::Standing;
use crate::api::facts::Operation;
use crate::api::headers;
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::config::{Api, Fault, Provider, Route, Target};
use crate::provider::error::ProviderError;
use crate::provider::kinds::Prefill;
use crate::stream::decoder::Decoder;
use crate::stream::rules::ReplyRules;
use crate::syntax::draft::Draft;
use crate::syntax::http::Headers;
use crate::syntax::message::{pair, replace_headers};
use crate::translate::author::{Author, Recipient};
use crate::translate::changes::Changes;
use crate::translate::resume::{Continuation, ResumeMethod, needs_free_form};
use crate::translate::sent::Sent;
use crate::translate::skip::Skip;

/// Has no `Debug`, so that a prompt cannot end up in a log.
#[derive(Clone)]
pub struct Plan {
    pub(crate) rules: ReplyRules,
    standing: Standing,
    /// The target's APIs that come after this one.
    other_apis: Vec<Api>,
    /// The mends of the lessons that cover the request.
    learned: Vec<Mend>,
    mending: Mending,
    cap: Option<OutputCap>,
    changes: Changes,
    /// Writing the body is how a plan learns what is changed, so the first call takes that copy.
    body: Option<Draft>,
}

impl Request {
    /// Writes the target's body, so it is best called only when the target's turn has come. `lessons` gives the
    /// target's, and `mending` is what this request's earlier refusals there have led to.
    pub fn plan(
        &self,
        route: &Route,
        target: &Target,
        lessons: &dyn Fn() -> Vec<Lesson>,
        mending: &Mending,
        cap: Option<OutputCap>,
    ) -> Result<Plan, Skip> {
        self.fit(route, target)?;
        let standing = self.standing(route, target);
        let mut apis = self.apis_for(route, target, standing);
        let mut first_skip = None;
        while !apis.is_empty() {
            let api = apis.remove(0);
            let is_home = api == self.api() && self.is_home(route, target);
            let mut plan = Plan::new(self.api(), api, target, author_on(route, target, api), is_home);
            plan.standing = standing;
            plan.other_apis.clone_from(&apis);
            plan.mending.clone_from(mending);
            plan.cap = cap;
            if mending.insists {
                plan.rules.resume = ResumeMethod::Insist;
            }
            let capped = || Some(cap?.tokens.saturating_mul(self.output_bounds(target).answers));
            plan.rules.limit =
                self.is_stream().then(|| capped().or_else(|| self.stated_output_limit(target))).flatten();
            match plan.prepare(self, target, lessons) {
                Ok(()) => return Ok(plan),
                Err(skip) => first_skip = first_skip.filter(|first| *first != Skip::unserved_api()).or(Some(skip)),
            }
        }
        Err(first_skip.unwrap_or_else(Skip::unserved_api))
    }
}

/// The other operations refuse the settings of an answer, and in a task's request every field is part of its meaning.
fn is_fitted(request: &Request) -> bool {
    request.operation() == Operation::Generate && request.task_api().is_none()
}

impl Plan {
    fn new(client_api: Api, api: Api, target: &Target, author: Author, is_home: bool) -> Self {
        let format = target.params.set.get("response_format").or(target.params.default.get("response_format"));
        let rules = ReplyRules {
            format: format.and_then(|format| format.as_str()).map(str::to_owned),
            resume: protocol(api).prefill(target).map_or(ResumeMethod::Instruct, ResumeMethod::Prefill),
            target: target.name.clone(),
            is_from_cloud: target.provider.kind.is_cloud() && api != Api::Gemini,
            ..ReplyRules::new(client_api, api, author, is_home)
        };
        Self {
            rules,
            standing: Standing::ALONE,
            other_apis: Vec::new(),
            learned: Vec::new(),
            mending: Mending::default(),
            cap: None,
            changes: Changes::default(),
            body: None,
        }
    }

    /// For a target outside any route, which speaks the request's API and wrote every signature in it.
    pub fn for_home(api: Api, target: &Target) -> Self {
        Self::new(api, api, target, author_at(&target.provider, api), true)
    }

    /// The API that the target is spoken to in.
    pub fn api(&self) -> Api {
        self.rules.api
    }

    pub(crate) fn is_translated(&self) -> bool {
        self.rules.is_translated()
    }

    /// Whether the request was written for this model, in this API.
    fn is_as_written(&self) -> bool {
        self.standing.is_addressee && !self.is_translated()
    }

    /// Whether a refusal that cannot be mended is the client's own mistake. A translation may be the gateway's.
    pub(crate) fn judges_request(&self) -> bool {
        self.standing.is_primary && (self.standing.is_named || !self.is_translated())
    }

    /// Whether another target may keep more of the request's meaning. A model that the client named keeps its place.
    pub(crate) fn is_last_resort(&self) -> bool {
        self.changes.is_schema_in_words && !self.standing.is_named
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.standing.is_primary
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub(crate) fn cap(&self) -> Option<OutputCap> {
        self.cap
    }

    pub fn mending(&self) -> &Mending {
        &self.mending
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, Draft::held_bytes)
    }

    /// A body past this size is written again rather than kept while its attempt waits. In an outage every request fails
    /// over at once, and a VM never gives back the memory that it once took.
    pub(crate) const LARGE_BODY: usize = 1 << 20;

    pub(crate) fn drop_large_body(&mut self) {
        self.body.take_if(|body| body.held_bytes() > Self::LARGE_BODY);
    }

    /// With `sent`, the request for the continuation of a broken stream.
    pub fn body(&mut self, request: &Request, target: &Target, sent: Option<&Sent>) -> Vec<u8> {
        self.draft(request, target, sent).into_bytes(request.text())
    }

    pub(crate) fn draft(&mut self, request: &Request, target: &Target, sent: Option<&Sent>) -> Draft {
        let write = |plan: &Self| {
            plan.with_fitting(request, target, |mut fitting| {
                plan.apply_mends(&mut fitting, &plan.mending)?;
                if let Some(sent) = sent {
                    let method = plan.rules.resume;
                    if needs_free_form(sent, method) {
                        fitting.leave_format_to_words();
                    }
                    let continuation = &Continuation::of(sent, method);
                    fitting.protocol.ask_to_continue(&mut fitting.fields, target, continuation, sent.tokens());
                }
                Ok(fitting.draft())
            })
        };
        // The same request was written once already, so it cannot be refused now.
        self.body.take().filter(|_| sent.is_none()).unwrap_or_else(|| write(self).unwrap_or_default())
    }

    /// `client_query` has no leading `?`. Like its own headers, it is meant for the client's API.
    pub fn path(&self, request: &Request, target: &Target, client_query: Option<&str>, sent: Option<&Sent>) -> String {
        let prefill = sent.and_then(|sent| self.prefill_for(sent));
        request.path(self.api(), target, client_query.filter(|_| !self.is_translated()), prefill)
    }

    pub(crate) fn prefill_for(&self, sent: &Sent) -> Option<Prefill> {
        self.rules.resume.for_sent(sent).prefill()
    }

    /// What to plan the target's second try at a continuation with. `None` if this is that try.
    pub fn insist(&self) -> Option<Mending> {
        let mut mending = self.mending.clone();
        (!std::mem::replace(&mut mending.insists, true)).then_some(mending)
    }

    /// Without pseudo headers and `content-length`.
    pub fn headers(&self, request: &Request, forwarded: &Headers, provider: &Provider, key: Option<&str>) -> Headers {
        let moved = self.is_translated().then(|| headers::for_another_api(forwarded, self.rules.client_api));
        let mut headers = headers::upstream_headers(moved.as_ref().unwrap_or(forwarded), self.api(), provider, key);
        if let Some(form_type) = request.form_type() {
            replace_headers(&mut headers, vec![pair("content-type", form_type)]);
        }
        headers
    }

    /// The last step before sending, since a cloud moves values between a request's headers and its body.
    pub fn adapt_to_cloud(&mut self, request: &Request, target: &Target, body: &mut Vec<u8>, headers: &mut Headers) {
        if clouds::is_claude_at_cloud(self.api(), target) {
            clouds::adapt_claude(request, target, body, headers, &mut self.changes);
        }
    }

    /// `unix_ms` dates a reply whose own API does not.
    pub fn decoder(&self, request: &Request, unix_ms: u64) -> Decoder {
        Decoder::new(ReplyRules { created: unix_ms / 1000, ..self.rules.clone() }, request)
    }

    /// What to plan one more try with, if something can be done about this refusal.
    pub fn mend(&self, request: &Request, target: &Target, fault: Fault, status: u16, said: &[u8]) -> Option<Mending> {
        if let Some(mending) = self.without_reasoning(request, target, fault, status, said) {
            return Some(mending);
        }
        let is_about_request = matches!(fault, Fault::CallerError | Fault::ContextWindow | Fault::UnservedApi);
        let may_lack_api = fault == Fault::UnservedApi && self.has_guessed_api(target);
        let is_clients_own = self.is_as_written() && !may_lack_api && self.cap.is_none();
        if !is_about_request || !is_fitted(request) || is_clients_own {
            return None;
        }
        let text = &RefusalText::read(status, said);
        let is_as_written = self.is_as_written();
        let other_apis = if is_as_written && !may_lack_api { &[] } else { self.other_apis.as_slice() };
        let is_capped = self.cap.is_some();
        let has_added_limit = is_capped && request.output_bounds(target).stated.is_none();
        let refused = Refused { text, fault, other_apis, is_as_written, is_capped, has_added_limit };
        let mut mending = self.mending.after_refusal(text);
        let is_mended = self.with_fitting(request, target, |mut fitting| {
            self.apply_mends(&mut fitting, &mending)?;
            Ok(mending.add_round(&mut fitting, &refused))
        });
        (is_mended == Ok(true)).then_some(mending)
    }

    /// Any target may refuse the history's reasoning, which the client did not write. One that was thought to store the
    /// history may have lost it, or keep it under another of its keys.
    fn without_reasoning(
        &self,
        request: &Request,
        target: &Target,
        fault: Fault,
        status: u16,
        said: &[u8],
    ) -> Option<Mending> {
        let is_about_request = matches!(fault, Fault::CallerError | Fault::UnservedApi | Fault::UnknownModel);
        let error = ProviderError::read(status, said);
        let may_lack_history =
            is_about_request && error.misses_something() && request.can_refer_at(&self.recipient(request, target));
        if self.mending.omits_reasoning || !(may_lack_history || error.refuses_reasoning()) {
            return None;
        }
        let mut plain = Self { body: None, ..self.clone() };
        let refused = plain.body(request, target, None);
        plain.mending.omits_reasoning = true;
        (plain.body(request, target, None) != refused).then_some(plain.mending)
    }

    /// A proxy in front of Google's endpoint for chat may look for a key only where chat has it.
    pub(crate) fn may_have_misplaced_key(&self, target: &Target) -> bool {
        self.api() == Api::Gemini && self.has_guessed_api(target)
    }

    /// Nobody said that the server has this API, and many lack it.
    fn has_guessed_api(&self, target: &Target) -> bool {
        target.provider.apis_are_guessed && protocol(self.api()).facts().is_optional && !self.other_apis.is_empty()
    }

    /// Writes the first body, and takes note of what that means for the reply.
    fn prepare(&mut self, request: &Request, target: &Target, lessons: &dyn Fn() -> Vec<Lesson>) -> Result<(), Skip> {
        let lessons = match self.is_as_written() {
            _ if !is_fitted(request) => Vec::new(),
            false => lessons(),
            true if self.has_guessed_api(target) || self.cap.is_some() => {
                let applies = |lesson: &Lesson| match lesson.mend {
                    Mend::OtherApi => self.has_guessed_api(target),
                    _ => self.cap.is_some() && lesson.mend.is_of_limit(),
                };
                lessons().into_iter().filter(applies).collect()
            }
            true => Vec::new(),
        };
        if self.is_translated() {
            let translation = request.translation(self.api(), &self.recipient(request, target))?;
            self.rules.tools = Arc::clone(&translation.tools);
            self.rules.shows_reasoning = translation.shows_reasoning;
        }
        let (learned, body, changes, stops, must_call) = self.with_fitting(request, target, |mut fitting| {
            let learned = fitting.apply_lessons(&lessons)?;
            self.apply_mends(&mut fitting, &self.mending)?;
            Ok((learned, fitting.draft(), fitting.changes, fitting.stops, fitting.must_call))
        })?;
        self.learned = learned;
        self.body = Some(body);
        self.changes = changes;
        self.rules.stops = stops;
        self.rules.must_call = must_call;
        Ok(())
    }

    fn apply_mends(&self, fitting: &mut Fitting, mending: &Mending) -> Result<(), Skip> {
        self.learned.iter().chain(mending.mends_in(self.api())).try_for_each(|mend| fitting.apply(mend).map(drop))
    }

    fn recipient<'t>(&self, request: &Request, target: &'t Target) -> Recipient<'t> {
        let is_home = self.rules.is_home;
        let takes_reasoning = !self.mending.omits_reasoning;
        let may_hold_foreign_values = !is_home || !takes_reasoning || request.has_tags();
        Recipient { target, author: self.rules.author, is_home, takes_reasoning, may_hold_foreign_values }
    }

    /// Gives `work` the body with all the changes that are known ahead.
    fn with_fitting<T>(
        &self,
        request: &Request,
        target: &Target,
        work: impl FnOnce(Fitting) -> Result<T, Skip>,
    ) -> Result<T, Skip> {
        let to = self.recipient(request, target);
        let translation = self.is_translated().then(|| request.translation(self.api(), &to)).transpose()?;
        let mut changes = translation.as_ref().map(|translation| translation.changes.clone()).unwrap_or_default();
        if let Some(name) = request.expanded_field().filter(|_| !request.can_refer_at(&to)) {
            changes.changed(name);
        }
        let fields = match &translation {
            Some(translation) => {
                rewrite::translated(translation.fields.view(), request, (self.api(), target), self.cap, &mut changes)
            }
            None => rewrite::passed_through(request, &to, self.cap, &mut changes),
        };
        let mut fitting = Fitting::new(fields, request, target, self.api(), changes);
        if is_fitted(request) {
            fitting.apply_known(self.standing)?;
        }
        work(fitting)
    }
}
