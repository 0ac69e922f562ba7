//! Token counts: as providers report them, or estimated where they do not.

use super::extras::Extras;
use super::tier::Tier;
use super::units::Units;
use crate::config::{NanoUsd, usd_text};
use crate::syntax::json::Json;

/// No single call uses more. The clamp keeps one absurd report from overflowing a sum.
pub(crate) const MOST_TOKENS: u64 = 100_000_000;
const BYTES_PER_TOKEN: u64 = 4;

/// The four counts do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
    pub estimated: bool,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.all_input().saturating_add(self.output)
    }

    pub(crate) fn all_input(&self) -> u64 {
        self.input.saturating_add(self.cached_input).saturating_add(self.cache_write)
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached_input: self.cached_input.saturating_add(other.cached_input),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            estimated: self.estimated || other.estimated,
        }
    }

    pub(crate) fn less(&self, other: &Self) -> Self {
        Self {
            input: self.input.saturating_sub(other.input),
            cached_input: self.cached_input.saturating_sub(other.cached_input),
            cache_write: self.cache_write.saturating_sub(other.cache_write),
            output: self.output.saturating_sub(other.output),
            estimated: self.estimated,
        }
    }
}

/// What the gateway adds to an API's usage object, with a comma before each member.
pub(crate) fn cost_members(usage: &Usage, cost: Option<NanoUsd>) -> String {
    let cost = cost.map(|cost| format!(r#","cost":{}"#, usd_text(cost))).unwrap_or_default();
    cost + if usage.estimated { r#","estimated":true"# } else { "" }
}

pub(crate) fn tokens_in(text_bytes: u64) -> u64 {
    text_bytes.div_ceil(BYTES_PER_TOKEN).min(MOST_TOKENS)
}

/// How an API's counts relate to each other.
#[derive(Clone, Copy, Default)]
pub(crate) struct UsageRules {
    /// Cache reads and writes are counted beside the input rather than within it.
    pub cache_is_beside_input: bool,
    /// Every token is input.
    pub has_no_output: bool,
}

/// What one report says.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    prompt: Option<u64>,
    completion: Option<u64>,
    total: Option<u64>,
    cached: Option<u64>,
    cache_write: Option<u64>,
    reasoning: Option<u64>,
}

impl Counts {
    /// Its total is left out, since a stream reports one before it has counted any output.
    fn of_gemini(usage: Json) -> Self {
        #[rustfmt::skip]
        let [prompt, of_tools, cached, answer, reasoning] = usage.pick([
            "promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount", "candidatesTokenCount",
            "thoughtsTokenCount",
        ]).map(Json::count);
        let sum = |counts: [Option<u64>; 2]| counts.into_iter().flatten().reduce(u64::saturating_add);
        Self {
            prompt: sum([prompt, of_tools]),
            completion: sum([answer, reasoning]),
            cached,
            reasoning,
            ..Self::default()
        }
    }
}

/// Follows one reply's usage. Reports are running totals, so each count is replaced and never summed.
#[derive(Clone, Default)]
pub(crate) struct TokenCounter {
    rules: UsageRules,
    prompt: Option<u64>,
    completion: Option<u64>,
    total: Option<u64>,
    cached: Option<u64>,
    cache_write: Option<u64>,
    reasoning: Option<u64>,
    /// Output that no report covers yet.
    unreported_bytes: u64,
    /// What a continuation's prompt has beyond the client's own, for the estimate.
    pub added_input: u64,
    extras: Extras,
}

impl TokenCounter {
    /// `units` are those that the request asks for, in a task's API.
    pub(crate) fn new(rules: UsageRules, units: Option<Units>) -> Self {
        Self { rules, extras: Extras { units, ..Extras::default() }, ..Self::default() }
    }

    pub(crate) fn units_mut(&mut self) -> Option<&mut Units> {
        self.extras.units.as_mut()
    }

    pub(crate) fn saw_output(&mut self, bytes: usize) {
        self.unreported_bytes = self.unreported_bytes.saturating_add(bytes as u64);
    }

    pub(crate) fn report(&mut self, usage: Json) {
        if !usage.is_object() {
            return;
        }
        self.extras.report(usage);
        #[rustfmt::skip]
        let [prompt, input, completion, output, total, prompt_details, input_details, hit, read, created, details, output_details] = usage.pick([
            "prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens",
            "prompt_tokens_details", "input_tokens_details",
            "prompt_cache_hit_tokens", "cache_read_input_tokens", "cache_creation_input_tokens",
            "completion_tokens_details", "output_tokens_details",
        ]);
        let [cached, written] = prompt_details.or(input_details).pick(["cached_tokens", "cache_write_tokens"]);
        let largest = |spellings: &[Json]| spellings.iter().filter_map(|count| count.count()).max();
        let counts = Counts {
            prompt: largest(&[prompt, input]),
            completion: largest(&[completion, output]),
            total: total.count(),
            cached: largest(&[cached, hit, read]),
            cache_write: largest(&[written, created]),
            reasoning: largest(&details.or(output_details).pick(["reasoning_tokens", "thinking_tokens"])),
        };
        self.keep(if counts == Counts::default() { Counts::of_gemini(usage) } else { counts });
        let has_report = self.has_report();
        if let Some(units) = self.units_mut().filter(|_| has_report) {
            units.report_tokens(usage);
        }
    }

    fn keep(&mut self, counts: Counts) {
        let reported = [
            (&mut self.prompt, counts.prompt),
            (&mut self.completion, counts.completion),
            (&mut self.total, counts.total),
            (&mut self.cached, counts.cached),
            (&mut self.cache_write, counts.cache_write),
            (&mut self.reasoning, counts.reasoning),
        ];
        // Some servers write zeros where they have counted nothing.
        if reported.iter().all(|(_, count)| count.unwrap_or(0) == 0) {
            return;
        }
        for (kept, count) in reported {
            // A stream's first report may be that of a compaction, so beside iterations a zero is meant.
            if count > Some(0) || kept.is_none() || (count.is_some() && !self.extras.iterations.is_empty()) {
                *kept = count.map(|count| count.min(MOST_TOKENS));
            }
        }
        if counts.completion.max(counts.total) > Some(0) {
            self.unreported_bytes = 0;
        }
    }

    /// For what OpenAI reports outside its usage object.
    pub(crate) fn report_beside_usage(&mut self, searches: u64, service_tier: Json) {
        self.extras.note_searches(searches);
        self.extras.tier = Tier::in_field(Tier::SERVICE_TIER, service_tier).or(self.extras.tier);
    }

    pub(crate) fn extras(&self) -> &Extras {
        &self.extras
    }

    pub(crate) fn has_report(&self) -> bool {
        self.prompt.or(self.total).is_some()
    }

    /// They are among the output tokens.
    pub(crate) fn reasoning_tokens(&self) -> u64 {
        self.reasoning.unwrap_or(0).min(self.output_tokens())
    }

    pub(crate) fn output_tokens(&self) -> u64 {
        // Gemini leaves thinking out of `completion_tokens`, but not out of the total.
        let beyond_prompt = self.total.zip(self.prompt).map(|(total, prompt)| total.saturating_sub(prompt));
        let beyond_prompt = beyond_prompt.filter(|_| !self.rules.cache_is_beside_input);
        if self.rules.has_no_output {
            return 0;
        }
        self.completion.max(beyond_prompt).unwrap_or(0) + tokens_in(self.unreported_bytes)
    }

    pub(crate) fn usage(&self, estimate_input: impl FnOnce() -> u64) -> Usage {
        if self.extras.units.is_some_and(|units| !units.has_tokens) {
            return Usage::default();
        }
        let from_total = self.total.map(|total| total.saturating_sub(self.completion.unwrap_or(0)));
        let reported = if self.rules.has_no_output { self.prompt.max(self.total) } else { self.prompt.or(from_total) };
        let prompt = reported.unwrap_or_else(|| estimate_input().saturating_add(self.added_input));
        let cached = self.cached.unwrap_or(0);
        let written = self.cache_write.unwrap_or(0).max(self.extras.cache_write_1h);
        let (input, cached_input, cache_write) = if self.rules.cache_is_beside_input {
            (prompt, cached, written)
        } else {
            let cached = cached.min(prompt);
            let written = written.min(prompt - cached);
            (prompt - cached - written, cached, written)
        };
        let estimated = reported.is_none() || self.unreported_bytes > 0;
        self.extras.add_iterations(Usage { input, cached_input, cache_write, output: self.output_tokens(), estimated })
    }
}
