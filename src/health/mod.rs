//! How the gateway is doing. `assessment` is the one judgement, which the timeline, the `alerts` and the operator
//! endpoints all report.

mod alerts;
mod assessment;
mod causes;
mod diagnosis;
mod route;
mod target;
mod timeline;

pub use self::alerts::alerter::Alerter;
pub use self::alerts::dedup::AlertDedup;
pub(crate) use self::alerts::incident::Incident;
pub use self::alerts::incident::{
    AlertCondition, IncidentKind, Incidents, MOST_NOTICES, MOST_TENANT_INCIDENTS, MOST_TRIES,
};
pub(crate) use self::alerts::log::IncidentLog;
pub use self::alerts::overall_use::OverallUse;
pub(crate) use self::assessment::{Assessment, Level};
pub(crate) use self::route::ApiHealth;
pub(crate) use self::target::TargetHealth;
pub use self::timeline::Timeline;
pub(crate) use self::timeline::{Cause, TimelineEntry};
