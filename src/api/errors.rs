//! An error that the gateway writes, and OpenAI's shape for it, which most APIs share.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct ClientError<'a> {
    pub(crate) status: u16,
    pub(crate) code: &'a str,
    pub(crate) message: &'a str,
}

impl ClientError<'_> {
    /// The error's `type` in OpenAI's APIs.
    pub(crate) fn kind(&self) -> &'static str {
        match self.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            ..500 => "invalid_request_error",
            _ => "server_error",
        }
    }

    pub(crate) fn in_openai_shape(&self) -> Value {
        json!({"error": {"message": self.message, "type": self.kind(), "param": null, "code": self.code}})
    }
}
