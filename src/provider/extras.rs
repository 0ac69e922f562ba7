//! What a provider reports beside the four token counts, and bills for.

use super::tier::Tier;
use super::units::Units;
use super::usage::{MOST_TOKENS, Usage};
use crate::config::{NanoUsd, usd_to_nanos};
use crate::syntax::json::Json;

/// Any further iterations are added to the last one.
const MOST_ITERATIONS: usize = 256;
const LONGEST_MODEL_NAME: usize = 256;
/// No single call costs more, or searches more often. The clamps keep one absurd report from overflowing a sum.
const MOST_COST: NanoUsd = 100_000 * 1_000_000_000;
const MOST_SEARCHES: u64 = 100_000;
/// xAI counts in ten-billionths of a dollar.
const TICKS_PER_NANODOLLAR: u64 = 10;

#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// The cache writes in the reply's own counts that last for an hour.
    pub(crate) cache_write_1h: u64,
    pub(crate) iterations: Vec<Iteration>,
    pub(crate) searches: u64,
    /// The last that the reply has named.
    pub(crate) tier: Option<Tier>,
    /// What the provider says that it has billed.
    pub(crate) reported_cost: Option<NanoUsd>,
    /// Only in a task's API.
    pub(crate) units: Option<Units>,
}

/// One of the calls to a model that a provider made for one request.
#[derive(Clone, Debug)]
pub(crate) struct Iteration {
    pub usage: Usage,
    pub cache_write_1h: u64,
    pub model: String,
    /// It worked on the answer itself. The reply's own counts leave out the others, such as a compaction.
    pub is_answer: bool,
    /// It ran on a model that the caller chose, and not on the target's.
    pub is_other_model: bool,
}

impl Extras {
    /// Reads a usage object. Like the counts, each figure is a running total.
    pub(crate) fn report(&mut self, usage: Json) {
        #[rustfmt::skip]
        let [cache_creation, iterations, tools, speed, cost, details, is_own_key, ticks, at_google, at_vertex] = usage.pick([
            "cache_creation", "iterations", "server_tool_use", "speed",
            "cost", "cost_details", "is_byok", "cost_in_usd_ticks", "serviceTier", "trafficType",
        ]);
        self.cache_write_1h = self.cache_write_1h.max(one_hour_writes(cache_creation));
        self.note_searches(tools.get("web_search_requests").count().unwrap_or(0));
        self.tier = Tier::in_field(Tier::SPEED, speed).or(Tier::of_gemini(at_google.or(at_vertex))).or(self.tier);
        if iterations.is_array() && iterations.is_set() {
            self.iterations.clear();
            iterations.each(|iteration| self.add_iteration(Iteration::read(iteration)));
        }
        let dollars = |amount: Json| amount.number().and_then(usd_to_nanos);
        // With the user's own key, OpenRouter's cost is only its fee.
        let upstream = dollars(details.get("upstream_inference_cost")).filter(|_| is_own_key.is_true());
        let cost = dollars(cost.get("total_cost").or(cost)).map(|cost| cost + upstream.unwrap_or(0));
        let cost = cost.or(ticks.count().map(|ticks| ticks / TICKS_PER_NANODOLLAR));
        self.reported_cost = cost.map(|cost| cost.min(MOST_COST)).or(self.reported_cost);
    }

    pub(crate) fn note_searches(&mut self, searches: u64) {
        self.searches = self.searches.max(searches.min(MOST_SEARCHES));
    }

    fn add_iteration(&mut self, iteration: Iteration) {
        match self.iterations.get_mut(MOST_ITERATIONS - 1) {
            Some(last) => {
                last.usage = last.usage.plus(&iteration.usage);
                last.cache_write_1h = last.cache_write_1h.saturating_add(iteration.cache_write_1h);
            }
            None => self.iterations.push(iteration),
        }
    }

    /// All the tokens of a reply whose own counts are `own`. Those may or may not be listed among the iterations.
    pub(crate) fn add_iterations(&self, own: Usage) -> Usage {
        let sum = |all: Usage, iteration: &Iteration| all.plus(&iteration.usage);
        let answer = self.iterations.iter().filter(|iteration| iteration.is_answer).fold(Usage::default(), sum);
        self.iterations.iter().fold(own.less(&answer), sum)
    }
}

impl Iteration {
    fn read(iteration: Json) -> Self {
        #[rustfmt::skip]
        let [kind, model, cache_creation, counts @ ..] = iteration.pick([
            "type", "model", "cache_creation",
            "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens",
        ]);
        let [input, cached_input, written, output] = counts.map(|count| count.count().unwrap_or(0).min(MOST_TOKENS));
        let cache_write_1h = one_hour_writes(cache_creation);
        Self {
            usage: Usage { input, cached_input, cache_write: written.max(cache_write_1h), output, estimated: false },
            cache_write_1h,
            model: model.text().chars().take(LONGEST_MODEL_NAME).collect(),
            is_answer: kind.is("message") || kind.is("fallback_message"),
            is_other_model: kind.is("advisor_message") || kind.is("fallback_message"),
        }
    }
}

fn one_hour_writes(cache_creation: Json) -> u64 {
    cache_creation.get("ephemeral_1h_input_tokens").count().unwrap_or(0).min(MOST_TOKENS)
}
