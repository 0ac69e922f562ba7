//! The stats of one route's requests.

use std::rc::Rc;

use crate::store::{Family, Meter, Stat, StatKind};

/// How a client's request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    FailedOver,
    Resumed,
    Fallback,
    Failed,
    Rejected,
    CallerError,
    Cancelled,
}

impl Outcome {
    const ALL: [Self; 8] = [
        Self::Ok,
        Self::FailedOver,
        Self::Resumed,
        Self::Fallback,
        Self::Failed,
        Self::Rejected,
        Self::CallerError,
        Self::Cancelled,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::FailedOver => "failed_over",
            Self::Resumed => "resumed",
            Self::Fallback => "fallback",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::CallerError => "caller_error",
            Self::Cancelled => "cancelled",
        }
    }
}

pub(crate) struct RouteStats {
    pub requests: Family,
    pub hedges: Stat,
}

impl RouteStats {
    pub(crate) fn define(meter: &Rc<dyn Meter>, route: &str) -> Self {
        let route = ("route", route);
        Self {
            requests: Family::define(meter, "requests_total", route, "outcome", Outcome::ALL.map(Outcome::label)),
            hedges: Stat::define(meter, StatKind::Counter, "hedges_total", &[route]),
        }
    }
}
