//! The plugin JSON, parsed and validated once, with every default filled in and every name resolved.
//!
//! `document` is the JSON as it is written. Each section of it is resolved in the module of the same name, and `resolved`
//! puts them together.

mod access;
mod alerts;
pub mod document;
mod error;
mod fleet;
mod limits;
mod namespace;
mod parse;
#[cfg(feature = "filter")]
mod protobuf;
mod providers;
mod rendered;
mod resolved;
mod routes;
mod secrets;
mod targets;
mod tracing;
mod values;

pub use access::mount::Mount;
pub use access::tenants::{Budget, Tenant, TenantFrom};
pub use alerts::{Alerts, SpendAlert};
pub use document::{AlertFormat, Api, Fault, Kind, Params, Period, Placement, Resume, Strategy, Translate};
pub use error::ConfigError;
pub use fleet::Fleet;
pub use fleet::redis_url::RedisUrl;
pub use limits::Limits;
pub(crate) use providers::auth::Grant;
pub use providers::auth::{AwsSigning, TokenService};
pub(crate) use providers::keys::SecretSource;
pub use providers::proxy::Proxy;
pub use providers::{FailureRule, Provider};
pub use rendered::{Rendered, RenderedRedis, RenderedState, RenderedTokenService};
pub use resolved::Config;
pub use routes::{Route, RouteTarget};
pub use secrets::{Secrets, key_hash};
pub use targets::Target;
pub use targets::breaker::BreakerSettings;
pub use targets::prices::{Price, find as find_listed};
pub(crate) use targets::prices::{PriceList, TokenPrices};
pub use targets::timeouts::Timeouts;
pub use values::endpoint::Endpoint;
pub use values::names::WILDCARD;
pub use values::units::{Millis, NanoUsd, Share, usd_text, usd_to_nanos};
