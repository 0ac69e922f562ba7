//! An admitted request. Nothing in it changes during the exchange.

use std::rc::Rc;
use std::sync::Arc;

use crate::api::credential::Credential;
use crate::api::facts::Operation;
use crate::api::path::ModelCall;
use crate::api::request::Request;
use crate::config::{NanoUsd, Route, Tenant};
use crate::conversations::Owner;
use crate::gateway::{Gateway, RouteHandle};
use crate::syntax::compression::Compression;
use crate::syntax::http::Headers;

/// What is kept of a request's headers.
pub(crate) struct ClientHead {
    pub tenant: Option<Arc<Tenant>>,
    pub max_cost: Option<NanoUsd>,
    /// The headers that a provider may see.
    pub forwarded: Headers,
    /// Only where a provider takes the client's own.
    pub credential: Option<Credential>,
    pub query: Option<String>,
    pub compression: Option<Compression>,
    /// The `content-type`, where the body is a form and its API takes one.
    pub form_type: Option<String>,
    /// The model that the path names. It replaces the one in the body.
    pub deployment: Option<String>,
    /// What the path says, in an API whose paths name the model.
    pub call: Option<ModelCall>,
    pub authority: Vec<u8>,
    /// Envoy matches no route without `x-forwarded-proto`.
    pub proto: Vec<u8>,
    /// The targets that `x-fusebox-drill` says to treat as down.
    pub drilled: Vec<String>,
}

pub(crate) struct ClientRequest {
    /// Random, so that it can name the exchange in a header and its ticket in the queue.
    pub id: u64,
    pub gateway: Rc<Gateway>,
    pub route: Rc<RouteHandle>,
    /// The route's configuration, with this request's model in the targets that pass it through.
    pub route_config: Arc<Route>,
    pub head: ClientHead,
    pub body: Request,
    /// Where the gateway keeps a copy of its turn: whose that is, and the number that ordered its targets.
    pub conversation: Option<(Owner, u64)>,
}

impl ClientRequest {
    pub(crate) fn is_traced(&self) -> bool {
        self.gateway.config.collector.is_some()
    }

    pub(crate) fn is_drill(&self) -> bool {
        !self.head.drilled.is_empty()
    }

    /// Images are hedged only on a route of their own, since any other's delay was chosen for text.
    pub(crate) fn may_be_hedged(&self) -> bool {
        let route = &self.route.config;
        let is_own_route = || route.usual_targets().all(|target| target.task() == self.body.api().task());
        route.hedge_after.is_some() && (!self.body.is_dear() || is_own_route())
    }

    /// Whether what becomes of it may move a breaker or the gateway's health.
    pub(crate) fn shows_health(&self) -> bool {
        !self.is_count() && !self.is_drill()
    }

    /// A count of tokens generates nothing, so it says nothing about a model's health or speed.
    pub(crate) fn is_count(&self) -> bool {
        self.body.operation() == Operation::CountTokens
    }
}
