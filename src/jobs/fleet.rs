//! The fleet's sync as a background job, whose callouts go through the redis role.

use super::job::Job;
use crate::config::{Fleet, Millis};
use crate::gateway::{Callout, Gateway, Outbound, Reply, pair};
use crate::policy::Now;
use crate::state::Worker;
use crate::state::fleet::{FleetSync, Instance};

const CLUSTER: &str = "fusebox_redis";

#[derive(Default)]
pub struct FleetJob(FleetSync);

fn instance<'a>(gateway: &'a Gateway, worker: &'a Worker) -> Option<Instance<'a>> {
    let Gateway { config, targets, tenant_costs, .. } = gateway;
    Some(Instance {
        config,
        fleet: config.fleet.as_ref()?,
        shared: &worker.shared,
        summary: &worker.summary,
        incidents: &worker.incidents,
        targets,
        tenant_costs,
    })
}

impl Job for FleetJob {
    fn wake_at(&self) -> Millis {
        self.0.wake_at()
    }

    fn tick(&mut self, gateway: &Gateway, worker: &mut Worker, now: Now) -> Option<Callout> {
        let (Some(instance), Some(url)) = (instance(gateway, worker), &gateway.secrets.redis) else {
            self.0.disable(&worker.shared, now);
            return None;
        };
        let body = self.0.tick(&instance, url, now)?;
        let headers = vec![pair(":method", "POST"), pair(":path", "/"), pair(":authority", CLUSTER)];
        Some(Callout { cluster: CLUSTER.to_owned(), request: Outbound { headers, body }, timeout: Fleet::TIMEOUT })
    }

    fn callout_ended(&mut self, reply: Option<Reply>, gateway: &Gateway, worker: &mut Worker, now: Now) {
        let replies = match reply.as_ref().map(|reply| (reply.status, reply.body.as_slice())) {
            Some((200, replies)) => Ok(replies),
            Some((502, [])) => Err("the server does not speak Redis's protocol"),
            Some((504, _)) => Err("no answer in time"),
            _ => Err(FleetSync::NO_CONNECTION),
        };
        self.0.ended(replies, instance(gateway, worker).as_ref(), now);
    }
}
