//! One call's part of a budget: whether there is room for it, alone and in a fleet.

use super::account::Account;
use super::quote::{Floor, Grant, Quote, Room, tolerance_of};
use super::reported::ReportedCost;
use crate::clock::Now;
use crate::config::{Budget, NanoUsd};
use crate::store::{FleetView, Membership, WorkerId};

/// Why a budget cannot pay for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// Too little is left until the period ends.
    Spent,
    /// Enough may be left once other calls have ended, or the fleet has been heard from.
    Reserved,
    /// This instance has used its part, and cannot reach the fleet to learn of more.
    CutOff,
}

/// What an instance in a fleet knows beside the account itself.
pub(super) struct InFleet {
    pub membership: Membership,
    pub view: FleetView,
    pub reported: ReportedCost,
}

impl Account {
    /// `held` is what this worker has reserved already.
    pub(super) fn grant(
        &self,
        (quote, floor): (&Quote, Floor),
        budget: Budget,
        held: (WorkerId, NanoUsd),
        fleet: Option<&InFleet>,
        now: Now,
    ) -> Result<Grant, Shortfall> {
        let unspent = budget.limit.saturating_sub(self.spent(budget.per, now));
        if !quote.fits(unspent, budget.limit) {
            return Err(Shortfall::Spent);
        }
        let reserved = self.reserved_with(held, now.ms);
        let free = unspent.saturating_sub(reserved);
        let alone = Room { shared: free, free, tolerance: (reserved == 0).then(|| tolerance_of(budget.limit)) };
        let reserved_here = self.reserved_here(held, now.ms);
        let (room, is_temporary) = match fleet {
            None => (alone, reserved > 0),
            Some(fleet) => {
                let unknown = self.unknown_to_fleet(budget, &fleet.reported, now);
                let expects_news = fleet.view.is_connected && (!fleet.view.is_known || reserved.max(unknown) > 0);
                (fleet.room(alone, budget, reserved_here.saturating_add(unknown)), reserved_here > 0 || expects_news)
            }
        };
        quote.part_of(room, floor).ok_or(match fleet {
            _ if is_temporary => Shortfall::Reserved,
            Some(fleet) if !fleet.view.is_connected => Shortfall::CutOff,
            _ => Shortfall::Spent,
        })
    }

    /// The spend here, in this period, that some other instance may not know of.
    fn unknown_to_fleet(&self, budget: Budget, reported: &ReportedCost, now: Now) -> NanoUsd {
        let Some(own) = self.sharing() else { return 0 };
        let unknown = own.cost.saturating_sub(reported.known_to_all(own.opened_at, now.ms));
        unknown.min(self.spent_here(budget.per, now).amount)
    }
}

impl InFleet {
    /// Every instance may be taking the same money at this moment, so each keeps to an equal part. `taken` is what this one
    /// has of its part. While that is nothing, one call may need more.
    fn room(&self, whole: Room, budget: Budget, taken: NanoUsd) -> Room {
        let left = whole.free.saturating_add(taken);
        let instances = self.membership.instances.max(1);
        let part = match self.view {
            FleetView { is_known: true, .. } => left / instances,
            // The others may still be dividing all of it among themselves.
            FleetView { knows_spend: true, .. } => left.min(tolerance_of(budget.limit)) / instances,
            FleetView { is_connected: true, .. } => 0,
            // To refuse everyone would make Redis a single point of failure.
            FleetView { is_connected: false, .. } => tolerance_of(budget.limit),
        };
        let free = part.saturating_sub(taken).min(whole.free);
        let may_take_all = self.view.knows_spend && (taken == 0 || instances == 1);
        if may_take_all { Room { shared: free, ..whole } } else { Room { shared: free, free, tolerance: None } }
    }
}
