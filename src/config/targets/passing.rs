//! Routes by prefix, and targets that pass the client's model through.

use std::sync::Arc;

use crate::catalog::Model;
use crate::config::providers::clouds;
use crate::config::{Route, RouteTarget, Strategy, Target, WILDCARD};

const LONGEST_MODEL: usize = 256;

/// A client's model can become part of a provider's path, where `..` would lead elsewhere.
pub(crate) fn is_model_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@~+".contains(&byte));
    is_plain && (1..=LONGEST_MODEL).contains(&name.len()) && !name.starts_with('.') && !name.contains("..")
}

impl Target {
    /// A target that passes the model through, as it is for one model.
    pub fn for_model(&self, model: &str) -> Self {
        let own = self.price_list.as_ref().map(|list| list.of(model)).unwrap_or_default();
        let prices = own.prices.or(self.prices);
        let baseline_prices =
            self.baseline_list.as_ref().and_then(|list| list.of(model).prices).or(self.baseline_prices);
        let catalog = Model::describe(self.provider.models(), model);
        let model = clouds::model_name(self.provider.kind, model);
        Self {
            price: prices.map(|prices| prices.tokens.usual),
            is_price_estimated: own.is_estimated,
            catalog,
            prices,
            baseline_prices,
            embedding_space: if self.embedding_space == WILDCARD { &model } else { &self.embedding_space }.clone(),
            model,
            ..self.clone()
        }
    }

    pub(crate) fn has_prices(&self) -> bool {
        self.price.is_some() || self.price_list.is_some()
    }
}

impl Route {
    /// What the models that it takes start with, if its name ends in `*`.
    pub(crate) fn prefix(&self) -> Option<&str> {
        self.name.strip_suffix(WILDCARD)
    }

    /// Whether the client's `model` moves this target to the front. Its name does so. On an ordered route by prefix, so
    /// does its model, together with any target that passes the model to a provider which may have it too.
    pub(crate) fn is_asked_for(&self, target: &Target, model: Option<&str>) -> bool {
        let Some(model) = model.filter(|model| *model != self.name) else { return false };
        let targets = || self.targets.iter().map(|listed| &*listed.target);
        if targets().any(|other| other.name == model) {
            return target.name == model;
        }
        let is_fixed_model = targets().any(|other| !other.passes_model && other.has_model(model));
        let may_have_it = !target.passes_model || target.catalog.is_listed || target.provider.models().is_none();
        let goes_by_model = self.prefix().is_some() && self.strategy == Strategy::Ordered;
        goes_by_model && is_fixed_model && target.has_model(model) && may_have_it
    }

    /// Whether a request may begin at this target. One for a full context window has to be asked for by its name.
    pub(crate) fn is_usual(&self, listed: &RouteTarget, model: Option<&str>) -> bool {
        !listed.is_for_full_window || self.is_asked_for(&listed.target, model)
    }

    pub(crate) fn passes_model(&self) -> bool {
        self.targets.iter().any(|listed| listed.target.passes_model)
    }

    /// What a target that passes the model through is sent. `None` for a name that no model has.
    pub fn passed_model<'m>(&self, model: &'m str) -> Option<&'m str> {
        let own = self.prefix().filter(|prefix| prefix.ends_with('/')).and_then(|prefix| model.strip_prefix(prefix));
        Some(own.unwrap_or(model)).filter(|model| is_model_name(model))
    }

    /// The route as it is for one request. Without a `model`, it loses the targets that pass one through.
    pub(crate) fn for_model(&self, model: Option<&str>, keep: impl Fn(&Target) -> bool) -> Self {
        let bind = |listed: &RouteTarget| {
            if !listed.target.passes_model {
                return Some(listed.clone());
            }
            let target = Some(listed.target.for_model(model?)).filter(&keep)?;
            Some(RouteTarget { target: Arc::new(target), ..*listed })
        };
        let mut route = self.clone();
        route.targets = self.targets.iter().filter_map(bind).collect();
        route
    }
}
