//! The requests whose bodies are arriving. One that stalls is ended, since it holds the worker's bytes.

use std::collections::BTreeMap;

use super::callback::Callback;
use super::host::{HeaderMap, Host};
use crate::config::{Api, Millis};
use crate::gateway::setup;
use crate::gateway::{Refusal, Worker};
use crate::syntax::http::Headers;
use crate::syntax::message::REQUEST_ID;

/// How many checks in a row must find a body that Envoy has and the filter has not been shown.
const CHECKS_OF_A_WITHHELD_BODY: u8 = 10;

#[derive(Default)]
pub(crate) struct Uploads {
    /// By context.
    open: BTreeMap<u32, Upload>,
    check_at: Millis,
    /// Envoy has shown the filter a body under the present configuration, so it withholds none.
    pub has_seen_body: bool,
}

struct Upload {
    api: Api,
    /// What its response must carry.
    added_headers: Headers,
    deadline: Millis,
    times_withheld: u8,
    /// What the client has been told.
    refusal: Option<Box<Refusal>>,
}

impl Uploads {
    pub(crate) fn note_progress(&mut self, context: u32, api: Api, added_headers: &Headers, deadline: Millis) {
        self.open.insert(
            context,
            Upload { api, added_headers: added_headers.clone(), deadline, times_withheld: 0, refusal: None },
        );
    }

    pub(crate) fn note_body(&mut self, worker: &Worker) {
        if !std::mem::replace(&mut self.has_seen_body, true) {
            setup::note_bodies_withheld(&worker.shared, false);
        }
    }

    /// Returns its refusal, if it had stalled.
    pub(crate) fn remove(&mut self, context: u32) -> Option<Box<Refusal>> {
        self.open.remove(&context)?.refusal
    }

    pub(crate) fn end_stalled(&mut self, host: &dyn Host, callback: &mut Callback, worker: &Worker, now: Millis) {
        if now < self.check_at {
            return;
        }
        self.check_at = now + Worker::FLUSH_EVERY;
        for (context, upload) in self.open.iter_mut().filter(|(_, upload)| upload.refusal.is_none()) {
            if (self.has_seen_body && now < upload.deadline) || !callback.enter(host, *context) {
                continue;
            }
            upload.times_withheld += u8::from(!self.has_seen_body && has_received_body(host));
            let refusal = if upload.times_withheld >= CHECKS_OF_A_WITHHELD_BODY {
                setup::note_bodies_withheld(&worker.shared, true);
                Refusal::misconfigured(setup::BODIES_WITHHELD)
            } else if upload.deadline <= now {
                Refusal::stalled_upload()
            } else {
                continue;
            };
            let mut reply = refusal.reply(upload.api);
            reply.headers.extend(host.headers(HeaderMap::Request).into_iter().filter(|(name, _)| name == REQUEST_ID));
            reply.headers.append(&mut upload.added_headers);
            host.send_reply(&reply);
            upload.refusal = Some(Box::new(refusal));
        }
        callback.restore_context(host);
    }
}

/// Envoy's total is that of the headers' names and values, and of as much of the body as has come.
fn has_received_body(host: &dyn Host) -> bool {
    let total = host.property(vec!["request", "total_size"]).and_then(|bytes| bytes.try_into().ok());
    let of_headers =
        || host.headers(HeaderMap::Request).iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
    total.is_some_and(|total| u64::from_le_bytes(total) > of_headers() as u64)
}
