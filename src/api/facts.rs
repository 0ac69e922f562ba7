//! What is true of every call to one API, as plain values.

use crate::catalog::Ability;
use crate::provider::usage::UsageRules;
use crate::syntax::json::Json;
use crate::translate::author::TAG_MARK;

/// What a request asks an API to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Generate,
    CountTokens,
    Compact,
    TranslateAudio,
    EditImage,
    /// The second version of Cohere's API, which differs from the first only in optional fields.
    RerankV2,
}

impl Operation {
    /// Whether a model answers it as it does `Generate`. The others refuse the settings of an answer.
    pub(crate) fn is_for_answer(self) -> bool {
        !matches!(self, Self::CountTokens | Self::Compact)
    }
}

/// Where an API's requests keep what a model may lack. A path is empty where the API has no such field.
pub struct Layout {
    pub(crate) stop: Option<&'static str>,
    pub(crate) effort: &'static [&'static str],
    pub(crate) verbosity: &'static [&'static str],
    /// The object that says whether the answer is text or JSON.
    pub(crate) format: &'static [&'static str],
    /// The `type` of a part of a message that holds text, and of those that hold something else. Where parts have no
    /// `type`, the first is empty, and `each_part` says what kind each is.
    pub(crate) text_part: &'static str,
    pub(crate) media_parts: &'static [(&'static str, Ability)],
    /// Visits each part of an item of the history with its kind, and each part of a tool's result within it.
    pub(crate) each_part: PartWalk,
}

impl Layout {
    pub(crate) const NONE: Self = Self {
        stop: None,
        effort: &[],
        verbosity: &[],
        format: &[],
        text_part: "text",
        media_parts: &[],
        each_part: each_typed_part,
    };
}

fn each_typed_part<'a>(item: Json<'a>, visit: &mut dyn FnMut(&str, Json<'a>)) {
    let [content, output] = item.pick(["content", "output"]);
    content.or(output).each(|part| {
        let [kind, inner] = part.pick(["type", "content"]);
        visit(kind.escaped(), part);
        inner.each(|part| visit(part.get("type").escaped(), part));
    });
}

/// What is true of every call to one API.
pub struct ApiFacts {
    /// After the provider's base URL, and after `/v1` at the gateway. Empty where the paths name the model.
    pub(crate) path: &'static str,
    /// Its other operations, each with its path.
    pub(crate) operations: &'static [(Operation, &'static str)],
    /// `gen_ai.operation.name` in OpenTelemetry's conventions.
    pub(crate) trace_operation: &'static str,
    /// The members, beside `model` and `stream`, of the smallest request that makes a model work. `None` where any
    /// such request is dear, or needs a value that only some models take.
    pub(crate) check_members: Option<&'static str>,
    /// The same for a request that no working model refuses, where that is another.
    pub(crate) plain_members: Option<&'static str>,
    /// Checks try a target's APIs from the lowest rank up, since a provider's list does not say which one a model serves.
    pub(crate) check_rank: u8,
    /// Names the API in an author's tag. Each API that has a translator needs a lower-case letter of its own.
    pub tag_letter: char,
    /// Stands in every value that has a tag.
    pub(crate) tag_mark: &'static str,
    /// Claude's own API. Its signatures hold at each of Claude's hosts, and the clouds take it in a form of their own.
    pub(crate) is_native_to_claude: bool,
    /// Its vendor refuses a history with a text block that is all whitespace, so a client must not be sent one.
    pub(crate) refuses_blank_text: bool,
    /// A request may refer to earlier turns that its provider stores.
    pub(crate) has_stored_turns: bool,
    /// The field that holds the conversation.
    pub(crate) history_field: &'static str,
    /// The headers that its agents send, which mean nothing in another API. A name that ends in `-` is a prefix.
    pub(crate) agent_headers: &'static [&'static str],
    /// The words by which its agent knows that the context window is full.
    pub(crate) overflow_words: &'static str,
    /// How the `user-agent` begins of an agent that learns that only from an event.
    pub(crate) agent_that_needs_events: Option<&'static str>,
    /// Many servers lack this API, so a 404 may be about the path.
    pub(crate) is_optional: bool,
    /// Azure's dated versions serve this API under a deployment's path.
    pub(crate) is_under_deployment: bool,
    /// Sent with these values unless the client gave its own.
    pub(crate) required_headers: &'static [(&'static str, &'static str)],
    /// Where the API's own vendor takes the key; `None` for a bearer.
    pub(crate) key_header: Option<&'static str>,
    /// The name and the value of the query's parameter that asks for events.
    pub(crate) stream_parameter: Option<(&'static str, &'static str)>,
    /// The names of the output limit. A server may well ignore another API's name for it.
    pub(crate) limit_names: &'static [&'static str],
    pub(crate) requires_limit: bool,
    /// What its vendor takes for a request without a limit, where that is less than the model can write.
    pub(crate) default_limit: Option<u64>,
    pub(crate) layout: Layout,
    pub(crate) usage: UsageRules,
    /// The member of a whole reply that holds its usage, and the one that holds a count of tokens.
    pub(crate) usage_field: &'static str,
    pub(crate) count_field: &'static str,
    pub(crate) streams: bool,
    /// A stream ends with `[DONE]`. In any other API that event comes too early.
    pub(crate) ends_with_done: bool,
    /// Its SDKs skip an event that has no name.
    pub(crate) needs_event_names: bool,
}

impl ApiFacts {
    /// What an API has unless it says otherwise.
    pub(crate) const USUAL: Self = Self {
        path: "",
        operations: &[],
        trace_operation: "chat",
        check_members: Some(r#""messages":[{"role":"user","content":"Hi"}],"max_tokens":1"#),
        plain_members: None,
        check_rank: u8::MAX,
        tag_letter: 'x',
        tag_mark: TAG_MARK,
        is_native_to_claude: false,
        refuses_blank_text: false,
        has_stored_turns: false,
        history_field: "messages",
        agent_headers: &[],
        overflow_words: "",
        agent_that_needs_events: None,
        is_optional: true,
        is_under_deployment: true,
        required_headers: &[],
        key_header: None,
        stream_parameter: None,
        limit_names: &["max_tokens"],
        requires_limit: false,
        default_limit: None,
        layout: Layout::NONE,
        usage: UsageRules { cache_is_beside_input: false, has_no_output: false },
        usage_field: "usage",
        count_field: "input_tokens",
        streams: true,
        ends_with_done: false,
        needs_event_names: false,
    };

    /// False for embeddings and for tasks, which have no output limit and no reasoning.
    pub(crate) fn writes_text(&self) -> bool {
        !self.usage.has_no_output && !self.limit_names.is_empty()
    }

    /// Each operation with its path.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (Operation, &'static str)> {
        let own = Some((Operation::Generate, self.path)).filter(|_| !self.path.is_empty());
        own.into_iter().chain(self.operations.iter().copied())
    }
}

type PartWalk = for<'a> fn(Json<'a>, &mut dyn FnMut(&str, Json<'a>));
