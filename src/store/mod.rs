//! What the workers of one Envoy share: records, leases on them, and stats. It knows of no feature.

mod batching;
mod leader_lease;
mod lease;
mod membership;
mod name_tag;
mod namespace;
mod shared;
mod stats;
mod window;

pub use self::batching::BatchingMeter;
pub use self::leader_lease::{LeaderLease, LeaseRecord};
pub use self::lease::{Holdings, LEASE, RENEW_EVERY, WorkerId};
pub use self::membership::Membership;
pub use self::name_tag::{Tag, tag};
pub use self::namespace::Namespace;
pub use self::shared::{Shared, Store, StoreError};
pub use self::stats::{Family, Meter, Stat, StatKind, SummaryStats};
pub use self::window::Window;
