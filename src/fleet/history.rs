//! Redis as the history's archive.

use super::record::FORMAT;
use super::resp::{self, Frame};
use super::sync::{callout, plain_error, signed_in};
use crate::config::{Fleet, RedisUrl};
use crate::history::{ArchiveRequest, MOST_INCIDENTS};
use crate::syntax::message::Callout;

const SCRIPT: &str = include_str!("history.lua");

#[derive(Default)]
pub(crate) struct RedisArchive {
    /// The script's hash.
    script: Option<Vec<u8>>,
}

impl RedisArchive {
    /// `None` once it has been loaded. `take_script` must follow.
    pub(crate) fn load_script(&self, url: &RedisUrl) -> Option<Callout> {
        self.script.is_none().then(|| {
            let mut pipeline = signed_in(url);
            resp::push_command(&mut pipeline, &[b"SCRIPT", b"LOAD", SCRIPT.as_bytes()]);
            callout(pipeline)
        })
    }

    pub(crate) fn take_script(&mut self, replies: &[u8]) -> Result<(), String> {
        self.script = Some(self.result(replies)?);
        Ok(())
    }

    pub(crate) fn call(&self, request: &ArchiveRequest, fleet: &Fleet, url: &RedisUrl) -> Option<Callout> {
        let prefix = format!("{}:{FORMAT}:history:", fleet.prefix);
        let arguments = [
            format!("{}:{FORMAT}:records", fleet.prefix),
            format!("{prefix}pages"),
            format!("{prefix}changes"),
            format!("{prefix}incidents"),
            url.database.to_string(),
            prefix,
            MOST_INCIDENTS.to_string(),
            serde_json::to_string(request).ok()?,
        ];
        let mut words: Vec<&[u8]> = vec![b"EVALSHA", self.script.as_ref()?, b"4"];
        words.extend(arguments.iter().map(String::as_bytes));
        let mut pipeline = signed_in(url);
        resp::push_command(&mut pipeline, &words);
        Some(callout(pipeline))
    }

    /// The text that a call has returned. After an error the script is loaded again, since Redis may have restarted.
    pub(crate) fn result(&mut self, replies: &[u8]) -> Result<Vec<u8>, String> {
        let error = match resp::last_reply(replies) {
            Ok(Frame::BulkString(text)) => return Ok(text),
            Ok(_) => "the script's result cannot be read".to_owned(),
            Err(error) => plain_error(&error),
        };
        self.script = None;
        Err(error)
    }
}
