//! When the gateway checks a target that nobody has called, and with which model.

use std::collections::BTreeSet;

use super::listed_prices::in_catalog;
use crate::catalog::{Model, names};
use crate::collect::InsertEach;
use crate::config::document::{Document, TargetSpec};
use crate::config::error::{ConfigError, require};
use crate::config::values::checks::positive_span;
use crate::config::values::names::WILDCARD;
use crate::config::{Millis, Provider};

const USUAL_INTERVAL: Millis = 3_600_000;
const CHEAP_MODELS: usize = 7;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CheckSettings {
    pub every: Millis,
    /// An interval that is written is kept whatever a check costs, and checks then probe in place of users' requests.
    pub is_written: bool,
}

/// `None` is off, which is the default for a target that no route has.
pub(super) fn resolve(
    at: &str,
    written: &TargetSpec,
    provider: &Provider,
    is_routed: bool,
) -> Result<Option<CheckSettings>, ConfigError> {
    let field = format!("{at}.check_every");
    if provider.takes_clients_key() {
        let problem = "a check needs a key, and this provider has only the clients' own";
        return require(written.check_every.is_none_or(|every| every.0.is_none()), &field, problem).map(|()| None);
    }
    let Some(interval) = written.check_every else {
        return Ok(is_routed.then_some(CheckSettings { every: USUAL_INTERVAL, is_written: false }));
    };
    let every = positive_span(&field, interval.0)?;
    let has_model = written.model.as_deref().map(str::trim) != Some(WILDCARD) || provider.models().is_some();
    let problem = "a check needs a model to ask for, and the catalog has none for this provider; name one in `model`";
    require(has_model || every.is_none(), &field, problem)?;
    Ok(every.map(|every| CheckSettings { every, is_written: true }))
}

pub(super) fn routed_targets(document: &Document) -> BTreeSet<&str> {
    document.routes.0.values().flat_map(|route| route.all_targets("")).map(|(_, name)| name.as_str()).insert_each()
}

impl Provider {
    /// One of the catalog's cheapest for plain chat. A key may lack any one of them, so each `turn` takes the next.
    pub(crate) fn cheap_model(&self, turn: u32) -> Option<&'static str> {
        let list = self.models()?;
        let is_plain = |name: &str| {
            let model = Model::describe(Some(list), name);
            !model.embeds && model.task.is_none() && model.retires.is_none() && !names::is_special_purpose(name)
        };
        let priced = list.entries().filter(|(name, _)| is_plain(name));
        let prices = priced.filter_map(|(name, entry)| Some((in_catalog(entry)?.tokens.usual.output, name)));
        let mut prices: Vec<_> = prices.filter(|(price, _)| *price > 0).collect();
        prices.sort_unstable();
        prices.get(turn as usize % prices.len().clamp(1, CHEAP_MODELS)).map(|(_, name)| *name)
    }
}
