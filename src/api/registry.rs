//! The one list of the APIs.

use super::protocol::Protocol;
use crate::config::Api;

macro_rules! register {
    ($($api:ident => $protocol:path,)*) => {
        /// In the order of `Api`.
        pub const APIS: [Api; [$(Api::$api),*].len()] = [$(Api::$api),*];

        pub fn protocol(api: Api) -> &'static dyn Protocol {
            match api {
                $(Api::$api => &$protocol,)*
            }
        }
    };
}

register! {
    Chat => super::chat::Chat,
    Completions => super::completions::Completions,
    Embeddings => super::embeddings::Embeddings,
    Responses => super::responses::Responses,
    Messages => super::messages::Messages,
    Gemini => super::gemini::Gemini,
    Transcriptions => super::tasks::TRANSCRIPTIONS,
    Speech => super::tasks::SPEECH,
    Images => super::tasks::IMAGES,
    Rerank => super::tasks::RERANK,
    Moderations => super::tasks::MODERATIONS,
}

/// The APIs that hold a conversation, each of which can be translated into the others.
pub fn conversation_apis() -> impl Iterator<Item = Api> {
    APIS.into_iter().filter(|api| protocol(*api).translator().is_some())
}
