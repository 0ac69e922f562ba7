//! A request whose body is arriving, and its admission once the body is whole.

use std::rc::Rc;
use std::sync::Arc;

use super::Exchange;
use super::action::{Reply, Turn};
use super::gateway::{Gateway, RouteHandle};
use super::plan::{Candidate, Plan};
use super::receipt::Receipt;
use super::refusal::{Refusal, excerpt};
use crate::config::{Nanos, Stop, Target, Tenant, usd_text};
use crate::policy::account::Estimate;
use crate::policy::cost;
use crate::policy::order::{self, NoTarget};
use crate::state::{HeldBytes, Outcome, Reservation};
use crate::wire::{Headers, Request};

/// What is kept of a request's headers.
pub struct Client {
    pub tenant: Option<Arc<Tenant>>,
    pub max_cost: Option<Nanos>,
    pub forwarded: Headers,
    pub query: Option<String>,
    pub authority: Vec<u8>,
    /// Envoy matches no route without `x-forwarded-proto`.
    pub proto: Vec<u8>,
}

pub struct Intake {
    pub(super) gateway: Rc<Gateway>,
    pub(super) client: Client,
    pub(super) receipt: Receipt,
    pub(super) held: HeldBytes,
}

pub(super) struct Admitted {
    pub request: Request,
    pub route: Rc<RouteHandle>,
    pub plan: Plan,
    pub reservation: Option<Reservation>,
}

/// The answer to a request that was not admitted, and its record.
pub type Refused = (Reply, Box<Receipt>);

impl Intake {
    pub(super) fn new(gateway: Rc<Gateway>, client: Client, receipt: Receipt, held: HeldBytes) -> Self {
        Self { gateway, client, receipt, held }
    }

    pub(super) fn check_size(gateway: &Gateway, held: &HeldBytes, size: u64) -> Result<(), Refusal> {
        let limit = gateway.config.limits.max_request_bytes;
        let Some(size) = usize::try_from(size).ok().filter(|size| *size <= limit) else {
            return Err(Refusal::new(
                413,
                "request_too_large",
                format!("The request body is over the limit of {limit} bytes."),
            ));
        };
        if held.has_room_for(size) { Ok(()) } else { Err(Refusal::overloaded()) }
    }

    /// Takes note that the body has reached this size.
    pub fn grow(mut self: Box<Self>, size: usize, turn: &Turn) -> Result<Box<Self>, Refused> {
        match Self::check_size(&self.gateway, &self.held, size as u64) {
            Ok(()) => {
                self.held.resize(size);
                Ok(self)
            }
            Err(refusal) => Err(self.refuse(&refusal, turn)),
        }
    }

    pub fn client_left(mut self, turn: &Turn) -> Receipt {
        self.receipt.conclude(&self.gateway, Outcome::Cancelled, Receipt::CLIENT_LEFT, None, turn);
        self.receipt
    }

    /// Admits the request and makes its first move.
    pub fn open(mut self, body: Vec<u8>, turn: &mut Turn) -> Result<Exchange, Refused> {
        match self.admit(body, turn) {
            Ok(admitted) => Ok(Exchange::start(self, admitted, turn)),
            Err(refusal) => Err(self.refuse(&refusal, turn)),
        }
    }

    fn refuse(mut self, refusal: &Refusal, turn: &Turn) -> Refused {
        (self.receipt.refuse(&self.gateway, Outcome::Rejected, refusal, turn), Box::new(self.receipt))
    }

    fn admit(&mut self, body: Vec<u8>, turn: &mut Turn) -> Result<Admitted, Refusal> {
        let request = Request::parse(self.receipt.api, body).map_err(Refusal::invalid)?;
        self.receipt.stream = request.is_stream();
        self.receipt.model = request.model().map(excerpt);
        let route = self.route(&request)?;
        let config = &route.config;
        self.client.max_cost = self.client.max_cost.into_iter().chain(config.max_cost).min();
        let draw = if config.affinity { request.conversation_key() } else { turn.worker.rng.u64(..) };
        let handle = |target: &Target| self.gateway.targets.get(&target.name);
        let in_flight = |target: &Target| handle(target).map_or(0, |target| target.state.in_flight(turn.now));
        let stops = order::choose(config, &request, self.client.max_cost, draw, in_flight);
        let stops = stops.map_err(|cause| self.no_target(&route, cause))?;
        let candidate = |stop: &&Stop| Some(Candidate::new(handle(&stop.target)?.clone(), stop.retries));
        let candidates = stops.iter().filter_map(candidate).collect();
        let reservation = self.reserve(&request, &stops, turn)?;
        let tenant = self.receipt.tenant.as_deref().unwrap_or_default();
        let plan = Plan::new(Arc::clone(config), candidates, tenant, draw, turn);
        Ok(Admitted { request, route, plan, reservation })
    }

    fn route(&mut self, request: &Request) -> Result<Rc<RouteHandle>, Refusal> {
        let route =
            self.gateway.config.route_for(request.model()).and_then(|route| self.gateway.routes.get(&route.name));
        let Some(route) = route else {
            let message = match request.model() {
                Some(model) => format!("No route is named {:?}; GET /v1/models lists them.", excerpt(model)),
                None => "The request names no model, and there is no route \"*\".".to_owned(),
            };
            return Err(Refusal::new(404, "model_not_found", message));
        };
        self.receipt.route = Some(Rc::clone(route));
        let name = &route.config.name;
        if self.client.tenant.as_ref().is_some_and(|tenant| !tenant.may_use(name)) {
            return Err(Refusal::new(403, "route_not_allowed", format!("This tenant may not use the route {name:?}.")));
        }
        Ok(Rc::clone(route))
    }

    fn no_target(&self, route: &RouteHandle, cause: NoTarget) -> Refusal {
        let name = &route.config.name;
        match cause {
            NoTarget::ServesTheApi => {
                Refusal::new(404, "model_not_found", format!("No target of the route {name:?} serves this API."))
            }
            NoTarget::WithinTheCost => {
                let limit = usd_text(self.client.max_cost.unwrap_or(0));
                let message = format!(
                    "No target of the route {name:?} is known to cost ${limit} or less for this request. \
                     A lower output limit lowers the worst case."
                );
                Refusal::new(402, "cost_limit_exceeded", message)
            }
        }
    }

    /// Any of the targets may end up answering, so the dearest one sets the estimate.
    fn reserve(&mut self, request: &Request, stops: &[&Stop], turn: &mut Turn) -> Result<Option<Reservation>, Refusal> {
        let (Some(tenant), Some(name)) = (&self.client.tenant, &self.receipt.tenant) else { return Ok(None) };
        let mut estimate = Estimate::default();
        if tenant.tokens_per_minute.is_some() {
            estimate.input_tokens = request.estimated_input_tokens();
            estimate.tokens =
                stops.iter().map(|stop| cost::worst_usage(request, &stop.target).total()).max().unwrap_or(0);
        }
        if tenant.budget.is_some() {
            estimate.cost = stops.iter().filter_map(|stop| cost::worst_case(request, &stop.target)).max().unwrap_or(0);
        }
        let alert_span = self.gateway.config.alerts.spend.map(|spend| spend.window);
        let account = turn.worker.account(tenant, name, alert_span, turn.now);
        let (verdict, rates) = account.admit(estimate, turn.now).ok_or_else(Refusal::overloaded)?;
        self.receipt.rates = rates;
        verdict.map(Some).map_err(Refusal::denied)
    }
}
