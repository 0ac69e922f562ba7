//! The settings whose value is one of a few words.

use serde::{Deserialize, Serialize};

use crate::catalog::Task;

macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
        #[cfg_attr(not(target_family = "wasm"), derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        $item
    )*};
}

words! {
    pub enum Kind {
        #[default]
        Compatible, Openai, Azure, Anthropic, Gemini, Deepseek, Openrouter, Groq, Mistral, Vllm, Ollama, Llamacpp,
        Bedrock, Vertex,
    }

    // Stored in shared data by position: add new APIs at the end.
    pub enum Api {
        #[default]
        Chat, Completions, Embeddings, Responses, Messages, Gemini, Transcriptions, Speech, Images, Rerank, Moderations,
    }

    /// What a provider's refusal means.
    pub enum Fault {
        #[default]
        ProviderError,
        RateLimit,
        /// This one request exceeds a token rate limit, so waiting would not help.
        OverRateLimit,
        Quota,
        Auth,
        UnknownModel,
        ContextWindow,
        /// The model or the server does not serve the API that was called, though it may serve another.
        UnservedApi,
        ContentFilter,
        CallerError,
    }

    pub enum Resume {
        #[default]
        Instruct, Prefill, Off,
    }

    pub enum Translate {
        /// Targets that speak the client's API come first.
        Fallback,
        /// The route's own order holds.
        #[default]
        Always,
        /// Only targets that speak the client's API are used.
        Never,
    }

    /// Something that a model cannot take.
    pub(crate) enum Lack {
        #[default]
        Images, Pdf, Audio, Tools, ForcedTools, JsonSchema,
    }

    pub(crate) enum Strategy {
        #[default]
        Ordered, Cheapest, Weighted, LeastBusy, Fastest,
    }

    // Stored in shared data by position: add new periods at the end.
    pub enum Period {
        #[default]
        Day, Month, Week,
    }

    pub(crate) enum AlertFormat {
        #[default]
        Json, Slack, Pagerduty,
    }

    pub enum Placement {
        /// The edge role alone, in somebody's existing Envoy.
        #[default]
        DropIn,
        /// Every role, as `fusebox render` writes them.
        Full,
    }
}

impl Period {
    pub(crate) const ALL: [Self; 3] = [Self::Day, Self::Week, Self::Month];

    /// As a configuration writes it.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }
}

impl Api {
    /// As a configuration writes it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completions => "completions",
            Self::Embeddings => "embeddings",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
            Self::Transcriptions => "transcriptions",
            Self::Speech => "speech",
            Self::Images => "images",
            Self::Rerank => "rerank",
            Self::Moderations => "moderations",
        }
    }

    pub fn of_task(task: Task) -> Self {
        match task {
            Task::Transcriptions => Self::Transcriptions,
            Task::Speech => Self::Speech,
            Task::Images => Self::Images,
            Task::Rerank => Self::Rerank,
            Task::Moderations => Self::Moderations,
        }
    }

    /// `None` for an API of text.
    pub fn task(self) -> Option<Task> {
        Task::ALL.into_iter().find(|task| Self::of_task(*task) == self)
    }
}
