//! Whether a request was written for a target. That one gets it unchanged, and what it refuses is the client's mistake.

use super::apis::Fit;
use crate::api::request::Request;
use crate::catalog::catalog;
use crate::config::{Route, Strategy, Target, Translate};

#[derive(Clone, Copy)]
pub(crate) struct Standing {
    /// It comes first in the route as that is written, or has the first one's model in a route that spreads its load.
    pub is_primary: bool,
    /// The client asked for its model by name, and so knows that model better than the catalog may.
    pub is_named: bool,
    /// It is primary, and the client did not ask for some other well-known model.
    pub is_addressee: bool,
}

impl Standing {
    /// Of a target that is called outside any route.
    pub(super) const ALONE: Self = Self { is_primary: true, is_named: true, is_addressee: true };
}

impl Request {
    pub(crate) fn standing(&self, route: &Route, target: &Target) -> Standing {
        let model = self.model();
        let is_peer = |first: &Target| route.strategy != Strategy::Ordered && first.model == target.model;
        let is_primary = self.primary(route).is_some_and(|first| first.name == target.name || is_peer(first));
        let is_named = self.names(target);
        let names_other_model = || {
            let is_alias = |model: &str| route.prefix().is_none() || model == target.name;
            model.is_some_and(|model| !is_alias(model) && catalog().knows_family_of(model))
        };
        Standing { is_primary, is_named, is_addressee: is_primary && (is_named || !names_other_model()) }
    }

    pub(super) fn names(&self, target: &Target) -> bool {
        self.model().is_some_and(|model| target.has_model(model))
    }

    fn primary<'r>(&self, route: &'r Route) -> Option<&'r Target> {
        let ranked = route.targets.iter().filter(|listed| route.is_usual(listed, self.model())).filter_map(|listed| {
            let fit = self.fit(route, &listed.target).ok()?;
            let is_held_back = route.translate == Translate::Fallback && fit == Fit::Translated;
            Some(((is_held_back, !route.is_asked_for(&listed.target, self.model())), &*listed.target))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, target)| target)
    }
}
