//! Runs the background jobs from the tick of the root with the configuration in force.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::host::Host;
use super::jobs::all_jobs;
use crate::clock::Now;
use crate::config::Millis;
use crate::gateway::{Gateway, Job, Worker};
use crate::provider::tokens::Entropy;
use crate::syntax::message::Reply;

pub(crate) struct Background {
    jobs: Vec<RunningJob>,
    /// After a reload the old root lives on, for as long as it has streams.
    gateways: BTreeMap<u32, Rc<Gateway>>,
    current_root: u32,
}

struct RunningJob {
    job: Box<dyn Job>,
    /// The job's callout: the root that made it, and its token.
    callout: Option<(u32, u32)>,
}

impl Background {
    pub(crate) fn new(worker: &Worker, host: &Rc<dyn Host>) -> Self {
        let host = Rc::clone(host);
        let entropy = Entropy::new(move || host.random());
        let jobs = all_jobs(worker, &entropy).into_iter().map(|job| RunningJob { job, callout: None }).collect();
        Self { jobs, gateways: BTreeMap::new(), current_root: 0 }
    }

    pub(crate) fn add_root(&mut self, root: u32, gateway: &Rc<Gateway>) {
        self.gateways.insert(root, Rc::clone(gateway));
        self.current_root = root;
    }

    /// When a change is undone while the old root still lives, Envoy uses that root again without configuring it.
    pub(crate) fn note_request(&mut self, root: u32) {
        self.current_root = root;
    }

    /// Envoy drops a root's callouts with it.
    pub(crate) fn remove_root(&mut self, root: u32, worker: &mut Worker, now: Now) {
        let Some(removed) = self.gateways.remove(&root) else { return };
        if self.current_root == root {
            self.current_root = self.gateways.keys().next_back().copied().unwrap_or(0);
        }
        let gateway = self.gateways.get(&self.current_root).unwrap_or(&removed);
        for running in &mut self.jobs {
            if running.callout.take_if(|(maker, _)| *maker == root).is_some() {
                running.job.callout_dropped(gateway, worker, now);
            }
        }
    }

    /// Returns when this root should tick next, if the jobs are its to run.
    pub(crate) fn tick(&mut self, host: &dyn Host, root: u32, worker: &mut Worker, now: Now) -> Option<Millis> {
        let gateway = self.gateways.get(&root).filter(|_| root == self.current_root)?;
        for running in self.jobs.iter_mut().filter(|running| running.job.wake_at() <= now.ms) {
            let Some(callout) = running.job.tick(gateway, worker, now) else { continue };
            running.callout = host.dispatch(&callout).map(|token| (root, token));
            if running.callout.is_none() {
                running.job.callout_ended(None, gateway, worker, now);
            }
        }
        self.jobs.iter().map(|running| running.job.wake_at()).min()
    }

    pub(crate) fn callout_ended(&mut self, callout: (u32, u32), reply: Option<Reply>, worker: &mut Worker, now: Now) {
        let running = self.jobs.iter_mut().find(|running| running.callout == Some(callout));
        if let (Some(running), Some(gateway)) = (running, self.gateways.get(&self.current_root)) {
            running.callout = None;
            running.job.callout_ended(reply, gateway, worker, now);
        }
    }
}
