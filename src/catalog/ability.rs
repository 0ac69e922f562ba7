//! The things that one model takes in a request and another refuses.

use serde::{Deserialize, Serialize};

/// Stored in shared data by position: add new abilities at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ability {
    Images,
    Pdf,
    Audio,
    Tools,
    ForcedTools,
    JsonSchema,
    /// The chat API itself, where the model is served in Responses alone.
    Chat,
    ToolsInChat,
    /// `temperature`, `top_p` and `top_k`.
    Sampling,
    Stop,
    Verbosity,
    Effort,
    AdaptiveThinking,
    ThinkingBudget,
    /// Any but one system message at the start.
    SystemMessages,
    StrictSchemas,
    /// Ids of tool calls that another vendor chose.
    ForeignIds,
}

impl Ability {
    /// Those that a configuration's `lacks` can list.
    pub const CONFIGURABLE: [Self; 6] =
        [Self::Images, Self::Pdf, Self::Audio, Self::Tools, Self::ForcedTools, Self::JsonSchema];

    pub fn label(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Pdf => "pdf",
            Self::Audio => "audio",
            Self::Tools => "tools",
            Self::ForcedTools => "forced_tools",
            Self::JsonSchema => "json_schema",
            Self::Chat => "chat",
            Self::ToolsInChat => "tools_in_chat",
            Self::Sampling => "sampling",
            Self::Stop => "stop",
            Self::Verbosity => "verbosity",
            Self::Effort => "effort",
            Self::AdaptiveThinking => "adaptive_thinking",
            Self::ThinkingBudget => "thinking_budget",
            Self::SystemMessages => "system_messages",
            Self::StrictSchemas => "strict_schemas",
            Self::ForeignIds => "foreign_ids",
        }
    }
}

/// A set of abilities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities(u32);

impl Abilities {
    pub fn contains(self, ability: Ability) -> bool {
        self.0 & Self::from_iter([ability]).0 != 0
    }

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Ability> for Abilities {
    fn from_iter<I: IntoIterator<Item = Ability>>(abilities: I) -> Self {
        Self(abilities.into_iter().fold(0, |bits, ability| bits | 1 << ability as u32))
    }
}
