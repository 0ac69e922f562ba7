//! Incidents: a condition that lasts opens one, its end resolves it, and each of the two makes one notice.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::clock::Now;
use crate::collect::InsertEach;
use crate::config::Millis;
use crate::provider::reason::Reason;

pub const MOST_TRIES: u32 = 8;
/// Names under the tenant `*` come from requests, and must not crowd out an outage.
pub const MOST_TENANT_INCIDENTS: usize = 200;
pub const MOST_NOTICES: usize = 1_000;
pub(crate) const WEBHOOK_TIMEOUT: Millis = 10_000;
const FIRST_BACKOFF: Millis = 1_000;
const LONGEST_BACKOFF: Millis = 64_000;

/// Stored in shared data by position: add new kinds at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IncidentKind {
    BreakerOpen,
    BadKey,
    EmptyAccount,
    HighSpend,
    BudgetLow,
    BudgetExhausted,
    TargetFailing,
    RouteFailing,
}

impl IncidentKind {
    const ALL: [Self; 8] = [
        Self::BreakerOpen,
        Self::BadKey,
        Self::EmptyAccount,
        Self::HighSpend,
        Self::BudgetLow,
        Self::BudgetExhausted,
        Self::TargetFailing,
        Self::RouteFailing,
    ];

    /// For a key that its provider did not take, for this reason.
    pub(crate) fn of_key(reason: Reason) -> Self {
        if reason == Reason::Auth { Self::BadKey } else { Self::EmptyAccount }
    }

    pub(crate) fn labelled(label: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.label() == label)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::BreakerOpen => "breaker_open",
            Self::BadKey => "bad_key",
            Self::EmptyAccount => "empty_account",
            Self::HighSpend => "high_spend",
            Self::BudgetLow => "budget_low",
            Self::BudgetExhausted => "budget_exhausted",
            Self::TargetFailing => "target_failing",
            Self::RouteFailing => "route_failing",
        }
    }

    /// In PagerDuty's terms. Critical is what will not end by itself.
    pub(crate) fn severity(self) -> &'static str {
        match self {
            Self::BadKey | Self::EmptyAccount => "critical",
            Self::BreakerOpen | Self::BudgetExhausted | Self::RouteFailing => "error",
            Self::HighSpend | Self::BudgetLow | Self::TargetFailing => "warning",
        }
    }

    fn is_of_tenant(self) -> bool {
        matches!(self, Self::HighSpend | Self::BudgetLow | Self::BudgetExhausted)
    }
}

/// Something that is wrong at this moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AlertCondition {
    pub kind: IncidentKind,
    /// A target, a route, a provider or a tenant.
    pub subject: String,
    pub summary: String,
    /// How long it must last to open an incident. `None` only keeps one open, so that a figure that hovers
    /// about its threshold makes one incident and not many.
    pub opens_after: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub(crate) kind: IncidentKind,
    pub(crate) subject: String,
    /// As last seen.
    pub(crate) summary: String,
    /// When the condition was first seen.
    pub(crate) since_unix_ms: u64,
}

impl Incident {
    /// The same in every process, and each time that this condition comes back.
    pub fn key(&self) -> String {
        format!("{}/{}", self.kind.label(), self.subject)
    }

    fn identity(&self) -> (IncidentKind, &str) {
        (self.kind, &self.subject)
    }
}

fn is_among(incident: &Incident, others: &[Incident]) -> bool {
    others.iter().any(|other| other.identity() == incident.identity())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub incident: Incident,
    pub(crate) resolved: bool,
    pub(crate) unix_ms: u64,
}

/// A notice that the webhook has yet to accept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingDelivery {
    id: u64,
    pub notice: Notice,
    tries: u32,
    due: Millis,
}

/// What the webhook said to one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WebhookResponse {
    Accepted,
    Refused,
    /// With the wait that it asked for.
    TryAgain(Option<Millis>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryResult {
    Delivered,
    Retried,
    Dropped,
}

impl DeliveryResult {
    pub(crate) const ALL: [Self; 3] = [Self::Delivered, Self::Retried, Self::Dropped];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Retried => "retried",
            Self::Dropped => "dropped",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incidents {
    /// Oldest first.
    pub(crate) open: Vec<Incident>,
    /// Conditions that have not lasted long enough, and when each was first seen.
    pending: BTreeMap<(IncidentKind, String), Millis>,
    /// Those that the webhook has been told are open.
    announced_alone: Vec<Incident>,
    announced_by_fleet: Vec<Incident>,
    outbox: Vec<PendingDelivery>,
    deliveries_made: u64,
}

impl Incidents {
    /// `conditions` is all that is wrong now. Returns a notice for each incident that this opens or resolves.
    pub fn review(&mut self, conditions: &[AlertCondition], now: Now) -> Vec<Notice> {
        let notice = |incident, resolved| Notice { incident, resolved, unix_ms: now.unix_ms };
        let mut unknown: BTreeMap<_, _> =
            conditions.iter().map(|each| ((each.kind, &*each.subject), each)).insert_each();
        let lasting: BTreeSet<_> = unknown.keys().copied().insert_each();
        let ended = self.open.extract_if(.., |incident| !lasting.contains(&incident.identity()));
        let mut notices: Vec<_> = ended.map(|incident| notice(incident, true)).collect();
        for incident in &mut self.open {
            let current = unknown.get(&incident.identity()).map(|condition| condition.summary.clone());
            incident.summary = current.unwrap_or_default();
        }
        let open: BTreeSet<_> = self.open.iter().map(Incident::identity).insert_each();
        unknown.retain(|identity, _| !open.contains(identity));
        let mut of_tenants = self.open.iter().filter(|incident| incident.kind.is_of_tenant()).count();
        let was_pending = std::mem::take(&mut self.pending);
        for AlertCondition { kind, subject, summary, opens_after } in unknown.into_values().cloned() {
            let Some(delay) = opens_after else { continue };
            let first_seen = was_pending.get(&(kind, subject.clone())).copied().unwrap_or(now.ms);
            let age = now.ms.saturating_sub(first_seen);
            if age < delay {
                self.pending.insert((kind, subject), first_seen);
            } else if !kind.is_of_tenant() || of_tenants < MOST_TENANT_INCIDENTS {
                of_tenants += usize::from(kind.is_of_tenant());
                let incident = Incident { kind, subject, summary, since_unix_ms: now.unix_ms.saturating_sub(age) };
                self.open.push(incident.clone());
                notices.push(notice(incident, false));
            }
        }
        notices
    }

    /// Also while its alert is still to be delivered, which a resolution from another instance must not overtake.
    pub(crate) fn has_condition(&self, kind: IncidentKind, subject: &str) -> bool {
        let unsent =
            self.outbox.iter().filter(|delivery| !delivery.notice.resolved).map(|delivery| &delivery.notice.incident);
        self.open.iter().chain(unsent).any(|incident| incident.identity() == (kind, subject))
            || self.pending.contains_key(&(kind, subject.to_owned()))
    }

    pub(crate) fn was_announced_alone(&self, incident: &Incident) -> bool {
        is_among(incident, &self.announced_alone)
    }

    /// What the webhook has yet to be told, where this instance speaks for itself. While it has a fleet, what the fleet
    /// announced is the fleet's to resolve, since other instances may still have the condition.
    pub(crate) fn announce_alone(&mut self, has_fleet: bool, now: Now) -> Vec<Notice> {
        if !has_fleet {
            self.announced_alone.append(&mut self.announced_by_fleet);
        }
        let mut notices = self.resolve_own(now);
        for incident in &self.open {
            if !is_among(incident, &self.announced_alone) && !is_among(incident, &self.announced_by_fleet) {
                self.announced_alone.push(incident.clone());
                notices.push(Notice { incident: incident.clone(), resolved: false, unix_ms: now.unix_ms });
            }
        }
        notices
    }

    /// Leaves to the fleet what it has announced. Returns the resolutions of those that ended before it knew of them.
    pub(crate) fn follow_fleet(&mut self, has_announced: impl Fn(&Incident) -> bool, now: Now) -> Vec<Notice> {
        self.announced_by_fleet = self.open.iter().filter(|incident| has_announced(incident)).cloned().collect();
        self.announced_alone.retain(|incident| !has_announced(incident));
        self.resolve_own(now)
    }

    /// Those whose resolution the webhook has yet to get.
    pub(crate) fn unresolved(&self) -> impl Iterator<Item = &Incident> {
        let unsent = self.outbox.iter().map(|delivery| &delivery.notice).filter(|notice| notice.resolved);
        self.announced_alone.iter().chain(unsent.map(|notice| &notice.incident))
    }

    /// Takes over an incident that an earlier run announced. The next review keeps it or resolves it.
    pub(crate) fn inherit(&mut self, incident: &Incident) {
        if !self.announced_alone.contains(incident) {
            if !is_among(incident, &self.open) {
                self.open.push(incident.clone());
            }
            self.announced_alone.push(incident.clone());
        }
    }

    fn resolve_own(&mut self, now: Now) -> Vec<Notice> {
        let ended = self.announced_alone.extract_if(.., |incident| !is_among(incident, &self.open));
        ended.map(|incident| Notice { incident, resolved: true, unix_ms: now.unix_ms }).collect()
    }

    /// Returns those that do not fit in the outbox.
    pub fn post(&mut self, mut notices: Vec<Notice>) -> Vec<Notice> {
        let room = MOST_NOTICES.saturating_sub(self.outbox.len());
        let overflow = notices.split_off(room.min(notices.len()));
        for notice in notices {
            self.deliveries_made += 1;
            self.outbox.push(PendingDelivery { id: self.deliveries_made, notice, tries: 0, due: 0 });
        }
        overflow
    }

    /// The next one to send: outages before tenants, and never a resolution before its incident.
    /// It comes due again by itself, in case its sender traps.
    pub fn take_due(&mut self, now: Millis) -> Option<PendingDelivery> {
        self.outbox.retain(|delivery| delivery.tries < MOST_TRIES || delivery.due > now);
        let mut seen = BTreeSet::new();
        let firsts = self.outbox.iter().filter(|delivery| seen.insert(delivery.notice.incident.identity()));
        let due = firsts.filter(|delivery| delivery.due <= now);
        let id = due.min_by_key(|delivery| (delivery.notice.incident.kind.is_of_tenant(), delivery.due))?.id;
        let delivery = self.outbox.iter_mut().find(|delivery| delivery.id == id)?;
        delivery.tries += 1;
        delivery.due = now + 2 * WEBHOOK_TIMEOUT;
        Some(delivery.clone())
    }

    pub(crate) fn settle(&mut self, sent: &PendingDelivery, response: WebhookResponse, now: Millis) -> DeliveryResult {
        if let (WebhookResponse::TryAgain(asked), true) = (response, sent.tries < MOST_TRIES) {
            let backoff =
                asked.unwrap_or(FIRST_BACKOFF << sent.tries.saturating_sub(1)).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
            self.outbox
                .iter_mut()
                .filter(|delivery| delivery.id == sent.id)
                .for_each(|delivery| delivery.due = now + backoff);
            return DeliveryResult::Retried;
        }
        self.outbox.retain(|delivery| delivery.id != sent.id);
        if response == WebhookResponse::Accepted { DeliveryResult::Delivered } else { DeliveryResult::Dropped }
    }
}
