//! What the release has in `fusebox::exchange`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::rc::Rc;

use fusebox::config::{Api, Config, Millis, Nanos, Provider, Route, Secrets};
use fusebox::exchange::{
    Action, Alerter, COMMITTED_HEADER, Callout, CalloutId, Carrier, EXCHANGE_HEADER, Exchange, Forwarded, Gateway,
    Intake, Job, LaneId, Outbound, Reading, Receipt, Reception, Refused, Reply, Turn, all_jobs, pair, receive,
};
use fusebox::policy::account::Rates;
use fusebox::policy::hedge::HedgeAllowance;
use fusebox::policy::{Now, Reason};
use fusebox::state::{Outcome, RouteStats, Stat, TargetHandle, Worker};
use fusebox::wire::{Headers, Usage};

fn exchange() {
    aliases! { CalloutId = u32, LaneId = u32, Refused = (Reply, Box<Receipt>) }
    constants! { COMMITTED_HEADER: &str, EXCHANGE_HEADER: &str }
    functions! {
        pair(&str, Vec<u8>) -> (String, Vec<u8>);
        receive(&Rc<Gateway>, &Headers, fn(&[String]) -> Option<Vec<u8>>, &mut Turn) -> Reception;
        Job::wake_at(&dyn Job) -> Millis;
        Job::tick(&mut dyn Job, &Gateway, &mut Worker, Now) -> Option<Callout>;
        Job::callout_ended(&mut dyn Job, Option<Reply>, &Gateway, &mut Worker, Now);
        all_jobs() -> Vec<Box<dyn Job>>;
    }

    variants! { Action:
        Route(Outbound), SendOnLane(LaneId, Outbound), SendCallout(CalloutId, Callout), AbandonLane(LaneId),
        CommitLane(LaneId), Release(Headers), ReleaseStream(Headers), Reply(Reply), Cut(Carrier), EndStream(Vec<u8>),
    }
    traits! { Action: Debug }

    fields! { Callout: cluster: String, request: Outbound, timeout: Millis }
    traits! { Callout: Debug }

    variants! { Carrier: Direct, Lane(LaneId), Callout(CalloutId) }
    traits! { Carrier: Copy, Debug, Eq }

    fields! { Outbound: headers: Headers, body: Vec<u8> }
    traits! { Outbound: Debug }

    variants! { Reading: Whole, Pieces, Discard }
    traits! { Reading: Copy, Debug, Eq }

    fields! { Reply: status: u16, headers: Headers, body: Vec<u8> }
    traits! { Reply: Debug }
    functions! { Reply::json(u16, Vec<u8>) -> Reply; }

    fields! { Turn: now: Now, worker: &mut Worker, actions: Vec<Action> }
    functions! { Turn::new(&mut Worker, Now) -> Turn; }

    traits! { Alerter: Default, Job }

    variants! { Reception: Pass, Answer(Reply), Refuse(Reply, Box<Receipt>), Read(Box<Intake>) }

    fields! { Gateway:
        config: Config, secrets: Secrets, targets: BTreeMap<String, TargetHandle>, routes: BTreeMap<String, Rc<_>>,
        unrouted: RouteStats, tenant_costs: BTreeMap<String, Stat>,
    }
    functions! {
        Gateway::new(Config, Secrets, &mut Worker, Now) -> Gateway;
        Gateway::is_dropped_in(&Gateway) -> bool;
        Gateway::is_private_header(&Gateway, &Provider, &(String, Vec<u8>)) -> bool;
        Gateway::is_stale_header(&Gateway, &(String, Vec<u8>)) -> bool;
    }

    functions! {
        Intake::grow(Box<Intake>, usize, &Turn) -> Result<Box<Intake>, Refused>;
        Intake::client_left(Intake, &Turn) -> Receipt;
        Intake::open(Intake, Vec<u8>, &mut Turn) -> Result<Exchange, Refused>;
    }

    fields! { Receipt:
        began: Now, api: Api, request_id: String, tenant: Option<String>, model: Option<String>, route: Option<Rc<_>>,
        rates: Rates, stream: bool, target: Option<String>, attempts: Vec<_>, first_token_ms: Option<Millis>,
        usage: Usage, cost: Nanos, has_unpriced_call: bool,
    }
    constants! { Receipt::CLIENT_LEFT: u16 }
    functions! {
        Receipt::new(Api, String, Now) -> Receipt;
        Receipt::add_usage(&mut Receipt, &Usage, Option<Nanos>);
        Receipt::is_concluded(&Receipt) -> bool;
        Receipt::conclude(&mut Receipt, &Gateway, Outcome, u16, Option<&str>, &Turn);
        Receipt::refuse(&mut Receipt, &Gateway, Outcome, &_, &Turn) -> Reply;
        Receipt::log_line(&Receipt, Now) -> Option<Vec<u8>>;
    }

    fields! { Forwarded: replacement: Option<Vec<u8>>, hold: bool, is_complete: bool }
    traits! { Forwarded: Debug, Default, Eq }

    functions! {
        Exchange::edge_head(&mut Exchange, u16, Headers, &mut Turn);
        Exchange::head(&mut Exchange, Carrier, u16, Headers) -> bool;
        Exchange::reading(&Exchange, Carrier) -> Reading;
        Exchange::body(&mut Exchange, Carrier, &[u8], bool, &mut Turn);
        Exchange::carrier_failed(&mut Exchange, Carrier, Reason, &mut Turn);
        Exchange::relayed(&mut Exchange, LaneId, usize);
        Exchange::forward(&mut Exchange, &[u8], bool, &mut Turn) -> Forwarded;
        Exchange::lane_opened(&mut Exchange, LaneId, &mut Turn);
        Exchange::lane_closed(&mut Exchange, LaneId, &mut Turn);
        Exchange::id(&Exchange) -> u64;
        Exchange::gateway(&Exchange) -> &Gateway;
        Exchange::receipt(&Exchange) -> &Receipt;
        Exchange::calls_made(&Exchange) -> u32;
        Exchange::is_over(&Exchange) -> bool;
        Exchange::has_settled(&Exchange) -> bool;
        Exchange::wake_at(&Exchange) -> Option<Millis>;
        Exchange::tick(&mut Exchange, &mut Turn);
        Exchange::request_ended(&mut Exchange, fn() -> Vec<u8>, &mut Turn);
    }
}

/// These types have no public path, but their values can be reached.
fn unnamed_types(gateway: &Gateway, receipt: &Receipt) {
    let route = &gateway.routes["name"];
    let _: (&Route, &RouteStats, &RefCell<HedgeAllowance>) = (&route.config, &route.stats, &route.hedges);
    let _: Option<&Route> = receipt.route.as_ref().map(|route| &*route.config);
    let attempt = &receipt.attempts[0];
    let _: (&String, &str, Option<u16>, Millis) =
        (&attempt.target, attempt.outcome, attempt.status, attempt.duration_ms);
}
