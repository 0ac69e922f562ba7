//! The mends that may help with a part that a refusal blames, using any number or choice that the refusal gives.

use super::blamed::{Part, Suspect};
use super::classes::Class;
use super::fitting::Fitting;
use super::known::{EFFORTS, nearest_effort};
use super::mend::{Mend, path_of};
use super::refusal_text::{RefusalText, is_round, spelling};
use crate::catalog::Ability;
use crate::provider::kinds::Quirks;
use crate::provider::usage::tokens_in;
use crate::syntax::json::{Json, quoted};

/// A smaller number in a refusal is about something other than the most that a model writes.
const SMALLEST_MAXIMUM: u64 = 256;
/// Where a refusal gives no number, the limit goes down these steps.
pub(super) const USUAL_LIMITS: [u64; 3] = [8192, 4096, 2048];

/// For which other requests a mend holds, once it has worked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// It depends on this request's prompt.
    None,
    /// Those with the same settings, and the same values in what it changes.
    Alike,
    /// The refusal has stated a fact about the model.
    All,
}

pub(super) struct Remedy {
    pub mend: Mend,
    pub reach: Reach,
}

impl From<Mend> for Remedy {
    fn from(mend: Mend) -> Self {
        Self { mend, reach: Reach::Alike }
    }
}

impl Fitting<'_> {
    /// The mildest first.
    pub(super) fn remedies(&self, suspect: &Suspect, text: &RefusalText) -> Vec<Remedy> {
        match &suspect.part {
            Part::Ability(ability) => vec![Mend::Without(*ability).into()],
            Part::Keyword(keyword) => vec![Mend::DropKeyword((*keyword).to_owned()).into()],
            Part::Field { class: Class::Meaning, .. } => Vec::new(),
            Part::Field { class: Class::Stop, .. } => vec![Mend::Without(Ability::Stop).into()],
            Part::Field { class: Class::Limit, path, .. } if self.limit().is_some_and(|(name, _)| *path == [name]) => {
                self.limit_remedies(text)
            }
            Part::Field { class: Class::Limit, .. } => Vec::new(),
            Part::Field { path, value, .. } if *path == ["thinking"] => {
                let form =
                    if value.get("type").is("adaptive") { Ability::AdaptiveThinking } else { Ability::ThinkingBudget };
                vec![Mend::Without(form).into(), Mend::Drop(path.clone()).into()]
            }
            Part::Field { path, value, .. } => {
                // A text or an object could make a refusal say this of a field that the model knows well.
                // An inner field may be unknown only in this place.
                let is_plain = path.len() == 1
                    && !value.raw().contains([' ', '\\', '{', '['])
                    && !RefusalText::read(0, value.raw().as_bytes()).calls_field_unknown();
                let reach = if is_plain && text.calls_field_unknown() { Reach::All } else { Reach::Alike };
                let other = other_value(*value, text).filter(|_| !text.calls_field_unknown());
                let set = other.map(|other| Mend::Set(path.clone(), other).into());
                set.into_iter().chain([Remedy { mend: Mend::Drop(path.clone()), reach }]).collect()
            }
        }
    }

    fn limit_remedies(&self, text: &RefusalText) -> Vec<Remedy> {
        let Some((name, sent)) = self.limit() else { return Vec::new() };
        let numbers = other_numbers(text, sent);
        let is_about_value = !numbers.is_empty() || text.numbers.contains(&(sent as f64));
        let mut other_names = self.protocol.facts().limit_names.iter().filter(|other| **other != name);
        if !is_about_value && other_names.any(|other| text.mentions(&spelling(other))) {
            return vec![Remedy { mend: Mend::RenameLimit, reach: Reach::All }];
        }
        if let Some(least) = numbers.iter().find(|number| (sent..SMALLEST_MAXIMUM).contains(number)) {
            return vec![Mend::Set(path_of(&[name]), least.to_string()).into()];
        }
        let stated = self.stated_limit(text, &numbers, sent);
        let guessed = self.lower_usual_limit().filter(|_| !text.calls_field_unknown()).map(Remedy::from);
        let renamed = Some(Mend::RenameLimit.into());
        // Every server of chat knows the older name, and one that ignores the newer would write without a limit.
        let in_order = if name == "max_tokens" { [stated, guessed, renamed] } else { [stated, renamed, guessed] };
        in_order.into_iter().flatten().collect()
    }

    /// Among several numbers, one near the prompt's size is that. Otherwise the round one is the limit.
    fn stated_limit(&self, text: &RefusalText, numbers: &[u64], sent: u64) -> Option<Remedy> {
        // Google gives the first number that is too high.
        let shift = u64::from(text.mentions("exclusive"));
        let lower: Vec<u64> =
            numbers.iter().map(|it| it - shift).filter(|it| (SMALLEST_MAXIMUM..sent).contains(it)).collect();
        let most = match (numbers, lower.as_slice()) {
            ([_], [most]) => return Some(Remedy { mend: Mend::Limit(*most), reach: self.reach_of_limit(*most) }),
            _ => lower.into_iter().rfind(|most| is_round(*most)),
        };
        let sizes = self.request.likely_prompt_sizes();
        let has_prompt = numbers.iter().any(|number| sizes.contains(number));
        let room = self.room_beside_prompt(text).filter(|_| has_prompt || most.is_none());
        room.or(most.map(|most| Mend::Limit(most).into()))
    }

    /// A stated limit may be the model's own, which is round, or only the room that this prompt leaves.
    fn reach_of_limit(&self, most: u64) -> Reach {
        if !is_round(most) && !is_round(most + 1) {
            Reach::None
        } else if tokens_in(self.request.size() as u64) > most {
            Reach::Alike
        } else {
            Reach::All
        }
    }

    /// Where the prompt and the limit together pass the window, the refusal gives the window and the prompt's size.
    pub(super) fn room_beside_prompt(&self, text: &RefusalText) -> Option<Remedy> {
        let (_, sent) = self.limit()?;
        let mut numbers = other_numbers(text, sent);
        let totals: Vec<u64> = numbers.iter().map(|prompt| prompt.saturating_add(sent)).collect();
        numbers.retain(|number| !totals.contains(number));
        let [.., prompt, window] = numbers.as_slice() else { return None };
        let room = Some(window - prompt).filter(|room| (SMALLEST_MAXIMUM..sent).contains(room))?;
        Some(Remedy { mend: Mend::Limit(room), reach: Reach::None })
    }

    fn lower_usual_limit(&self) -> Option<Mend> {
        let (_, sent) = self.limit()?;
        USUAL_LIMITS.into_iter().find(|usual| *usual < sent).map(Mend::Limit)
    }

    /// For a refusal that blames nothing: each group is one more try, the mildest first.
    pub(super) fn blind_mends(&self) -> [Vec<Mend>; 3] {
        let without = |abilities: &[Ability]| Vec::from_iter(abilities.iter().copied().map(Mend::Without));
        let mut plain = vec![Mend::DropAllHints];
        plain.extend(without(&[Ability::SystemMessages, Ability::Stop]));
        let has_new_name = self.limit().is_some_and(|(name, _)| name == "max_completion_tokens");
        let renames = has_new_name && !Quirks::of(&self.target.provider).is_openai;
        let limit = Vec::from_iter(self.lower_usual_limit().into_iter().chain(renames.then_some(Mend::RenameLimit)));
        let forms = without(&[
            Ability::Images,
            Ability::Pdf,
            Ability::StrictSchemas,
            Ability::ForcedTools,
            Ability::ForeignIds,
        ]);
        [plain, limit, forms]
    }
}

/// The whole numbers above 1 other than the limit that was sent, in rising order and each once.
fn other_numbers(text: &RefusalText, sent: u64) -> Vec<u64> {
    let whole = text.numbers.iter().filter(|number| number.fract() == 0.0 && **number > 1.0);
    let mut numbers: Vec<u64> = whole.map(|number| *number as u64).filter(|number| *number != sent).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// The nearest value that the refusal offers, as JSON: an end of a range, or a level of effort.
fn other_value(value: Json, text: &RefusalText) -> Option<String> {
    if let Some(sent) = value.number() {
        // Any other number is a code, or part of a name.
        let is_bound = |number: &f64| *number != sent && number.abs() <= sent.abs().max(1.0);
        let offered = text.numbers.iter().copied().filter(is_bound);
        return offered.min_by(|a, b| (a - sent).abs().total_cmp(&(b - sent).abs())).map(|number| number.to_string());
    }
    let offered: Vec<&str> = EFFORTS.into_iter().filter(|level| !value.is(level) && text.mentions(level)).collect();
    nearest_effort(value.escaped(), &offered).map(quoted)
}
