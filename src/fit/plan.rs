//! How one request is put to one target: in which API, with which body and headers, and what is left out.

use std::sync::Arc;

use super::clouds;
use super::rewrite;
use crate::api::facts::Operation;
use crate::api::headers;
use crate::api::protocol::Protocol;
use crate::api::registry::{conversation_apis, protocol};
use crate::api::request::Request;
use crate::config::{Api, Provider, Route, Target, Translate};
use crate::provider::error::ProviderError;
use crate::provider::kinds::Quirks;
use crate::stream::decoder::Decoder;
use crate::stream::rules::ReplyRules;
use crate::syntax::compose::escape;
use crate::syntax::draft::Draft;
use crate::syntax::http::Headers;
use crate::translate::author::{Author, Recipient};
use crate::translate::conversation::history::Role;
use crate::translate::resume::{ResumeMethod, instruction};
use crate::translate::sent::Sent;
use crate::translate::skip::{Dropped, Skip, SkipCause};

/// Sorts the better fit first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Native,
    Translated,
}

/// Has no `Debug`, so that a prompt cannot end up in a log.
#[derive(Clone)]
pub struct Plan {
    pub(crate) rules: ReplyRules,
    takes_reasoning: bool,
    dropped: Dropped,
    /// Writing the body is how a plan learns what is dropped, so the first call takes that copy.
    body: Option<Draft>,
}

/// The APIs that a client's request can be translated into for `target`, best first.
fn other_apis(route: &Route, target: &Target, client_api: Api) -> impl Iterator<Item = Api> {
    let translates = route.translate != Translate::Never && protocol(client_api).translator().is_some();
    let preferred = Quirks::of(&target.provider).preferred_api;
    let others = conversation_apis().filter(move |api| *api != preferred);
    [preferred].into_iter().chain(others).filter(move |api| translates && target.serves(*api))
}

fn author_at(provider: &Provider, api: Api) -> Author {
    Author::new(provider, protocol(api).facts().tag_letter)
}

/// Claude's signatures hold at each of its hosts.
fn shares_signatures(first: &Target, second: &Target, api: Api) -> bool {
    protocol(api).facts().is_native_to_claude && first.is_same_claude(second)
}

/// Of the targets that share their signatures, the route's first signs for all.
fn author_on(route: &Route, target: &Target, api: Api) -> Author {
    let mut others = route.targets.iter().map(|listed| &*listed.target);
    let first = others.find(|other| shares_signatures(other, target, api));
    author_at(&first.unwrap_or(target).provider, api)
}

/// Whether `target` can answer some request in `api` on this route.
pub fn can_serve(route: &Route, target: &Target, api: Api) -> bool {
    target.serves(api) || other_apis(route, target, api).next().is_some()
}

impl Request {
    /// What can be told about a target without reading the conversation.
    pub fn fit(&self, route: &Route, target: &Target) -> Result<Fit, Skip> {
        let is_native = target.serves(self.api());
        if !is_native && (self.operation() != Operation::Generate || !can_serve(route, target, self.api())) {
            return Err(Skip::unserved_api());
        }
        if let Some(state) = self.stored_state() {
            if state.holder == Some(Author::GATEWAY) {
                let problem = "refers to a translated reply, which no provider stores; send the whole history";
                return Err(Skip::invalid(state.field, problem));
            }
            let is_holder = |holder| holder == author_at(&target.provider, self.api());
            if !is_native || !state.holder.map_or_else(|| self.is_home(route, target), is_holder) {
                return Err(Skip::new(SkipCause::StoredState, state.field, "refers to what another provider stores"));
            }
        }
        Ok(if is_native { Fit::Native } else { Fit::Translated })
    }

    /// Writes the target's body, so it is best called only when the target's turn has come.
    pub fn plan(&self, route: &Route, target: &Target) -> Result<Plan, Skip> {
        let in_api = |api, is_home| {
            let mut plan = Plan::new(self.api(), api, target, author_on(route, target, api), is_home);
            if self.is_stream() {
                plan.rules.limit = self.stated_output_limit(target);
            }
            plan.with_body(self, target)
        };
        if self.fit(route, target)? == Fit::Native {
            return in_api(self.api(), self.is_home(route, target));
        }
        // What one of a provider's APIs lacks, the next may have.
        let mut apis = other_apis(route, target, self.api());
        let first = in_api(apis.next().ok_or_else(Skip::unserved_api)?, false);
        first.or_else(|skip| apis.find_map(|api| in_api(api, false).ok()).ok_or(skip))
    }

    /// The home provider is that of the target which the request names, or else of the first that speaks its API.
    fn is_home(&self, route: &Route, target: &Target) -> bool {
        let native = || route.targets.iter().map(|listed| &listed.target).filter(|other| other.serves(self.api()));
        let named = native().find(|other| self.model() == Some(&other.name) && other.name != route.name);
        let Some(home) = named.or_else(|| native().next()) else { return false };
        home.provider.name == target.provider.name || shares_signatures(home, target, self.api())
    }
}

impl Plan {
    fn new(client_api: Api, api: Api, target: &Target, author: Author, is_home: bool) -> Self {
        let rules = ReplyRules {
            resume: protocol(api).resume_method(target, api != client_api),
            is_from_cloud: target.provider.kind.is_cloud(),
            ..ReplyRules::new(client_api, api, author, is_home)
        };
        Self { rules, takes_reasoning: true, dropped: Dropped::default(), body: None }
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

    /// What the request asked for that the target is not sent, as the value of a header.
    pub fn dropped(&self) -> Option<String> {
        self.dropped.as_header()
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
        let written = self.body.take().filter(|_| sent.is_none());
        // The same request was written once already, so it cannot be refused now.
        written.unwrap_or_else(|| self.write(request, target, sent).unwrap_or_default())
    }

    /// `client_query` has no leading `?`. Like its own headers, it is meant for the client's API.
    pub fn path(&self, request: &Request, target: &Target, client_query: Option<&str>, resuming: bool) -> String {
        let is_native = !self.is_translated();
        request.path(self.api(), target, client_query.filter(|_| is_native), resuming && is_native)
    }

    /// Without pseudo headers and `content-length`.
    pub fn headers(&self, forwarded: &Headers, provider: &Provider, key: Option<&str>) -> Headers {
        if !self.is_translated() {
            return headers::upstream_headers(forwarded, self.api(), provider, key);
        }
        headers::upstream_headers(
            &headers::for_another_api(forwarded, self.rules.client_api),
            self.api(),
            provider,
            key,
        )
    }

    /// The last step before sending, since a cloud moves values between a request's headers and its body.
    pub fn adapt_to_cloud(&mut self, request: &Request, target: &Target, body: &mut Vec<u8>, headers: &mut Headers) {
        if clouds::is_claude_at_cloud(self.api(), target) {
            clouds::adapt_claude(request, target, body, headers, &mut self.dropped);
        }
    }

    /// `unix_ms` dates a reply whose own API does not.
    pub fn decoder(&self, request: &Request, unix_ms: u64) -> Decoder {
        Decoder::new(ReplyRules { created: unix_ms / 1000, ..self.rules.clone() }, request)
    }

    /// The plan for one more try, if this error refuses the history's reasoning and there is some to leave out.
    pub fn without_reasoning(&self, request: &Request, target: &Target, status: u16, error: &[u8]) -> Option<Self> {
        if !self.takes_reasoning || !ProviderError::read(status, error).refuses_reasoning() {
            return None;
        }
        let rewritten = |takes_reasoning| {
            let plan = Self { rules: self.rules.clone(), takes_reasoning, dropped: Dropped::default(), body: None };
            plan.with_body(request, target).ok()
        };
        let body_of = |plan: &Self| plan.body.clone().map(|body| body.into_bytes(request.text()));
        let refused = body_of(&rewritten(true)?);
        rewritten(false).filter(|plan| body_of(plan) != refused)
    }

    fn with_body(mut self, request: &Request, target: &Target) -> Result<Self, Skip> {
        self.body = Some(self.write(request, target, None)?);
        Ok(self)
    }

    fn write(&mut self, request: &Request, target: &Target, sent: Option<&Sent>) -> Result<Draft, Skip> {
        let is_home = self.rules.is_home;
        let takes_reasoning = self.takes_reasoning;
        let may_hold_foreign_values = !is_home || !takes_reasoning || request.has_tags();
        let to = Recipient { target, author: self.rules.author, is_home, takes_reasoning, may_hold_foreign_values };
        if self.is_translated() {
            self.translate(request, protocol(self.api()), &to, sent).map(Draft::from)
        } else {
            Ok(rewrite::pass_through(request, &to, sent, &mut self.dropped))
        }
    }

    fn translate(
        &mut self,
        request: &Request,
        into: &dyn Protocol,
        to: &Recipient,
        sent: Option<&Sent>,
    ) -> Result<Vec<u8>, Skip> {
        let (reader, writer) =
            request.protocol().translator().zip(into.translator()).ok_or_else(|| Skip::unsupported("model"))?;
        let mut conversation = reader.read_request(request.body())?;
        conversation.tools.check(&conversation.tool_choice)?;
        if conversation.history.turns.is_empty() {
            return Err(Skip::invalid(
                request.protocol().facts().history_field,
                "must hold a message that is not blank",
            ));
        }
        if let Some(sent) = sent {
            conversation.limit = conversation.limit.map(|limit| limit.saturating_sub(sent.tokens()).max(1));
        }
        if let Some(text) = sent.map(Sent::text).filter(|text| !text.trim().is_empty()) {
            let said = if self.rules.resume == ResumeMethod::TrimmedPrefill { text.trim_end() } else { text };
            conversation.history.add_text(Role::Assistant, escape(said))?;
            conversation.has_prefill = self.rules.resume != ResumeMethod::Instruct;
            if !conversation.has_prefill {
                conversation.history.add_text(Role::User, escape(&instruction(text)))?;
            }
        }
        let fields = writer.write_request(&mut conversation, to)?;
        self.rules.tools = Arc::new(conversation.tools.as_the_client_knows_them());
        self.rules.shows_reasoning = !conversation.hides_reasoning;
        self.dropped = conversation.dropped;
        Ok(rewrite::finish_translation(fields, into, to.target, request.is_stream(), &mut self.dropped))
    }
}
