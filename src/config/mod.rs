//! The plugin JSON, parsed and validated once, with every default filled in and every name resolved.

mod access;
mod auth;
mod checks;
mod clouds;
mod cors;
pub mod document;
mod endpoint;
mod error;
mod fleet;
mod keys;
mod parse;
mod passing;
mod prices;
#[cfg(feature = "filter")]
mod protobuf;
mod proxy;
mod redis_url;
mod rendered;
mod resolved;
mod routing;
mod secrets;
mod target_limits;
mod tracing;
mod units;
mod words;

pub use access::{Alerts, Budget, Limits, Mount, SpendAlert, Tenant, TenantFrom};
pub(crate) use auth::Grant;
pub use auth::{AwsSigning, TokenService};
pub use document::{AlertFormat, Api, Fault, Kind, Params, Period, Placement, Resume, Strategy, Translate};
pub use endpoint::Endpoint;
pub use error::ConfigError;
pub use fleet::Fleet;
pub(crate) use keys::SecretSource;
pub use prices::Price;
pub use prices::find as find_listed;
pub(crate) use prices::{PriceList, TokenPrices};
pub use proxy::Proxy;
pub use redis_url::RedisUrl;
pub use rendered::{Rendered, RenderedRedis, RenderedState, RenderedTokenService};
pub use resolved::Config;
pub use routing::{BreakerSettings, FailureRule, Provider, Route, RouteTarget, Target, Timeouts, WILDCARD};
pub use secrets::{Secrets, key_hash};
pub use units::{Millis, NanoUsd, Share, usd_text, usd_to_nanos};
