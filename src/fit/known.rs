//! The mends that are known ahead of any refusal: from the configuration, the API, the provider's kind and the catalog.

use super::clouds::is_claude_at_cloud;
use super::fitting::Fitting;
use super::mend::{Mend, path_of};
use super::needs::DOUBTED;
use super::output::HIGHEST_USUAL_LIMIT;
use super::standing::Standing;
use crate::catalog::{Abilities, Ability};
use crate::config::{Api, Kind};
use crate::provider::kinds::{PdfPart, Quirks};
use crate::syntax::json::quoted;
use crate::translate::skip::Skip;

/// From the least.
pub(super) const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Thinking comes before the effort, from which a budget is worked out.
#[rustfmt::skip]
const IN_ORDER: [Ability; 13] = [
    Ability::Tools, Ability::Images, Ability::Pdf, Ability::Audio, Ability::SystemMessages, Ability::ForcedTools,
    Ability::JsonSchema, Ability::Stop, Ability::Sampling, Ability::Verbosity, Ability::AdaptiveThinking,
    Ability::ThinkingBudget, Ability::Effort,
];

impl Fitting<'_> {
    pub(super) fn apply_known(&mut self, standing: Standing) -> Result<(), Skip> {
        let target = self.target;
        let is_written_for_model = !self.is_translated() && (standing.is_addressee || standing.is_named);
        self.fit_limit(standing)?;
        if self.protocol.translator().is_none() {
            return Ok(());
        }
        if let Some(field) = target
            .lacks
            .filter(|lacks| lacks.contains(Ability::JsonSchema))
            .and_then(|_| self.request.field_that_needs(Ability::JsonSchema))
        {
            return Err(Skip::beyond_model(field));
        }
        let lacks = if is_written_for_model { target.lacks.unwrap_or_default() } else { self.known_lacks() };
        if lacks.contains(Ability::AdaptiveThinking) && lacks.contains(Ability::ThinkingBudget) {
            self.drop_field(&["thinking"]);
        }
        for ability in IN_ORDER.into_iter().filter(|ability| lacks.contains(*ability)) {
            let is_needed = || self.request.field_that_needs(ability).is_some();
            let applies = match ability {
                // The mode for any JSON object needs no schema.
                Ability::JsonSchema => is_needed(),
                _ => !(target.lacks.is_none() && DOUBTED.contains(&ability) && is_needed()),
            };
            if applies {
                self.apply(&Mend::Without(ability))?;
            }
        }
        if is_claude_at_cloud(self.api, target) {
            self.do_without_urls()?;
        }
        if !is_written_for_model {
            self.fit_to_provider()?;
        }
        Ok(())
    }

    fn fit_limit(&mut self, standing: Standing) -> Result<(), Skip> {
        let target = self.target;
        if self.is_translated() && self.protocol.facts().requires_limit && self.limit().is_none() {
            let most = target.output_limit.or(target.catalog.likely_output_limit).unwrap_or(HIGHEST_USUAL_LIMIT);
            self.fields.set("max_tokens", most.to_string());
            self.protocol.fit_within_limit(&mut self.fields);
        }
        let applies = target.output_limit.is_none() && (self.is_translated() || !standing.is_named);
        target.catalog.output_limit.filter(|_| applies).map_or(Ok(()), |most| self.apply(&Mend::Limit(most)).map(drop))
    }

    fn known_lacks(&self) -> Abilities {
        let provider = &self.target.provider;
        let has_no_pdf_part = Quirks::of(provider).pdf_part == PdfPart::None;
        // These refuse an effort for each model that does not reason.
        let refuses_effort =
            matches!(provider.kind, Kind::Groq | Kind::Mistral | Kind::Ollama) && !self.target.catalog.is_listed;
        let of_kind = [has_no_pdf_part.then_some(Ability::Pdf), refuses_effort.then_some(Ability::Effort)];
        // An endpoint for chat takes system messages anywhere, and an effort where the model takes a budget.
        let of_messages = [Ability::SystemMessages, Ability::AdaptiveThinking, Ability::ThinkingBudget];
        let elsewhere = Abilities::from_iter(of_messages.into_iter().filter(|_| self.api != Api::Messages));
        self.target.all_lacks().with(of_kind.into_iter().flatten().collect()).without(elsewhere)
    }

    fn fit_to_provider(&mut self) -> Result<(), Skip> {
        if self.layout().stop.is_none() || self.protocol.refuses_stops(&self.clients_stops(), self.target) {
            self.apply(&Mend::Without(Ability::Stop))?;
        }
        // Claude takes no sampling while it thinks.
        if self.is_translated() && self.api == Api::Messages && self.fields.get("thinking").is_set() {
            self.apply(&Mend::Without(Ability::Sampling))?;
        }
        if self.protocol.relabel_media(&mut self.fields, self.target) {
            self.changes.changed("file");
        }
        let path = self.layout().effort;
        if let Some(level) = nearest_effort(self.value_at(path).escaped(), self.target.catalog.efforts) {
            self.apply(&Mend::Set(path_of(path), quoted(level)))?;
        }
        Ok(())
    }
}

/// The level among `taken` that is nearest to one which is not. Between two, a request that reasons still does.
pub(super) fn nearest_effort(wanted: &str, taken: &[&str]) -> Option<&'static str> {
    let wanted_at = EFFORTS.iter().position(|level| *level == wanted).filter(|_| !taken.contains(&wanted))?;
    let levels = EFFORTS.into_iter().enumerate().rev().filter(|(_, level)| taken.contains(level));
    levels.min_by_key(|(at, _)| (*at == 0, at.abs_diff(wanted_at))).map(|(_, level)| level)
}
