//! Knows a full context window by the numbers in a refusal, in whatever words or language it comes.

use std::ops::RangeInclusive;

use super::classes::PROMPT_FIELDS;
use super::refusal_text::{Emphasis, RefusalText, is_round, spelling};
use crate::api::request::Request;

const SMALLEST_WINDOW: u64 = 2048;

impl Request {
    /// Whether the refusal sets a number near the prompt's size against a lower, round one, and blames no other field.
    pub(crate) fn overflows_by(&self, status: u16, said: &[u8]) -> bool {
        let text = RefusalText::read(status, said);
        let numbers = || text.numbers.iter().map(|number| *number as u64);
        let is_window = |number: &u64| *number >= SMALLEST_WINDOW && is_round(*number);
        let Some(window) = numbers().filter(is_window).min() else { return false };
        let is_blamed = |name: &str| text.mention(&spelling(name)).is_some_and(|it| it.emphasis > Emphasis::Plain);
        let is_setting = |name: &str| name == "tools" || (name != "model" && !PROMPT_FIELDS.contains(&name));
        let blames_setting = self.body().members().any(|(name, value)| {
            is_setting(&name)
                && (is_blamed(&name)
                    || value.count().is_some_and(|sent| sent > window && numbers().any(|it| it == sent)))
        });
        let sizes = self.likely_prompt_sizes();
        !blames_setting && numbers().any(|size| size > window && sizes.contains(&size))
    }

    /// What a provider may count, where the gateway only estimates.
    pub(super) fn likely_prompt_sizes(&self) -> RangeInclusive<u64> {
        let estimate = self.estimated_input_tokens();
        estimate / 2..=estimate * 2
    }
}
