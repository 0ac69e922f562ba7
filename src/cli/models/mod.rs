//! How the commands judge the catalog's models: which are on offer, how their prices compare, and when they end.

pub mod offers;
pub mod price;
pub mod retirement;
