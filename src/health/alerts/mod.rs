//! Alerts. `conditions` finds what is wrong, `incident` turns what lasts into notices, and `alerter` sends those to
//! the `webhook`. In a fleet, `dedup` decides which instance speaks.

pub(crate) mod alerter;
pub(crate) mod conditions;
pub(crate) mod dedup;
pub(crate) mod fleet;
pub(crate) mod incident;
pub(crate) mod keys;
pub(crate) mod log;
pub(crate) mod outages;
pub(crate) mod overall_use;
pub(crate) mod webhook;
