//! The names of release 0.1 that have changed since. Programs written against it must keep compiling.
//!
//! Enums and tuple structs are re-exported, because a type alias carries neither `use Enum::*` nor a constructor.

pub mod breaker {
    use crate::config::Millis;
    use crate::policy::Reason;
    use crate::policy::breaker::{Breaker, Change, Cooldown, LONGEST_COOLDOWN, Unavailable};

    #[doc(hidden)]
    #[deprecated(note = "renamed to `Cooldown`")]
    pub type Rest = Cooldown;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `Unavailable`")]
    pub type Bar = Unavailable;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `LONGEST_COOLDOWN`")]
    pub const LONGEST_REST: Millis = LONGEST_COOLDOWN;

    impl Breaker {
        #[doc(hidden)]
        #[deprecated(note = "renamed to `start_cooldown`")]
        pub fn rest(&mut self, reason: Reason, length: Millis, now: Millis) -> Option<Change> {
            self.start_cooldown(reason, length, now)
        }

        #[doc(hidden)]
        #[deprecated(note = "renamed to `active_cooldown`")]
        pub fn resting(&self, now: Millis) -> Option<Cooldown> {
            self.active_cooldown(now)
        }

        #[doc(hidden)]
        #[deprecated(note = "renamed to `last_cooldown`")]
        pub fn unmended_rest(&self) -> Option<Cooldown> {
            self.last_cooldown()
        }

        #[doc(hidden)]
        #[deprecated(note = "renamed to `clear_cooldown_ended_by`")]
        pub fn mend_rest(&mut self, call_began: Millis) {
            self.clear_cooldown_ended_by(call_began)
        }

        #[doc(hidden)]
        #[deprecated(note = "renamed to `lift_cooldown`")]
        pub fn lift_rest(&mut self) {
            self.lift_cooldown()
        }
    }
}

pub mod incident {
    use crate::policy::Now;
    use crate::policy::incident::{AlertCondition, IncidentKind, Incidents, Notice, PendingDelivery};

    #[doc(hidden)]
    #[deprecated(note = "renamed to `IncidentKind`")]
    pub use crate::policy::incident::IncidentKind as Kind;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `WebhookResponse`")]
    pub use crate::policy::incident::WebhookResponse as Response;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `DeliveryResult`")]
    pub use crate::policy::incident::DeliveryResult as Fate;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `AlertCondition`")]
    pub type Trouble = AlertCondition;

    #[doc(hidden)]
    #[deprecated(note = "renamed to `PendingDelivery`")]
    pub type Parcel = PendingDelivery;

    impl Incidents {
        #[doc(hidden)]
        #[deprecated(note = "renamed to `has_condition`")]
        pub fn is_troubled(&self, kind: IncidentKind, subject: &str) -> bool {
            self.has_condition(kind, subject)
        }

        #[doc(hidden)]
        #[deprecated(note = "renamed to `announce_alone`")]
        pub fn news(&mut self, has_fleet: bool, now: Now) -> Vec<Notice> {
            self.announce_alone(has_fleet, now)
        }
    }
}

#[doc(hidden)]
#[deprecated(note = "renamed to `queue`")]
pub mod line {
    pub use crate::policy::queue::{Tag, Ticket, tag};

    #[doc(hidden)]
    #[deprecated(note = "renamed to `queue::WaitQueue`")]
    pub type Line = crate::policy::queue::WaitQueue;
}
