//! What the workers of one Envoy share: records, leases on them, and stats. It knows of no feature.

mod batching;
mod leader_lease;
mod lease;
mod membership;
mod name_tag;
mod namespace;
mod record;
mod shared;
mod stats;
mod window;

pub(crate) use self::batching::BatchingMeter;
pub use self::leader_lease::{LeaderLease, LeaseRecord};
pub use self::lease::{Holdings, LEASE};
pub(crate) use self::lease::{RENEW_EVERY, WorkerId};
pub(crate) use self::membership::{FleetView, Membership};
pub(crate) use self::name_tag::Tag;
pub use self::name_tag::tag;
pub(crate) use self::namespace::Namespace;
pub use self::record::Record;
pub use self::shared::{Shared, Store, StoreError};
pub(crate) use self::stats::{Family, Stat, SummaryStats};
pub use self::stats::{Meter, StatKind};
pub(crate) use self::window::Window;
