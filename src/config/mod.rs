//! The plugin JSON, parsed and validated once, with every default filled in and every name resolved.
//!
//! `document` is the JSON as it is written. Each section of it is resolved in the module of the same name, and `resolved`
//! puts them together.

mod access;
mod alerts;
mod conversations;
pub mod document;
mod empty_values;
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
mod shorthand;
mod targets;
mod tracing;
mod values;

pub(crate) use access::accounts::Holder;
pub use access::callers::Callers;
pub(crate) use access::mount::Mount;
pub use access::tenants::Tenant;
pub(crate) use access::tenants::{Budget, TenantFrom};
pub(crate) use alerts::{Alerts, SpendAlert};
pub(crate) use conversations::Conversations;
pub(crate) use document::{AlertFormat, Params, Strategy};
pub use document::{Api, Fault, Kind, Period, Placement, Resume, Translate};
pub use empty_values::refuse_empty_values;
pub use error::ConfigError;
pub use fleet::Fleet;
pub use fleet::redis_url::RedisUrl;
pub(crate) use limits::Limits;
pub use parse::utf8_text;
pub(crate) use providers::FailureRule;
pub use providers::Provider;
pub use providers::auth::AwsSigning;
pub(crate) use providers::auth::{Grant, TokenService};
pub(crate) use providers::keys::SecretSource;
pub use providers::proxy::Proxy;
pub use providers::vendors::{VENDORS, Vendor, models_at};
#[cfg(not(target_family = "wasm"))]
pub(crate) use providers::{CALL_PATHS, default_apis};
pub use rendered::{Rendered, RenderedRedis, RenderedState, RenderedTokenService};
pub use resolved::Config;
pub use routes::Route;
pub(crate) use routes::RouteTarget;
pub use secrets::{Secrets, key_hash};
pub use targets::Target;
pub use targets::breaker::BreakerSettings;
pub(crate) use targets::passing::is_model_name;
pub use targets::prices::Price;
pub(crate) use targets::prices::{PriceList, TokenPrices};
pub use targets::timeouts::Timeouts;
pub use targets::unit_prices::Unit;
pub use values::endpoint::Endpoint;
pub use values::names::WILDCARD;
pub(crate) use values::units::{LongSpan, Share, usd_to_nanos};
pub use values::units::{Millis, NanoUsd, usd_text};
