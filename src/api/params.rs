//! A target's `params`, as far as they bear on what a protocol would otherwise do to a request.

use crate::config::Params;

/// In order of precedence.
pub(crate) const LIMIT_NAMES: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

/// The usual names of the output limit, and any that `params` gives it.
pub(crate) fn limit_names(params: &Params) -> impl Iterator<Item = &str> {
    let renamed = LIMIT_NAMES.iter().filter_map(|name| params.rename.get(*name)).map(String::as_str);
    LIMIT_NAMES.into_iter().chain(renamed.filter(|name| !LIMIT_NAMES.contains(name)))
}

impl Params {
    pub(crate) fn is_empty(&self) -> bool {
        self.set.is_empty() && self.default.is_empty() && self.drop.is_empty() && self.rename.is_empty()
    }
}

/// What `params` says about a field overrides the kind's quirks.
pub(crate) fn decides(params: &Params, name: &str) -> bool {
    params.set.contains_key(name)
        || params.drop.iter().any(|dropped| dropped == name)
        || params.rename.iter().any(|(from, to)| from == name || to == name)
}
