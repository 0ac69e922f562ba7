//! What the operator is told of a failed call.

use crate::breaker::{AttemptError, FailureWeight, LastError, TargetHandle};
use crate::clock::Now;
use crate::config::Provider;
use crate::exchange::carrier::Origin;
use crate::gateway::{Gateway, echoes_key};
use crate::provider::error_summary::{ErrorSummary, provider_request_id};
use crate::provider::key_ring::Key;
use crate::syntax::http::Headers;

/// What is known of a call's reply.
#[derive(Default)]
pub(crate) struct ReplyFacts {
    pub status: Option<u16>,
    pub origin: Origin,
    pub request_id: Option<String>,
    pub error: ErrorSummary,
}

impl ReplyFacts {
    /// `key` is the one that the call was sent with.
    pub(crate) fn of_head(status: u16, origin: Origin, headers: &Headers, key: Option<&str>) -> Self {
        let id = provider_request_id(headers).filter(|id| !key.is_some_and(|key| echoes_key(id.as_bytes(), key)));
        Self { status: Some(status), origin, request_id: id.map(str::to_owned), error: ErrorSummary::default() }
    }

    /// `said` is the reply's body, or the error in its stream.
    pub(crate) fn read_error(
        &mut self,
        gateway: &Gateway,
        (provider, key): (&Provider, Option<&Key>),
        headers: &Headers,
        said: &[u8],
    ) {
        let status = self.status.unwrap_or(200);
        self.error = ErrorSummary::read(status, headers, said, |text| gateway.without_keys(provider, key, text));
        self.status = self.status.filter(|_| self.connection_error(said).is_none());
    }

    /// `None` unless the reply is this Envoy's report of a connection that failed.
    pub(crate) fn connection_error(&self, body: &[u8]) -> Option<AttemptError> {
        AttemptError::from_envoy_reply(self.status.filter(|_| self.origin == Origin::Envoy)?, body)
    }

    /// `request_id` is the gateway's, and `None` for a check.
    pub(crate) fn report(
        &self,
        target: &TargetHandle,
        (error, weight): (&AttemptError, FailureWeight),
        request_id: Option<&str>,
        now: Now,
    ) {
        let last = LastError {
            unix_ms: now.unix_ms,
            reason: error.reason,
            status: self.status,
            code: self.error.code.clone(),
            message: self.error.message.clone(),
            request_id: self.request_id.clone(),
            gateway_request_id: request_id.map(str::to_owned),
        };
        target.note_failure(error, &last, weight, now);
    }
}
