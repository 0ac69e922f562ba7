//! The names of release 0.1 that have changed since. Programs written against it must keep compiling.

use super::fleet::Fleet;
use super::routing::RouteTarget;
use super::units::{Millis, NanoUsd};

#[doc(hidden)]
#[deprecated(note = "renamed to `NanoUsd`")]
pub type Nanos = NanoUsd;

#[doc(hidden)]
#[deprecated(note = "renamed to `RouteTarget`")]
pub type Stop = RouteTarget;

impl Fleet {
    #[doc(hidden)]
    #[deprecated(note = "renamed to `disconnect_after`")]
    pub fn patience(&self) -> Millis {
        self.disconnect_after()
    }
}

pub mod document {
    macro_rules! aliases {
        ($($old:ident = $new:ident,)*) => {$(
            #[doc(hidden)]
            #[deprecated(note = "renamed: add `Spec` to the name")]
            pub type $old = crate::config::document::$new;
        )*};
    }

    aliases! {
        Alerts = AlertsSpec,
        Breaker = BreakerSpec,
        Budget = BudgetSpec,
        FailureRule = FailureRuleSpec,
        Fleet = FleetSpec,
        Limits = LimitsSpec,
        Mount = MountSpec,
        Price = PriceSpec,
        Provider = ProviderSpec,
        Queue = QueueSpec,
        Route = RouteSpec,
        SpendAlert = SpendAlertSpec,
        Target = TargetSpec,
        Tenant = TenantSpec,
        TenantFrom = TenantFromSpec,
        Timeouts = TimeoutsSpec,
    }
}
