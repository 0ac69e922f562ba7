//! How the gateway is doing. `assessment` is the one judgement, which the timeline, the `alerts` and the operator
//! endpoints all report.

mod alerts;
mod assessment;
mod causes;
mod route;
mod target;
mod timeline;

pub use self::alerts::alerter::Alerter;
pub use self::alerts::dedup::AlertDedup;
pub use self::alerts::incident::{
    AlertCondition, Incident, IncidentKind, Incidents, MOST_NOTICES, MOST_TENANT_INCIDENTS, MOST_TRIES,
};
pub use self::alerts::log::IncidentLog;
pub use self::alerts::overall_use::OverallUse;
pub use self::assessment::{Assessment, Level};
pub use self::route::ApiHealth;
pub use self::target::TargetHealth;
pub use self::timeline::{Cause, Timeline, TimelineEntry};
