//! A request whose body is arriving, and its admission once the body is whole.

use std::rc::Rc;
use std::sync::Arc;

use super::bill::Bill;
use super::clients_key;
use super::context::EventContext;
use super::conversation::Search;
use super::failover::{Candidate, Failover};
use super::lifecycle::Exchange;
use super::request::{ClientHead, ClientRequest};
use super::request_log::RequestLog;
use crate::api::facts::Operation;
use crate::api::path::{flattened, with_model};
use crate::api::registry::protocol;
use crate::api::request::Request;
use crate::billing::{Demand, Estimate, Quote, Reservation};
use crate::config::{Api, Route, RouteTarget, Strategy, Target, usd_text};
use crate::conversations::Owner;
use crate::gateway::{Gateway, HeldBytes, Refusal, RouteHandle};
use crate::provider::usage::Usage;
use crate::routing::order;
use crate::routing::{NoTarget, Outcome};
use crate::syntax::compression::UnpackError;
use crate::syntax::message::{Reply, excerpt};
use crate::translate::skip::SkipCause;

pub(crate) struct Intake {
    gateway: Rc<Gateway>,
    operation: Operation,
    head: ClientHead,
    log: RequestLog,
    held: HeldBytes,
    /// That of its exchange.
    id: u64,
    /// A request whose history the fleet has been asked for.
    waiting: Option<(Request, Search)>,
}

#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(crate) enum Opened {
    Started(Exchange),
    /// `Intake::go_on` is to be called until it starts.
    Waiting(Box<Intake>),
}

/// What the body decides.
struct Admitted {
    body: Request,
    route: Rc<RouteHandle>,
    route_config: Arc<Route>,
    candidates: Vec<Candidate>,
    /// The random number, or the conversation's key, that ordered the candidates.
    draw: u64,
    reservations: Vec<Reservation>,
}

/// The answer to a request that was not admitted, and its record.
pub(crate) type Refused = (Reply, Box<RequestLog>);

impl Intake {
    pub(super) fn new(
        gateway: Rc<Gateway>,
        operation: Operation,
        head: ClientHead,
        log: RequestLog,
        held: HeldBytes,
        id: u64,
    ) -> Self {
        Self { gateway, operation, head, log, held, id, waiting: None }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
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
        Self::check_room(held, size)
    }

    fn check_room(held: &HeldBytes, size: usize) -> Result<(), Refusal> {
        if !held.has_room_for(size) {
            return Err(Refusal::overloaded());
        }
        let message =
            "The requests of this route or tenant hold their whole share of the gateway's memory at the moment.";
        held.is_within_share(size)
            .then_some(())
            .ok_or_else(|| Refusal { message: message.to_owned(), ..Refusal::overloaded() })
    }

    /// Takes note that the body has reached this size.
    pub(crate) fn grow(mut self: Box<Self>, size: usize, cx: &EventContext) -> Result<Box<Self>, Refused> {
        match Self::check_size(&self.gateway, &self.held, size as u64) {
            Ok(()) => {
                self.held.resize(size);
                Ok(self)
            }
            Err(refusal) => Err(self.refuse(&refusal, cx)),
        }
    }

    pub(crate) fn client_left(mut self, cx: &EventContext) -> RequestLog {
        self.log.conclude(&self.gateway, Outcome::Cancelled, RequestLog::CLIENT_LEFT, None, cx);
        self.log
    }

    pub(crate) fn api(&self) -> Api {
        self.log.api
    }

    /// The client has been sent this refusal, because its body did not arrive.
    pub(crate) fn stalled(self, refusal: &Refusal, cx: &EventContext) -> RequestLog {
        *self.refuse(refusal, cx).1
    }

    /// Admits the request and starts its first attempt.
    pub(crate) fn open(mut self: Box<Self>, body: Vec<u8>, cx: &mut EventContext) -> Result<Opened, Refused> {
        let request = match self.parse(body) {
            Ok(request) => request,
            Err(refusal) => return Err(self.refuse(&refusal, cx)),
        };
        match Search::begin(&request, &self.gateway, || self.owner(&request), cx.now.ms) {
            Some(search) => {
                self.waiting = Some((request, search));
                self.go_on(cx)
            }
            None => self.start(request, None, cx),
        }
    }

    /// Starts it if its history has been found, or has been looked for long enough.
    pub(crate) fn go_on(mut self: Box<Self>, cx: &mut EventContext) -> Result<Opened, Refused> {
        let Some((request, mut search)) = self.waiting.take_if(|(_, search)| !search.is_waiting(cx)) else {
            return Ok(Opened::Waiting(self));
        };
        match search.go_on(&request, &self.gateway, self.held.spare_room(), cx) {
            Ok(Some(recalled)) => self.start(recalled.whole.unwrap_or(request), recalled.draw, cx),
            Ok(None) => {
                self.waiting = Some((request, search));
                Ok(Opened::Waiting(self))
            }
            Err(refusal) => Err(self.refuse(&refusal, cx)),
        }
    }

    /// `draw` is that of the turn before.
    fn start(mut self, mut request: Request, draw: Option<u64>, cx: &mut EventContext) -> Result<Opened, Refused> {
        request.begin(self.id, self.gateway.config.conversations.is_some());
        let Admitted { body, route, route_config, candidates, draw, reservations } = match self.admit(request, draw, cx)
        {
            Ok(admitted) => admitted,
            Err(refusal) => return Err(self.refuse(&refusal, cx)),
        };
        self.log.begin_waiting();
        let conversation = body.is_copied().then(|| (self.owner(&body), draw));
        let Self { gateway, head, log, held, id, .. } = self;
        let request = ClientRequest { id, gateway, route, route_config, head, body, conversation };
        let failover = Failover::new(&request, candidates, log.tenant.as_deref().unwrap_or_default(), draw, cx.now.ms);
        Ok(Opened::Started(Exchange::start(request, failover, Bill::new(reservations), log, held, cx)))
    }

    /// A client's key sets it apart only where a provider may get that.
    fn owner(&self, request: &Request) -> Owner {
        let targets = self.gateway.config.route_for(request.model()).map_or(&[][..], |route| &route.targets);
        let has_taker = || targets.iter().any(|listed| listed.target.provider.takes_clients_key());
        let key = self.head.credential.as_ref().filter(|_| has_taker()).map(|credential| credential.identity.as_str());
        Owner::new(self.log.tenant.as_deref().unwrap_or_default(), key)
    }

    fn refuse(mut self, refusal: &Refusal, cx: &EventContext) -> Refused {
        (self.log.refuse(&self.gateway, Outcome::Rejected, refusal, cx), Box::new(self.log))
    }

    fn unpack(&mut self, mut body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        if let Some(compression) = self.head.compression {
            let check = |size| Self::check_size(&self.gateway, &self.held, size);
            let unpacked =
                compression.unpack(&body, self.gateway.config.limits.max_request_bytes, |it| check(it).is_ok());
            body = unpacked.map_err(|error| match error {
                UnpackError::TooLarge(size) => check(size).err().unwrap_or_else(Refusal::overloaded),
                UnpackError::Malformed(message) => Refusal::invalid(message),
            })?;
            self.held.resize(body.len());
        }
        Ok(body)
    }

    /// The error is the message of a 400.
    fn read(&self, body: Vec<u8>) -> Result<Request, String> {
        let api = self.log.api;
        let deployment = self.head.deployment.as_deref();
        if let Some(form_type) = &self.head.form_type {
            return Request::parse_form((api, self.operation), form_type, body, deployment);
        }
        let body = match (&self.head.call, deployment) {
            (Some(call), _) => flattened(api, body, call)?,
            (None, Some(model)) => with_model(body, model),
            (None, None) => body,
        };
        Request::parse(api, self.operation, body).map_err(|problem| match protocol(api).task_api() {
            Some(api) if api.takes_forms => {
                format!("{problem}; send files as a form, with the content-type multipart/form-data")
            }
            _ => problem,
        })
    }

    /// A task's request may leave its model out. It then takes the first route that is for the task, or the vendor's default.
    fn assumed_model(&self, request: &Request) -> Option<String> {
        let api = request.task_api().filter(|_| request.model().is_none())?;
        let routes = self.gateway.config.routes.values();
        let mut usable =
            routes.filter(|route| self.head.tenant.as_ref().is_none_or(|tenant| tenant.may_use(&route.name)));
        let is_for_task = |route: &Route| route.usual_targets().next().and_then(Target::task) == request.api().task();
        let own = usable.find(|route| is_for_task(route) && !route.passes_model());
        own.map(|route| route.name.as_str()).or(api.default_model).map(str::to_owned)
    }

    fn parse(&mut self, body: Vec<u8>) -> Result<Request, Refusal> {
        let body = self.unpack(body)?;
        let mut request = self.read(body).map_err(Refusal::invalid)?;
        self.log.stream = request.is_stream();
        self.log.model = request.model().map(excerpt);
        self.log.user = request.end_user().as_deref().map(excerpt);
        if let Some(model) = self.assumed_model(&request) {
            request.assume_model(&model);
        }
        Ok(request)
    }

    fn admit(&mut self, request: Request, draw: Option<u64>, cx: &mut EventContext) -> Result<Admitted, Refusal> {
        let size = request.size();
        if request.expanded_field().is_some() && !self.held.resize(request.held_bytes()) {
            return Err(Refusal::overloaded());
        }
        let route = self.route(&request)?;
        let route_config = self.with_model(&route.config, &request)?;
        let route_config = clients_key::usable_part(route_config, &request, self.head.credential.as_ref())?;
        let config = &route_config;
        if self.gateway.routes.len() > 1 {
            self.held.set_route(&config.name);
            Self::check_room(&self.held, size)?;
        }
        self.head.max_cost = self.head.max_cost.into_iter().chain(config.max_cost).min();
        let new_draw = || if config.affinity { request.conversation_key() } else { cx.worker.rng.u64(..) };
        let draw = draw.unwrap_or_else(new_draw);
        let handle = |target: &Target| self.gateway.targets.get(&target.name);
        let usual_time = |target: &Target| {
            let listed = config.targets.iter().find(|listed| listed.target.name == target.name)?;
            Some(handle(target)?.with_config(&listed.target).usual_time(request.is_stream(), request.size(), cx.now))
        };
        let load = |target: &Target| match config.strategy {
            Strategy::Fastest => usual_time(target).unwrap_or(0),
            _ => handle(target).map_or(0, |target| target.state.slots.in_flight(cx.now)),
        };
        // A count costs nothing, and is estimated where no target has one.
        let is_count = self.operation == Operation::CountTokens;
        let targets = match order::arrange(config, &request, self.head.max_cost.filter(|_| !is_count), draw, load) {
            Ok(targets) => targets,
            Err(_) if is_count => Vec::new(),
            Err(cause) => return Err(self.no_target(config, &request, cause)),
        };
        let candidate = |listed: &&RouteTarget| {
            let mut candidate = Candidate::new(handle(&listed.target)?.with_config(&listed.target));
            candidate.is_for_full_window = !config.is_usual(listed, request.model());
            Some(candidate)
        };
        let candidates = targets.iter().filter_map(candidate).collect();
        let reservations = self.reserve(&request, if is_count { &[] } else { &targets }, cx)?;
        Ok(Admitted { body: request, route, route_config, candidates, draw, reservations })
    }

    fn route(&mut self, request: &Request) -> Result<Rc<RouteHandle>, Refusal> {
        let route =
            self.gateway.config.route_for(request.model()).and_then(|route| self.gateway.routes.get(&route.name));
        let Some(route) = route else {
            let unnamed =
                || Refusal::new(404, "model_not_found", "The request names no model, and there is no route \"*\".");
            return Err(request.model().map_or_else(unnamed, Refusal::unknown_model));
        };
        self.log.route = Some(Rc::clone(route));
        let name = &route.config.name;
        if let Some(holder) = self.head.tenant.as_ref().and_then(|tenant| tenant.barred_by(name)) {
            return Err(Refusal::barred_route(holder, name));
        }
        Ok(Rc::clone(route))
    }

    /// A target that cannot be given the client's model is left out. The first choice is never replaced by another model.
    fn with_model(&self, route: &Arc<Route>, request: &Request) -> Result<Arc<Route>, Refusal> {
        if !route.passes_model() {
            return Ok(Arc::clone(route));
        }
        let model = request.model().and_then(|model| route.passed_model(model));
        let can_be_charged = |target: &Target| {
            let has_budget = self.head.tenant.iter().chain(&target.limits).any(|limits| limits.is_under_budget());
            !has_budget || target.price.is_some() || self.operation == Operation::CountTokens
        };
        let for_model = route.for_model(model, can_be_charged);
        if for_model.passes_model() || route.targets.first().is_some_and(|first| !first.target.passes_model) {
            return Ok(Arc::new(for_model));
        }
        let name = excerpt(request.model().unwrap_or_default());
        Err(match model {
            None if name.is_empty() => Refusal::invalid(format!("The route {:?} needs a \"model\".", route.name)),
            None => Refusal::new(404, "model_not_found", format!("{name:?} is not the name of a model.")),
            Some(_) => Refusal::unpriced(&name),
        })
    }

    fn no_target(&self, route: &Route, request: &Request, cause: NoTarget) -> Refusal {
        let name = &route.name;
        match cause {
            NoTarget::ServesTheApi => {
                let mut skips = route.targets.iter().filter_map(|listed| request.fit(route, &listed.target).err());
                let unserved = || {
                    Refusal::new(404, "model_not_found", format!("No target of the route {name:?} serves this API."))
                };
                skips
                    .find(|skip| skip.cause != SkipCause::UnservedApi)
                    .as_ref()
                    .map_or_else(unserved, Refusal::untranslatable)
            }
            NoTarget::WithinTheCost => {
                let limit = usd_text(self.head.max_cost.unwrap_or(0));
                let has_limit = request.protocol().facts().writes_text();
                let advice = if has_limit { " A lower output limit lowers the worst case." } else { "" };
                let message = format!(
                    "No target of the route {name:?} is known to cost ${limit} or less for this request.{advice}"
                );
                Refusal::new(402, "cost_limit_exceeded", message)
            }
        }
    }

    /// Any of the targets may end up answering, so the one that can write most sets the estimate.
    fn reserve(
        &mut self,
        request: &Request,
        targets: &[&RouteTarget],
        cx: &mut EventContext,
    ) -> Result<Vec<Reservation>, Refusal> {
        let (Some(tenant), Some(name)) = (&self.head.tenant, &self.log.tenant) else { return Ok(Vec::new()) };
        let of_call = |listed: &&RouteTarget| Demand::of(request, &listed.target, &Usage::default());
        let calls = targets.iter().filter(|_| tenant.is_under_token_rate()).map(of_call);
        let demand = calls.fold(Demand::default(), Demand::max);
        let first = targets.first().filter(|_| tenant.is_under_budget());
        let quote = first.and_then(|first| Quote::of(request, &first.target, &Usage::default())).unwrap_or_default();
        let mut reservations = Vec::new();
        let admitted = self.gateway.accounts(tenant, name, cx.worker, cx.now).try_for_each(|account| {
            let tokens = demand.tokens_to_hold(account.limits());
            let estimate = Estimate { input_tokens: demand.input_tokens, tokens, quote };
            let (decision, rates) =
                account.admit(estimate, cx.now).map_err(|error| Refusal::of_account(error, &account))?;
            self.log.rates = self.log.rates.tighter(rates);
            reservations.push(decision.map_err(|denial| Refusal::denied(denial, &account, &quote, cx.now))?);
            Ok(())
        });
        if admitted.is_err() {
            // A request that its team refuses uses none of its tenant's allowance.
            reservations.drain(..).for_each(|reservation| reservation.cancel(cx.now));
        }
        admitted.map(|()| reservations)
    }
}
