//! Alerts. `conditions` finds what is wrong, `incident` turns what lasts into notices, and `alerter` sends those to
//! the `webhook`. In a fleet, `dedup` decides which instance speaks.

pub mod alerter;
pub mod conditions;
pub mod dedup;
pub mod fleet;
pub mod incident;
pub mod keys;
pub mod log;
pub mod outages;
pub mod overall_use;
pub mod webhook;
