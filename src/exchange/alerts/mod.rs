//! Alerts: one VM looks for trouble, with or without traffic, and tells the log and the webhook.
//!
//! What was said and what is still to send is in shared data, so the next VM on duty neither repeats nor loses any.

mod survey;
mod webhook;

use self::survey::Survey;
use super::{Callout, Gateway, Job, Reply};
use crate::config::Millis;
use crate::policy::Now;
use crate::policy::incident::{Fate, Notice, Parcel, Trouble};
use crate::state::fleet::{Link, LinkState};
use crate::state::{Duty, Worker};

const DUTY: Duty = Duty("fusebox/duty/alerts");
const LOOK_EVERY: Millis = 200;

#[derive(Default)]
pub struct Alerter {
    wake_at: Millis,
    survey: Survey,
    sending: Option<Parcel>,
}

impl Job for Alerter {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = now.ms + LOOK_EVERY;
        if !DUTY.hold(&worker.shared, now) {
            self.survey = Survey::default();
            return None;
        }
        if let Some(troubles) = self.survey.step(gateway, worker, now) {
            review(&troubles, gateway, worker, now);
        }
        let endpoint = gateway.secrets.webhook.as_ref().filter(|_| self.sending.is_none())?;
        let parcel = self.sending.insert(worker.incidents.update(|incidents| incidents.take_due(now.ms))??);
        Some(webhook::callout(&parcel.notice, endpoint, gateway))
    }

    fn callout_ended(&mut self, reply: Option<Reply>, _: &Gateway, worker: &mut Worker, now: Now) {
        let Some(parcel) = self.sending.take() else { return };
        let response = webhook::response(reply.as_ref());
        let Some(fate) = worker.incidents.update(|incidents| incidents.settle(&parcel, response, now.ms)) else {
            return;
        };
        worker.incidents.count(fate);
        // Neither the URL nor the reply's body, which may repeat it: the URL is the secret.
        let answer = reply.map_or("no answer".to_owned(), |reply| format!("HTTP {}", reply.status));
        let key = parcel.notice.incident.key();
        match fate {
            Fate::Delivered => {}
            Fate::Retried => log::warn!("the webhook did not take the alert {key} ({answer}); it will be sent again"),
            Fate::Dropped => log::error!("the webhook did not take the alert {key} ({answer}); giving up"),
        }
    }
}

fn review(troubles: &[Trouble], gateway: &Gateway, worker: &Worker, now: Now) {
    let notices = worker.incidents.update(|incidents| incidents.review(troubles, now));
    for Notice { incident, resolved, .. } in notices.into_iter().flatten() {
        let state = if resolved { "resolved" } else { "firing" };
        log::warn!("alert {state} {}: {}", incident.key(), incident.summary);
    }
    // In a fleet the sync decides who speaks. Without Redis, saying it twice is better than not at all.
    let is_cut_off = |fleet| Link::read(&worker.shared).state(fleet, now) == LinkState::Disconnected;
    if gateway.secrets.webhook.is_some() && gateway.config.fleet.as_ref().is_none_or(is_cut_off) {
        worker.incidents.post(|incidents| incidents.news(gateway.config.fleet.is_some(), now));
    }
}
