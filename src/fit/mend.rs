//! One change that makes a request suit a model.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::catalog::Ability;
use crate::translate::changes::safe_name;

/// The keys that lead to a field. A list on the way stands for each of its items.
pub type FieldPath = Vec<String>;

/// Stored in shared data by position: add new mends at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mend {
    Drop(FieldPath),
    /// Gives a hint another value, which is JSON.
    Set(FieldPath, String),
    DropAllHints,
    /// Lowers the output limit to this.
    Limit(u64),
    /// Gives the output limit the API's other name for it.
    RenameLimit,
    /// Puts the request into a form that does not need the ability.
    Without(Ability),
    /// Drops a keyword from the schemas of tools.
    DropKeyword(String),
    /// Puts the request to the target in another of its APIs.
    OtherApi,
}

pub(super) fn path_of(keys: &[&str]) -> FieldPath {
    keys.iter().map(|key| (*key).to_owned()).collect()
}

/// For the operator.
impl fmt::Display for Mend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Drop(path) => write!(out, "drop {}", safe_name(&path.join("."))),
            Self::Set(path, value) => write!(out, "set {} to {value}", safe_name(&path.join("."))),
            Self::DropAllHints => out.write_str("drop all hints"),
            Self::Limit(most) => write!(out, "lower the output limit to {most}"),
            Self::RenameLimit => out.write_str("rename the output limit"),
            Self::Without(ability) => write!(out, "do without {}", ability.label()),
            Self::DropKeyword(keyword) => write!(out, "drop {keyword} from tools' schemas"),
            Self::OtherApi => out.write_str("use another API"),
        }
    }
}

impl Mend {
    pub(super) fn is_of_limit(&self) -> bool {
        matches!(self, Self::Limit(_) | Self::RenameLimit)
    }
}
