//! One request's mends at one target: after each refusal the next ones to try, and at last what they have taught.

use super::blamed::{Part, Suspect};
use super::classes::{Class, PROMPT_FIELDS};
use super::fitting::Fitting;
use super::lessons::{Lesson, Scope};
use super::mend::Mend;
use super::refusal_text::{Emphasis, RefusalText, spelling};
use super::remedies::{Reach, Remedy, USUAL_LIMITS};
use crate::api::registry::protocol;
use crate::catalog::Ability;
use crate::config::{Api, Fault};
use crate::translate::skip::Skip;

/// How often one target is asked again for one request.
pub const MOST_MENDS: usize = 6;
const MOST_SUSPECTS: usize = 16;

#[derive(Clone, Default)]
pub struct Mending {
    /// Those that are in force.
    rounds: Vec<Round>,
    /// Each mend that was tried, with the digest of what it changed.
    tried: Vec<(Api, Mend, u64)>,
    rounds_made: usize,
    /// The provider has refused the reasoning in the history.
    pub(super) omits_reasoning: bool,
    /// The target's first continuation was of no use.
    pub(super) insists: bool,
}

/// The mends for one refusal.
#[derive(Clone)]
struct Round {
    api: Api,
    steps: Vec<Step>,
    /// Of the refusal, where that named what was mended.
    refusal: Option<u64>,
}

#[derive(Clone)]
struct Step {
    mend: Mend,
    reach: Reach,
    scope: Scope,
}

impl Step {
    fn is_guessed_limit(&self) -> bool {
        matches!(self.mend, Mend::Limit(most) if USUAL_LIMITS.contains(&most)) && self.reach == Reach::Alike
    }
}

/// A refusal, and what can be done about it.
pub(super) struct Refused<'r> {
    pub text: &'r RefusalText,
    pub fault: Fault,
    /// The target's APIs that the request could still be put in.
    pub other_apis: &'r [Api],
    /// The request was written for this model, so only its API may change.
    pub is_as_written: bool,
    /// Its output limit is the gateway's, which may therefore change too.
    pub is_capped: bool,
    /// The client gave none at all, so any refusal may be of that limit.
    pub has_added_limit: bool,
}

impl Mending {
    pub(super) fn mends_in(&self, api: Api) -> impl Iterator<Item = &Mend> {
        self.rounds.iter().filter(move |round| round.api == api).flat_map(|round| &round.steps).map(|step| &step.mend)
    }

    /// Whether the request now asks for less than another target may give, so that those should be tried first.
    pub fn is_last_resort(&self) -> bool {
        let mut latest = self.rounds.last().into_iter().flat_map(|round| &round.steps);
        latest.any(|step| step.mend == Mend::Without(Ability::JsonSchema))
    }

    /// Takes back the latest mends if they drew the same refusal, and so were of no use. A limit may only be too high still.
    pub(super) fn after_refusal(&self, text: &RefusalText) -> Self {
        let mut next = self.clone();
        let is_limit = |step: &Step| matches!(step.mend, Mend::Limit(_));
        next.rounds.pop_if(|round| round.refusal == Some(text.digest()) && !round.steps.iter().any(is_limit));
        next
    }

    /// Adds the next mends. False where there are none, or no more are allowed.
    pub(super) fn add_round(&mut self, fitting: &mut Fitting, refused: &Refused) -> bool {
        if self.rounds_made == MOST_MENDS {
            return false;
        }
        self.rounds_made += 1;
        fitting.fields.apply_patches(fitting.protocol.facts().history_field);
        let (mut remedies, is_blamed) = self.choose(fitting, refused);
        if remedies.is_empty() && refused.has_added_limit {
            remedies.push(Remedy { mend: Mend::Limit(fitting.target.max_output_tokens()), reach: Reach::None });
        }
        // A lesson does not know whether a request streams.
        let is_about_streams = ["stream", "streaming"].iter().any(|word| refused.text.mentions(word));
        if remedies.iter().any(|remedy| remedy.mend == Mend::RenameLimit) {
            // It was the name, so the lower limits that were guessed are of no use.
            self.rounds.retain(|round| round.refusal.is_none() || !round.steps.iter().all(Step::is_guessed_limit));
        }
        let mut steps = Vec::new();
        for Remedy { mend, reach } in remedies {
            let settings = fitting.settings_digest();
            let applied = if mend == Mend::OtherApi { Ok(Some(0)) } else { fitting.apply(&mend) };
            if let Ok(Some(values)) = applied {
                self.tried.push((fitting.api, mend.clone(), values));
                let reach = if is_about_streams { Reach::None } else { reach };
                steps.push(Step { mend, reach, scope: Scope { settings, values } });
            }
        }
        let has_steps = !steps.is_empty();
        self.rounds.push(Round { api: fitting.api, steps, refusal: is_blamed.then(|| refused.text.digest()) });
        has_steps
    }

    /// Also returns whether the refusal named what they mend.
    fn choose(&self, fitting: &Fitting, refused: &Refused) -> (Vec<Remedy>, bool) {
        let text = refused.text;
        let other_api = || (Vec::from_iter(refused.other_apis.first().map(|_| Mend::OtherApi.into())), false);
        if refused.fault == Fault::ContextWindow {
            let names_limit = fitting.limit().is_some_and(|(_, limit)| text.numbers.contains(&(limit as f64)));
            let may_lower = refused.is_capped || !refused.is_as_written;
            return (Vec::from_iter(fitting.room_beside_prompt(text).filter(|_| names_limit && may_lower)), true);
        }
        let endpoint_of = |api: &Api| spelling(&format!("v1{}", protocol(*api).facts().path));
        if !refused.is_as_written && refused.other_apis.iter().any(|api| text.mentions(&endpoint_of(api))) {
            return other_api();
        }
        let suspects = fitting.suspects(text);
        let is_unserved = refused.fault == Fault::UnservedApi;
        // The last try is for the plainest request, in case the refusals would name field after field.
        let is_last = self.rounds_made == MOST_MENDS && !is_unserved;
        match self.named_remedies(fitting, &suspects, text) {
            Err(_) => return (Vec::new(), true),
            Ok(remedies) if remedies.is_empty() || is_last => {}
            Ok(mut remedies) if refused.is_as_written => {
                remedies.retain(|remedy| refused.is_capped && remedy.mend.is_of_limit());
                return (remedies, true);
            }
            Ok(remedies) => return (remedies, true),
        }
        if is_unserved || refused.is_as_written || (suspects.iter().any(is_clear_meaning) && !is_last) {
            return other_api();
        }
        let is_new = |mend: &Mend| self.is_new(fitting, mend).unwrap_or(false);
        let mut groups = fitting.blind_mends().into_iter();
        let group = if is_last {
            groups.flatten().collect()
        } else {
            groups.find(|it| it.iter().any(is_new)).unwrap_or_default()
        };
        (group.into_iter().map(Remedy::from).collect(), false)
    }

    /// The first remedy for the likeliest suspect, for any other of its name, and for all that the refusal points at.
    /// An error says that the model cannot take the request's meaning in any form.
    fn named_remedies(&self, fitting: &Fitting, suspects: &[Suspect], text: &RefusalText) -> Result<Vec<Remedy>, Skip> {
        let mut chosen: Vec<(&Suspect, Remedy)> = Vec::new();
        let can_be_mended = |suspect: &&Suspect| !matches!(suspect.part, Part::Field { class: Class::Meaning, .. });
        for suspect in suspects.iter().filter(can_be_mended).take(MOST_SUSPECTS) {
            let is_apart = |(earlier, _): &(&Suspect, _)| !holds(suspect, earlier);
            if chosen.first().is_some_and(|(first, _)| !goes_with(suspect, first) || !chosen.iter().all(is_apart)) {
                continue;
            }
            for remedy in fitting.remedies(suspect, text) {
                if self.is_new(fitting, &remedy.mend)? {
                    chosen.push((suspect, remedy));
                    break;
                }
            }
        }
        Ok(chosen.into_iter().map(|(_, remedy)| remedy).collect())
    }

    /// Whether it would change something in a way that has not been tried. Of a thing's two forms, only one is tried.
    fn is_new(&self, fitting: &Fitting, mend: &Mend) -> Result<bool, Skip> {
        let Some(values) = fitting.try_out(mend)? else { return Ok(false) };
        let is_thinking =
            |mend: &Mend| matches!(mend, Mend::Without(Ability::AdaptiveThinking | Ability::ThinkingBudget));
        let is_same = |earlier: &Mend, earlier_values| match (earlier, mend) {
            (Mend::Set(earlier, _), Mend::Set(path, _)) => earlier == path,
            (Mend::RenameLimit, Mend::RenameLimit) => true,
            _ => (earlier == mend && earlier_values == values) || (is_thinking(earlier) && is_thinking(mend)),
        };
        Ok(!self.tried.iter().any(|(api, earlier, values)| *api == fitting.api && is_same(earlier, *values)))
    }

    /// For a request that was answered. Only a mend that made the difference by itself is proved for every request.
    pub fn lessons(&self, model: &str) -> Vec<Lesson> {
        let mut lessons = Vec::new();
        for (position, round) in self.rounds.iter().enumerate() {
            let is_proved = position + 1 == self.rounds.len() && round.steps.len() == 1;
            for step in round.steps.iter().filter(|step| step.reach != Reach::None) {
                let scope = Some(step.scope).filter(|_| !is_proved || step.reach != Reach::All);
                lessons.push(Lesson {
                    model: model.to_owned(),
                    api: round.api,
                    mend: step.mend.clone(),
                    scope,
                    expires_at: 0,
                });
            }
        }
        lessons
    }
}

/// Whether the refusal is plainly about something that no hint bears on. Most refusals name the prompt or the model.
fn is_clear_meaning(suspect: &Suspect) -> bool {
    let is_usual = |name: &String| name == "model" || (name != "tools" && PROMPT_FIELDS.contains(&name.as_str()));
    let Part::Field { path, class: Class::Meaning, .. } = &suspect.part else { return false };
    suspect.mention.emphasis > Emphasis::Plain && matches!(path.as_slice(), [name] if !is_usual(name))
}

fn goes_with(suspect: &Suspect, first: &Suspect) -> bool {
    let (Part::Field { path, .. }, Part::Field { path: first_path, .. }) = (&suspect.part, &first.part) else {
        return false;
    };
    suspect.mention.emphasis == Emphasis::Pointed || (path.len() > 1 && path.last() == first_path.last())
}

/// Whether the one field holds the other.
fn holds(outer: &Suspect, inner: &Suspect) -> bool {
    matches!((&outer.part, &inner.part), (Part::Field { path: outer, .. }, Part::Field { path: inner, .. }) if inner.starts_with(outer))
}
