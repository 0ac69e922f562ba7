//! Whether a configuration's sizes and waits fit within Envoy's buffers and idle timeout.

use crate::config::{Config, ConfigError, Millis, Timeouts};

/// A time in which a client hears nothing, with the field that allows it.
#[derive(Default)]
pub(super) struct AllowedSilence {
    field: String,
    pub length: Millis,
}

impl AllowedSilence {
    fn raise_to(&mut self, length: Millis, field: String) {
        if length >= self.length {
            *self = Self { field, length };
        }
    }
}

impl Config {
    /// The wait for the first output, plus a stall after which a stream is finished. Names the longer of the two.
    pub(super) fn longest_silence(&self) -> AllowedSilence {
        let mut wait = AllowedSilence::default();
        let mut stall = AllowedSilence::default();
        for (name, route) in &self.routes {
            wait.raise_to(route.deadline, format!("routes.{name}.deadline"));
        }
        for (name, target) in &self.targets {
            let field = |key| format!("targets.{name}: timeouts.{key}");
            wait.raise_to(target.timeouts.response, field("response"));
            wait.raise_to(target.timeouts.first_token.unwrap_or(0), field("first_token"));
            stall.raise_to(target.timeouts.idle.unwrap_or(Timeouts::PATIENCE), field("idle"));
        }
        let length = wait.length.saturating_add(stall.length);
        let field = if wait.length >= stall.length { wait.field } else { stall.field };
        AllowedSilence { field, length }
    }

    /// Refuses limits that an Envoy with these settings would cut short. `remedy` ends the message.
    pub fn check_fit(&self, buffer_bytes: u64, idle_timeout: Millis, remedy: &str) -> Result<(), ConfigError> {
        if self.limits.envoy_buffer_bytes() as u64 > buffer_bytes {
            let is_reply = self.limits.max_reply_bytes > self.limits.max_request_bytes;
            let field = if is_reply { "limits.max_reply_bytes" } else { "limits.max_request_bytes" };
            return Err(ConfigError::new(field, format!("Envoy's buffers were made for less; {remedy}")));
        }
        let silence = self.longest_silence();
        if silence.length >= idle_timeout {
            let problem = format!(
                "a request may now be silent for {}s, and Envoy ends it after {}s; {remedy}",
                silence.length / 1000,
                idle_timeout / 1000
            );
            return Err(ConfigError::new(silence.field, problem));
        }
        Ok(())
    }
}
