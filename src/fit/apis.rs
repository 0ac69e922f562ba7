//! Which of a target's APIs a request can be put to it in, and whose signatures it holds.

use super::standing::Standing;
use crate::api::facts::Operation;
use crate::api::registry::{conversation_apis, protocol};
use crate::api::request::Request;
use crate::catalog::Ability;
use crate::config::{Api, Kind, Provider, Route, Target, Translate};
use crate::provider::kinds::Quirks;
use crate::translate::author::Author;
use crate::translate::skip::{Skip, SkipCause};

/// Sorts the better fit first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Native,
    Translated,
}

/// The APIs that a client's request can be translated into for `target`, best first.
fn other_apis(route: &Route, target: &Target, client_api: Api) -> impl Iterator<Item = Api> {
    let translates = route.translate != Translate::Never && protocol(client_api).translator().is_some();
    let preferred = match Quirks::of(&target.provider).preferred_api {
        // Google's two APIs share few names, and `params` most likely have those of chat.
        Api::Gemini if !target.params.is_empty() => Api::Chat,
        api => api,
    };
    let others = conversation_apis().filter(move |api| *api != preferred);
    [preferred].into_iter().chain(others).filter(move |api| translates && *api != client_api && target.serves(*api))
}

pub(super) fn author_at(provider: &Provider, api: Api) -> Author {
    Author::new(provider, protocol(api).facts().tag_letter)
}

/// Claude's signatures hold at each of its hosts.
fn shares_signatures(first: &Target, second: &Target, api: Api) -> bool {
    protocol(api).facts().is_native_to_claude && first.is_same_claude(second)
}

/// Of the targets that share their signatures, the route's first signs for all.
pub(super) fn author_on(route: &Route, target: &Target, api: Api) -> Author {
    let mut others = route.targets.iter().map(|listed| &*listed.target);
    let first = others.find(|other| shares_signatures(other, target, api));
    author_at(&first.unwrap_or(target).provider, api)
}

/// Whether `target` can answer some request in `api` on this route.
pub fn can_serve(route: &Route, target: &Target, api: Api) -> bool {
    route.serves_at(target, api) || other_apis(route, target, api).next().is_some()
}

impl Request {
    /// What can be told about a target without reading the conversation.
    pub fn fit(&self, route: &Route, target: &Target) -> Result<Fit, Skip> {
        let is_native = route.serves_at(target, self.api());
        if !is_native && (self.operation() != Operation::Generate || !can_serve(route, target, self.api())) {
            return Err(Skip::unserved_api());
        }
        let is_held = is_native && self.is_held_by(author_at(&target.provider, self.api()));
        if let Some(state) = self.stored_state().filter(|_| !is_held) {
            if state.holder == Some(Author::GATEWAY) {
                let problem =
                    "refers to a reply that no provider stores, and whose copy is gone; send the whole history";
                return Err(Skip::invalid(state.field, problem));
            }
            let is_holder = |holder| holder == author_at(&target.provider, self.api());
            if !is_native || !state.holder.map_or_else(|| self.is_home(route, target), is_holder) {
                return Err(Skip::new(
                    SkipCause::StoredState,
                    state.field,
                    "refers to what only another provider stores",
                ));
            }
        }
        Ok(if is_native { Fit::Native } else { Fit::Translated })
    }

    /// The APIs to try, best first. What one of a provider's APIs lacks, the next may have.
    pub(super) fn apis_for(&self, route: &Route, target: &Target, standing: Standing) -> Vec<Api> {
        let can_move = self.operation() == Operation::Generate && self.stored_state().is_none();
        let mut others = other_apis(route, target, self.api()).filter(|_| can_move).peekable();
        let mut params = target.params.given_names();
        let is_set_for_other = others.peek().is_some() && !params.all(|name| self.protocol().takes_param(name));
        let own = Some(self.api()).filter(|api| target.serves(*api) && !is_set_for_other);
        let mut apis: Vec<Api> = own.into_iter().chain(others).collect();
        if !(standing.is_addressee && own.is_some()) {
            apis.sort_by_key(|api| self.is_likely_mishandled_in(*api, target));
        }
        apis
    }

    fn is_likely_mishandled_in(&self, api: Api, target: &Target) -> bool {
        let lacks = |ability| target.catalog.lacks.contains(ability);
        if api == Api::Chat {
            let body = self.body();
            let reasons_with_tools = body.field("tools").is_set() && !body.field("reasoning_effort").is("none");
            return lacks(Ability::Chat) || (lacks(Ability::ToolsInChat) && reasons_with_tools);
        }
        // Other servers imitate a vendor's API only in part, and may ignore the rest without a word.
        let provider = &target.provider;
        let imitates = provider.kind == Kind::Groq || (provider.apis_are_guessed && provider.kind != Kind::Gemini);
        let is_imitation = api == self.api() && imitates;
        let is_demanding = || {
            self.protocol().has_vendors_own_tools(self.body()) || self.field_that_needs(Ability::JsonSchema).is_some()
        };
        // The events of llama.cpp lack the indices that the SDKs need.
        is_imitation && ((provider.kind == Kind::Llamacpp && self.is_stream()) || is_demanding())
    }

    /// The home provider is that of the target which the request names, or else of the first that speaks its API.
    pub(super) fn is_home(&self, route: &Route, target: &Target) -> bool {
        let native = || route.targets.iter().map(|listed| &listed.target).filter(|other| other.serves(self.api()));
        let named = native().find(|other| self.model() == Some(&other.name) && other.name != route.name);
        let Some(home) = named.or_else(|| native().next()) else { return false };
        home.provider.name == target.provider.name || shares_signatures(home, target, self.api())
    }
}
