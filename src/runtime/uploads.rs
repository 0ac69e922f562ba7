//! The requests whose bodies are arriving. One that stalls is ended, since it holds the worker's bytes.

use std::collections::BTreeMap;

use super::callback::Callback;
use super::host::Host;
use crate::config::{Api, Millis};
use crate::gateway::Refusal;
use crate::state::Worker;

#[derive(Default)]
pub struct Uploads {
    /// By context. The deadline is `None` once the client has been told that it has passed.
    open: BTreeMap<u32, (Api, Option<Millis>)>,
    check_at: Millis,
}

impl Uploads {
    pub fn note_progress(&mut self, context: u32, api: Api, deadline: Millis) {
        self.open.insert(context, (api, Some(deadline)));
    }

    /// True if it had stalled.
    pub fn remove(&mut self, context: u32) -> bool {
        self.open.remove(&context).is_some_and(|(_, deadline)| deadline.is_none())
    }

    pub fn end_stalled(&mut self, host: &dyn Host, callback: &mut Callback, now: Millis) {
        if now < self.check_at {
            return;
        }
        self.check_at = now + Worker::FLUSH_EVERY;
        for (context, (api, deadline)) in &mut self.open {
            if deadline.take_if(|deadline| *deadline <= now).is_some() && callback.enter(host, *context) {
                host.send_reply(&Refusal::stalled_upload().reply(*api));
            }
        }
        callback.restore_context(host);
    }
}
