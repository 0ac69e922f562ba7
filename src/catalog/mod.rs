//! What is known of the vendors' models: prices, limits, abilities and retirement dates.
//!
//! `make catalog` writes `models.json`, which holds its sources' licences. It lags the vendors, so a model that it lacks
//! takes after its relatives. Every rule that reads a model's name is in `names`.

mod ability;
mod list;
mod model;
pub mod names;
mod task;

pub use self::ability::{Abilities, Ability};
pub use self::list::{Catalog, Entry, List, catalog};
pub use self::model::Model;
pub use self::task::Task;
