//! What a model's name says about the settings that it accepts. Only translated requests depend on this.
//!
//! A model that is not recognised is sent every setting, and a target's `params` can drop what it refuses.

use crate::config::{Kind, Target};

const OPENAI_WITHOUT_REASONING: [&str; 4] = ["gpt-3", "gpt-4", "chatgpt", "gpt-5-chat"];
const OPENAI_WITHOUT_SAMPLING: [&str; 5] = ["o1", "o3", "o4", "gpt-5", "gpt-6"];
/// Every Claude model since version 4 can write this much.
const CLAUDE_OUTPUT_TOKENS: u64 = 32_000;

pub(crate) struct ModelTraits {
    pub takes_effort: bool,
    /// `temperature` and `top_p`.
    pub takes_sampling: bool,
    /// It is told how many tokens to think for, rather than an effort.
    pub thinks_within_budget: bool,
    /// For an API that requires a limit, where the request has none.
    pub default_limit: u64,
}

impl ModelTraits {
    pub(crate) fn of(target: &Target) -> Self {
        let name = target.model.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let claude = claude_version(&name);
        let is_claude = |test: fn((u32, u32)) -> bool| claude.is_some_and(test);
        // These refuse an effort for each model that does not reason, and their names do not tell.
        let kind_refuses_effort = matches!(target.provider.kind, Kind::Groq | Kind::Mistral | Kind::Ollama);
        let usual_limit = if is_claude(|version| version >= (4, 0)) { CLAUDE_OUTPUT_TOKENS } else { 0 };
        Self {
            takes_effort: !(kind_refuses_effort
                || starts(&OPENAI_WITHOUT_REASONING)
                || is_claude(|version| version < (3, 7))),
            takes_sampling: !(starts(&OPENAI_WITHOUT_SAMPLING) || is_claude(|version| version >= (4, 7))),
            thinks_within_budget: is_claude(|version| version < (4, 6)),
            default_limit: target.output_limit.unwrap_or(target.max_output_tokens.max(usual_limit)),
        }
    }
}

/// `(4, 5)` for `claude-sonnet-4-5-20250929`, and `(3, 7)` for `claude-3.7-sonnet`.
fn claude_version(name: &str) -> Option<(u32, u32)> {
    let words = name.get(name.find("claude")?..)?.split(['-', '.', '@', ':']);
    let mut numbers = words.map(|word| word.parse().ok().filter(|_| word.len() <= 2)).skip_while(Option::is_none);
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}
