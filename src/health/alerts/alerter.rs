//! One VM checks the alert conditions, with or without traffic, and tells the log and the webhook.
//!
//! What was said and what is still to send is in shared data, so the next leader neither repeats nor loses any.

use super::conditions::ConditionScan;
use super::fleet::speaks_alone;
use super::incident::{AlertCondition, DeliveryResult, Notice, PendingDelivery};
use super::log::IncidentLog;
use super::webhook;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::store::LeaderLease;
use crate::syntax::message::{Callout, Reply};

const LEADER: LeaderLease = LeaderLease("fusebox/duty/alerts");
const SCAN_EVERY: Millis = 200;

pub struct Alerter {
    incidents: IncidentLog,
    wake_at: Millis,
    scan: ConditionScan,
    sending: Option<PendingDelivery>,
}

impl Alerter {
    pub fn new(worker: &Worker) -> Self {
        Self { incidents: IncidentLog::new(&worker.shared), wake_at: 0, scan: ConditionScan::default(), sending: None }
    }

    fn review(&self, conditions: &[AlertCondition], gateway: &Gateway, worker: &Worker, now: Now) {
        let notices = self.incidents.update(|incidents| incidents.review(conditions, now));
        for Notice { incident, resolved, .. } in notices.into_iter().flatten() {
            let state = if resolved { "resolved" } else { "firing" };
            log::warn!("alert {state} {}: {}", incident.key(), incident.summary);
        }
        if gateway.secrets.webhook.is_some() && speaks_alone(&gateway.config, &worker.shared, now) {
            self.incidents.post(|incidents| incidents.announce_alone(gateway.config.fleet.is_some(), now));
        }
    }
}

impl Job for Alerter {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + SCAN_EVERY;
        let leads = LEADER.hold(&worker.shared, now);
        if !leads {
            self.scan = ConditionScan::default();
        } else if let Some(conditions) = self.scan.step(gateway, worker, now) {
            self.review(&conditions, gateway, worker, now);
        }
        // A proxy lies behind an internal listener, which the leader may be unable to reach.
        let delivers = if gateway.config.has_proxied_webhook() { worker.reaches_listeners } else { leads };
        let endpoint = gateway.secrets.webhook.as_ref().filter(|_| delivers && self.sending.is_none())?;
        let due = self.incidents.update(|incidents| incidents.take_due(now.ms)).flatten()?;
        let delivery = self.sending.insert(due);
        Some(webhook::callout(&delivery.notice, endpoint, gateway))
    }

    fn callout_ended(&mut self, reply: Option<Reply>, _: &Gateway, _: &mut Worker, now: Now) {
        let Some(delivery) = self.sending.take() else { return };
        let response = webhook::response(reply.as_ref());
        let Some(result) = self.incidents.update(|incidents| incidents.settle(&delivery, response, now.ms)) else {
            return;
        };
        self.incidents.count(result);
        // Neither the URL nor the reply's body, which may repeat it: the URL is the secret.
        let answer = reply.map_or("no answer".to_owned(), |reply| format!("HTTP {}", reply.status));
        let key = delivery.notice.incident.key();
        match result {
            DeliveryResult::Delivered => {}
            DeliveryResult::Retried => {
                log::warn!("the webhook did not take the alert {key} ({answer}); it will be sent again")
            }
            DeliveryResult::Dropped => log::error!("the webhook did not take the alert {key} ({answer}); giving up"),
        }
    }
}
