//! Teams: limits that several tenants share. They are kept in the same kind of account as a tenant's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::accounts::Holder;
use super::tenants::{Tenant, limits};
use crate::collect::InsertEach;
use crate::config::Route;
use crate::config::document::{Document, TeamSpec};
use crate::config::error::ConfigError;
use crate::config::values::checks;

pub(crate) fn resolve(
    document: &Document,
    routes: &BTreeMap<String, Arc<Route>>,
) -> Result<BTreeMap<String, Arc<Tenant>>, ConfigError> {
    let team = |(name, written): (&String, &TeamSpec)| {
        let holder = Holder::Team(name);
        checks::name(&holder.field(), name)?;
        let mut team = limits(holder, [written.requests_per_minute, written.tokens_per_minute], &written.budget)?;
        team.allow(&written.routes, routes)?;
        Ok((name.clone(), Arc::new(team)))
    };
    document.teams.0.iter().map(team).try_insert_each()
}
