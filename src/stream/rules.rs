//! How one attempt's reply is to reach the client.

use std::sync::Arc;

use crate::api::registry::protocol;
use crate::config::Api;
use crate::syntax::json::Json;
use crate::syntax::patches::Patches;
use crate::translate::author::Author;
use crate::translate::conversation::tools::ClientTools;
use crate::translate::resume::ResumeMethod;

/// What an attempt's reply has to go through on its way to the client.
#[derive(Clone)]
pub struct ReplyRules {
    pub(crate) client_api: Api,
    /// The API that the target is spoken to in.
    pub(crate) api: Api,
    /// The target's name.
    pub(crate) target: String,
    pub(crate) author: Author,
    pub(crate) is_home: bool,
    /// Its errors have a cloud's own shape, which is not that of the API that it speaks.
    pub(crate) is_from_cloud: bool,
    pub(crate) shows_reasoning: bool,
    pub(crate) tools: Arc<ClientTools>,
    /// Unix seconds, for a reply that has no date.
    pub(crate) created: u64,
    /// How the target would be asked to continue a stream.
    pub(crate) resume: ResumeMethod,
    /// The output limit that the target is sent with a stream.
    pub(crate) limit: Option<u64>,
    /// The stop sequences that the target is not sent, and at which the gateway cuts its text.
    pub(crate) stops: Vec<String>,
    /// The target was only asked to call a tool that the client forces, so a reply without a call is of no use.
    pub(crate) must_call: bool,
    /// The `response_format` that the target's `params` give, where that is a word.
    pub(crate) format: Option<String>,
}

impl ReplyRules {
    pub(crate) fn new(client_api: Api, api: Api, author: Author, is_home: bool) -> Self {
        Self {
            client_api,
            api,
            target: String::new(),
            author,
            is_home,
            is_from_cloud: false,
            shows_reasoning: true,
            tools: Arc::default(),
            created: 0,
            resume: ResumeMethod::default(),
            limit: None,
            stops: Vec::new(),
            must_call: false,
            format: None,
        }
    }

    /// For a reply that the gateway wrote itself, in the client's API.
    pub fn for_own_reply(api: Api) -> Self {
        Self::new(api, api, Author::GATEWAY, true)
    }

    pub(crate) fn is_translated(&self) -> bool {
        self.api != self.client_api
    }

    /// Whether the gateway writes the reply anew, rather than passing it through.
    pub(crate) fn is_rewritten(&self) -> bool {
        self.is_translated() || !self.stops.is_empty()
    }

    /// The tags for the signatures and ids of a reply or an event that passes through.
    pub(crate) fn tags<'a>(&self, reply: Json<'a>) -> Patches<'a> {
        let mut patches = Patches::of(reply);
        if !self.is_home {
            let protocol = protocol(self.api);
            protocol.each_private_value(reply, &mut |value| {
                if value.is_string() {
                    protocol.add_tag(&mut patches, value, self.author);
                }
            });
        }
        patches
    }
}
