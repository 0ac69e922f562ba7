//! One request's life. Events and time go in, actions come out, and each attempt is settled exactly once.
//!
//! `admission` and `intake` turn a request into an `Exchange`, which has five parts with their own state:
//!
//! | Part | Owns |
//! |---|---|
//! | `failover` | Which target is next, the deadline, hedges and the place in the queue |
//! | `attempt` | One call to one target, from its permit to the close of its carrier |
//! | `carrier` | How an attempt's bytes move through Envoy |
//! | `response` | What the client has been sent |
//! | `bill` | What all the attempts used and cost |
//!
//! `reply` reads what an attempt brings back, and `lifecycle` passes events between the parts. `check` is the
//! gateway's own request to a target.

mod admission;
mod attempt;
mod bill;
mod carrier;
mod charges;
mod check;
mod checker;
mod clients_key;
mod context;
mod conversation;
mod drill;
mod failover;
mod history_entry;
mod intake;
mod lifecycle;
mod reply;
mod request;
mod request_log;
mod response;
mod trace;

pub(crate) use self::admission::admit;
pub(crate) use self::carrier::{
    Action, CalloutId, Carrier, EXCHANGE_HEADER, LaneId, Origin, PIPE_REQUEST_BODY, Reading, SHARED_ROUTE_PREFIX,
};
pub(crate) use self::checker::Checker;
pub(crate) use self::context::EventContext;
pub(crate) use self::intake::{Intake, Opened, Refused};
pub(crate) use self::lifecycle::{Exchange, OversizedReply};
pub(crate) use self::request_log::RequestLog;
