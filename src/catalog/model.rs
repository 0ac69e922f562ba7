//! All that the catalog says of one model, apart from its price.

use super::ability::{Abilities, Ability};
use super::list::{Entry, List, catalog};
use super::names;
use super::task::Task;

/// Lacking one of these keeps requests from a model, so it is never assumed from a relative.
const NEVER_ASSUMED: [Ability; 5] = [Ability::Images, Ability::Pdf, Ability::Audio, Ability::Tools, Ability::Chat];

#[derive(Clone, Copy, Debug, Default)]
pub struct Model {
    /// The vendor's list has the model itself, and not only a relative.
    pub is_listed: bool,
    /// The most tokens in a prompt.
    pub context_window: Option<u64>,
    pub output_limit: Option<u64>,
    /// Its own, or else its nearest relative's.
    pub(crate) likely_output_limit: Option<u64>,
    pub lacks: Abilities,
    /// The levels of effort that it takes, from the least. Empty where none is known to be refused.
    pub efforts: &'static [&'static str],
    /// The day on which it ends, as `2026-11-30`.
    pub retires: Option<&'static str>,
    pub successor: Option<&'static str>,
    pub embeds: bool,
    /// By the catalog, or else by its name.
    pub task: Option<Task>,
    /// The catalog has it as a model for text alone.
    pub is_for_text: bool,
    /// Newer models have given that up, so it is never assumed from a relative.
    pub takes_prefill: bool,
}

impl Model {
    /// `list` is that of the model's provider, if it has one.
    pub fn describe(list: Option<&'static List>, name: &str) -> Self {
        let find = |is_wanted: fn(&Entry) -> bool| list?.find(name, is_wanted);
        let with_limits = find(|entry| entry.context_window.is_some());
        let with_end = find(|entry| entry.retires.is_some());
        let own = find(|entry| entry.lacks.is_some());
        let embeds = find(|entry| entry.embeds).is_some() || names::embeds(name);
        let listed_task = find(|entry| entry.task.is_some()).and_then(|entry| entry.task);
        let task = listed_task.or_else(|| names::task(name).filter(|_| own.is_none()));
        let pattern = own.or_else(|| nearest_relative(list, name)).filter(|_| !embeds);
        let lacks = Abilities::from_iter(pattern.into_iter().flat_map(|entry| entry.lacks.iter().flatten()).copied());
        let output_limit = with_limits.and_then(|entry| entry.output_limit);
        Self {
            is_listed: find(|_| true).is_some(),
            context_window: with_limits.and_then(|entry| entry.context_window),
            output_limit,
            likely_output_limit: output_limit.or(pattern.and_then(|entry| entry.output_limit)),
            lacks: if own.is_some() { lacks } else { lacks.without(Abilities::from_iter(NEVER_ASSUMED)) },
            efforts: pattern.map_or(&[], |entry| &entry.efforts),
            retires: with_end.and_then(|entry| entry.retires),
            successor: with_end.and_then(|entry| entry.successor),
            embeds,
            task,
            is_for_text: task.is_none() && (embeds || (own.is_some() && !names::is_special_purpose(name))),
            takes_prefill: own.is_some_and(|entry| entry.takes_prefill),
        }
    }
}

fn nearest_relative(list: Option<&'static List>, name: &str) -> Option<&'static Entry> {
    let at_provider = list.and_then(|list| list.nearest_relative(&name.to_ascii_lowercase()));
    let name = names::at_maker(name);
    at_provider.or_else(|| catalog().makers().find_map(|list| list.nearest_relative(&name)))
}
