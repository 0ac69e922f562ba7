//! The one place that knows every protocol. A new API is a folder, and a line in each list here.

use super::chat;
use super::completions;
use super::embeddings;
use super::messages;
use super::protocol::Protocol;
use super::responses;
use crate::config::Api;

pub const APIS: [Api; 5] = [Api::Chat, Api::Completions, Api::Embeddings, Api::Responses, Api::Messages];

pub fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Chat => &chat::Chat,
        Api::Completions => &completions::Completions,
        Api::Embeddings => &embeddings::Embeddings,
        Api::Responses => &responses::Responses,
        Api::Messages => &messages::Messages,
    }
}
