//! An error that the gateway writes, and OpenAI's shape for it, which most APIs share.

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct ClientError<'a> {
    pub status: u16,
    pub code: &'a str,
    pub message: &'a str,
}

impl ClientError<'_> {
    /// The error's `type` in OpenAI's APIs.
    pub fn kind(&self) -> &'static str {
        match self.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            ..500 => "invalid_request_error",
            _ => "server_error",
        }
    }

    pub fn in_openai_shape(&self) -> Value {
        json!({"error": {"message": self.message, "type": self.kind(), "param": null, "code": self.code}})
    }
}
