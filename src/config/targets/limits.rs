//! A target's own rates and budget. They are kept in the same kind of account as a tenant's.

use std::sync::Arc;

use crate::config::document::TargetSpec;
use crate::config::error::{ConfigError, require};
use crate::config::resolved::Config;
use crate::config::values::checks::positive;
use crate::config::{Budget, Tenant, WILDCARD};

/// Starts the name of a target's account. No tenant's name can hold a tab, whether it is listed or comes from a request.
const ACCOUNT_PREFIX: &str = "target\t";

/// `None` for a target without limits.
pub(crate) fn resolve(
    at: &str,
    name: &str,
    written: &TargetSpec,
    has_price: bool,
) -> Result<Option<Arc<Tenant>>, ConfigError> {
    let problem = "needs the target's price; give it one, or set default_price";
    require(has_price || written.budget.is_none(), &format!("{at}.budget"), problem)?;
    let limits = Tenant {
        requests_per_minute: positive(&format!("{at}.requests_per_minute"), written.requests_per_minute)?,
        tokens_per_minute: positive(&format!("{at}.tokens_per_minute"), written.tokens_per_minute)?,
        budget: written.budget.as_ref().map(|budget| Budget { limit: budget.usd.0, per: budget.per }),
        ..Tenant::unlimited(format!("{ACCOUNT_PREFIX}{name}"))
    };
    let has_any = limits.requests_per_minute.or(limits.tokens_per_minute).is_some() || limits.budget.is_some();
    Ok(has_any.then(|| Arc::new(limits)))
}

impl Config {
    /// The limits of every account that the configuration names: the tenants', and then the targets'.
    pub(crate) fn listed_accounts(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.tenants.values().chain(self.targets.values().filter_map(|target| target.limits.as_ref()))
    }

    /// The names of the accounts that have a budget.
    pub fn budgeted_accounts(&self) -> impl Iterator<Item = &str> {
        self.listed_accounts().filter(|limits| limits.budget.is_some()).map(|limits| limits.name.as_str())
    }

    /// For a gateway without a state file: refuses a budget that no fleet keeps. `remedy` ends the message.
    pub fn check_needs_no_state(&self, remedy: &str) -> Result<(), ConfigError> {
        let Some(name) = self.budgeted_accounts().next().filter(|_| self.fleet.is_none()) else { return Ok(()) };
        let owner =
            name.strip_prefix(ACCOUNT_PREFIX).map_or(format!("tenants.{name}"), |target| format!("targets.{target}"));
        let problem = format!("its spend has nowhere to be kept, so each restart would refill it; {remedy}");
        Err(ConfigError::new(format!("{owner}.budget"), problem))
    }

    /// The limits that apply to the account with this name.
    pub(crate) fn account_limits(&self, name: &str) -> Option<&Arc<Tenant>> {
        match name.strip_prefix(ACCOUNT_PREFIX) {
            Some(target) => self.targets.get(target)?.limits.as_ref(),
            None => self.tenants.get(name).or_else(|| self.tenants.get(WILDCARD)),
        }
    }
}
