//! The background jobs that each VM runs. A feature that cannot import `Gateway` is made a `Job` here.

use crate::clock::Now;
use crate::config::Millis;
use crate::conversations::Copies;
use crate::exchange::Checker;
use crate::fleet::{FleetSync, Instance, TurnSync};
use crate::gateway::{Gateway, Job, Worker};
use crate::health::{Alerter, ImpactJob, IncidentLog};
use crate::provider::key_files::FileJob;
use crate::provider::tokens::{Credentials, Entropy, TokenJob};
use crate::saved_state::{ArchiveJob, SaveJob};
use crate::syntax::message::{Callout, Reply};

/// For each VM.
const RENEWALS_AT_ONCE: usize = 3;

/// So that one target that hangs does not hold up the checks of others.
const CHECKS_AT_ONCE: usize = 16;
/// The others never wait for minutes, so some are always free to find the next hang.
const PATIENT_CHECKS_AT_ONCE: usize = 12;

pub fn all_jobs(worker: &Worker, entropy: &Entropy) -> Vec<Box<dyn Job>> {
    let mut jobs: Vec<Box<dyn Job>> = vec![
        Box::new(FleetJob { sync: FleetSync::default(), incidents: IncidentLog::new(&worker.shared) }),
        Box::new(Alerter::new(worker)),
        Box::new(FileJob::default()),
        Box::new(SaveJob::default()),
        Box::new(TurnSync::new(&worker.mailbox)),
        Box::new(SweepJob::default()),
        Box::new(ImpactJob::default()),
        Box::new(ArchiveJob::default()),
    ];
    jobs.extend((0..RENEWALS_AT_ONCE).map(|_| Box::new(TokenJob::new(entropy.clone())) as Box<dyn Job>));
    jobs.extend(
        (0..CHECKS_AT_ONCE).map(|number| Box::new(Checker::new(number < PATIENT_CHECKS_AT_ONCE)) as Box<dyn Job>),
    );
    jobs
}

struct FleetJob {
    sync: FleetSync,
    incidents: IncidentLog,
}

/// `None` without a fleet.
fn instance<'a>(gateway: &'a Gateway, worker: &'a Worker, incidents: &'a IncidentLog) -> Option<Instance<'a>> {
    Some(Instance {
        config: &gateway.config,
        fleet: gateway.config.fleet.as_ref()?,
        shared: &worker.shared,
        summary: &worker.summary,
        alerts: incidents,
        targets: &gateway.targets,
        maintenance: &worker.maintenance,
        tenant_costs: &gateway.tenant_costs,
    })
}

impl Job for FleetJob {
    fn wake_at(&self) -> Millis {
        self.sync.wake_at()
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        let instance = instance(gateway, worker, &self.incidents);
        let Some((instance, url)) = instance.zip(gateway.secrets.redis.as_ref()) else {
            self.sync.disable(&worker.shared, now);
            return None;
        };
        self.sync.tick(&instance, url, now)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        self.sync.callout_ended(reply, instance(gateway, worker, &self.incidents).as_ref(), now);
    }
}

impl Job for TurnSync {
    fn wake_at(&self) -> Millis {
        Self::wake_at(self)
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        let copies = gateway.copies(worker, now).filter(|copies| copies.settings.in_fleet);
        let (Some(copies), Some(fleet), Some(url)) = (copies, &gateway.config.fleet, &gateway.secrets.redis) else {
            self.discard();
            return None;
        };
        self.begin_call(&copies, fleet, url)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        self.end_call(reply, gateway.copies(worker, now), now.ms);
    }
}

/// Erases the conversations whose time is up.
#[derive(Default)]
struct SweepJob {
    wake_at: Millis,
}

impl Job for SweepJob {
    fn wake_at(&self) -> Millis {
        self.wake_at
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        self.wake_at = Copies::sweep(&worker.shared, gateway.config.conversations.as_ref(), now);
        None
    }

    fn callout_ended(&mut self, _: Option<Reply>, _: &Gateway, _: &mut Worker, _: Now) {}
}

impl Job for FileJob {
    fn wake_at(&self) -> Millis {
        Self::wake_at(self)
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        Self::tick(self, &gateway.config, &worker.shared, worker.reaches_listeners, now)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        worker.reaches_listeners |= Self::callout_ended(self, reply, &gateway.config, &worker.shared, now);
    }
}

impl Job for TokenJob {
    fn wake_at(&self) -> Millis {
        Self::wake_at(self)
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        let Gateway { config, secrets, key_rings, .. } = gateway;
        Self::tick(self, Credentials { config, secrets, key_rings }, &worker.shared, worker.reaches_listeners, now)
    }

    fn callout_ended(&mut self, reply: Option<Reply>, _: &Gateway, worker: &mut Worker, now: Now) {
        Self::callout_ended(self, reply, &worker.shared, now);
    }
}
