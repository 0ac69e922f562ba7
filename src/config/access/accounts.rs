//! The accounts that a configuration names, and whose each one is.

use std::sync::Arc;

use super::tenants::Tenant;
use crate::config::WILDCARD;
use crate::config::error::ConfigError;
use crate::config::resolved::Config;

// These start an account's name. No tenant's name can hold a tab, whether it is listed or comes from a request.
const OF_TEAM: &str = "team\t";
const OF_TARGET: &str = "target\t";

#[derive(Clone, Copy)]
pub(crate) enum Holder<'n> {
    Tenant(&'n str),
    Team(&'n str),
    Target(&'n str),
}

impl<'n> Holder<'n> {
    pub(crate) fn of(account: &'n str) -> Self {
        let team = account.strip_prefix(OF_TEAM).map(Self::Team);
        team.or_else(|| account.strip_prefix(OF_TARGET).map(Self::Target)).unwrap_or(Self::Tenant(account))
    }

    pub(crate) fn name(self) -> &'n str {
        let (Self::Tenant(name) | Self::Team(name) | Self::Target(name)) = self;
        name
    }

    pub(super) fn account(self) -> String {
        match self {
            Self::Tenant(name) => name.to_owned(),
            Self::Team(name) => format!("{OF_TEAM}{name}"),
            Self::Target(name) => format!("{OF_TARGET}{name}"),
        }
    }

    /// Where the configuration has its limits.
    pub(super) fn field(self) -> String {
        match self {
            Self::Tenant(name) => format!("tenants.{name}"),
            Self::Team(name) => format!("teams.{name}"),
            Self::Target(name) => format!("targets.{name}"),
        }
    }
}

impl Config {
    /// The limits of every account that the configuration names: the tenants', the teams' and then the targets'.
    pub(crate) fn listed_accounts(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        let of_targets = self.targets.values().filter_map(|target| target.limits.as_ref());
        self.tenants.values().chain(self.teams.values()).chain(of_targets)
    }

    /// The names of the accounts that have a budget.
    pub fn budgeted_accounts(&self) -> impl Iterator<Item = &str> {
        self.listed_accounts().filter(|limits| limits.budget.is_some()).map(|limits| limits.name.as_str())
    }

    /// For a gateway without a state file: refuses a budget that no fleet keeps. `remedy` ends the message.
    pub fn check_needs_no_state(&self, remedy: &str) -> Result<(), ConfigError> {
        let Some(name) = self.budgeted_accounts().next().filter(|_| self.fleet.is_none()) else { return Ok(()) };
        let problem = format!("its spend has nowhere to be kept, so each restart would refill it; {remedy}");
        Err(ConfigError::new(format!("{}.budget", Holder::of(name).field()), problem))
    }

    /// The limits that apply to the account with this name.
    pub(crate) fn account_limits(&self, name: &str) -> Option<&Arc<Tenant>> {
        match Holder::of(name) {
            Holder::Tenant(name) => self.tenants.get(name).or_else(|| self.tenants.get(WILDCARD)),
            Holder::Team(name) => self.teams.get(name),
            Holder::Target(name) => self.targets.get(name)?.limits.as_ref(),
        }
    }
}
