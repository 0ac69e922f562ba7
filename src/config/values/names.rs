//! Sections whose entries have names.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checks;
use crate::collect::InsertEach;
use crate::config::error::{ConfigError, require};

/// The route for models that name no other, and the tenant for names that are not listed.
pub const WILDCARD: &str = "*";

pub(crate) type ByName<T> = BTreeMap<String, Arc<T>>;

/// Resolves each entry of a section, given its field, its name and what was written.
pub(crate) fn each<W, T>(
    section: &str,
    written: &BTreeMap<String, W>,
    resolve: impl Fn(&str, &str, &W) -> Result<T, ConfigError>,
) -> Result<ByName<T>, ConfigError> {
    require(!written.is_empty(), section, "needs at least one entry")?;
    let entry = |(name, written): (&String, &W)| {
        let at = format!("{section}.{name}");
        checks::name(&at, name)?;
        Ok((name.clone(), Arc::new(resolve(&at, name, written)?)))
    };
    written.iter().map(entry).try_insert_each()
}
