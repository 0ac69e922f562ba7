//! Access-log lines for checks, and for calls that ended after their request had been logged.
//!
//! Envoy logs only when a request ends, so such a line waits for the next one, on any worker.

use std::rc::Rc;

use crate::store::Shared;

const KEY: &str = "fusebox/late_lines";
const MOST_WAITING: usize = 512;

pub(crate) struct LateLines {
    shared: Rc<Shared>,
    /// As last seen, which spares each request a look at shared data.
    are_waiting: bool,
}

impl LateLines {
    pub(crate) fn new(shared: &Rc<Shared>) -> Self {
        Self { shared: Rc::clone(shared), are_waiting: false }
    }

    pub(crate) fn add(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        let is_kept = self.shared.update(KEY, |lines: &mut Vec<String>| {
            let has_room = lines.len() < MOST_WAITING;
            if has_room {
                lines.push(line.to_string());
            }
            has_room
        });
        self.are_waiting = true;
        if is_kept != Some(true) {
            log::warn!("too many lines wait for the access log, so this one is only here: {line}");
        }
    }

    pub(crate) fn take(&mut self) -> Vec<String> {
        let lines = std::mem::take(&mut self.are_waiting).then(|| self.shared.update(KEY, std::mem::take));
        lines.flatten().unwrap_or_default()
    }

    pub(crate) fn refresh(&mut self) {
        // Only the list's length, which comes first, is decoded.
        self.are_waiting = self.shared.read::<u64>(KEY) > 0;
    }
}
