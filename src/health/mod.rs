//! How the gateway is doing. `assessment` is the one judgement, which the timeline, the `alerts` and the operator
//! endpoints all report.

mod alerts;
mod all_incidents;
mod assessment;
mod causes;
mod diagnosis;
mod impact_job;
mod route;
mod summary;
mod target;
mod timeline;
mod timeline_format;

pub use self::alerts::alerter::Alerter;
pub use self::alerts::dedup::AlertDedup;
pub(crate) use self::alerts::incident::Incident;
pub use self::alerts::incident::{
    AlertCondition, IncidentKind, Incidents, MOST_NOTICES, MOST_TENANT_INCIDENTS, MOST_TRIES,
};
pub(crate) use self::alerts::log::IncidentLog;
pub use self::alerts::overall_use::OverallUse;
pub(crate) use self::all_incidents::all_incidents;
pub(crate) use self::assessment::{Assessment, Level, listed};
pub(crate) use self::impact_job::ImpactJob;
pub(crate) use self::route::ApiHealth;
pub(crate) use self::summary::{Cause, Impact, IncidentSummary, Touched};
pub(crate) use self::target::TargetHealth;
pub use self::timeline::Timeline;
