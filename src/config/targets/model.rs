//! Which of the catalog's models a target is, and where the configuration overrides the catalog.

use crate::catalog::{Abilities, Ability, List, Model, Task, catalog, names};
use crate::config::document::TargetSpec;
use crate::config::error::{ConfigError, nearest};
use crate::config::values::words::Lack;
use crate::config::{Api, Kind, Provider, Resume, Target, Vendor};

/// A model's name in the catalog, and the list in which it is looked for.
#[derive(Clone, Copy)]
pub(super) struct Listing<'n> {
    pub list: Option<&'static List>,
    pub name: &'n str,
}

impl<'n> Listing<'n> {
    /// A `base_model` may be another vendor's, and may say whose.
    pub(super) fn of(
        at: &str,
        written: &'n TargetSpec,
        provider: &Provider,
        model: &'n str,
    ) -> Result<Self, ConfigError> {
        let Some(base) = written.base_model.as_deref().map(str::trim) else {
            return Ok(Self { list: provider.models(), name: model });
        };
        let lists = || provider.models().into_iter().chain(catalog().makers());
        let of_vendor = base.split_once('/').and_then(|(vendor, name)| Some((Vendor::named(vendor)?.models()?, name)));
        let found = lists().map(|list| (list, base)).chain(of_vendor).find(|(list, name)| list.has(name));
        found.map(|(list, name)| Self { list: Some(list), name }).ok_or_else(|| {
            let known = lists().flat_map(List::entries).map(|(name, _)| name);
            let advice = nearest(base, known).map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
            ConfigError::new(format!("{at}.base_model"), format!("the catalog has no model {base:?}{advice}"))
        })
    }

    pub(super) fn describe(self) -> Model {
        Model::describe(self.list, self.name)
    }
}

pub(super) fn abilities(lacks: &[Lack]) -> Abilities {
    let ability = |lack: &Lack| match lack {
        Lack::Images => Ability::Images,
        Lack::Pdf => Ability::Pdf,
        Lack::Audio => Ability::Audio,
        Lack::Tools => Ability::Tools,
        Lack::ForcedTools => Ability::ForcedTools,
        Lack::JsonSchema => Ability::JsonSchema,
    };
    lacks.iter().map(ability).collect()
}

impl Target {
    /// By the configuration, and by the catalog where that is silent.
    pub fn all_lacks(&self) -> Abilities {
        let rest = self.catalog.lacks.without(Abilities::from_iter(Ability::CONFIGURABLE));
        self.lacks.map_or(self.catalog.lacks, |configured| configured.with(rest))
    }

    /// What its model is known to be for: by the catalog, its name, the unit of its price, or its provider's only API.
    pub fn task(&self) -> Option<Task> {
        let by_price = || self.unit_price()?.0.task();
        let by_provider = || if let [only] = self.provider.apis.as_slice() { only.task() } else { None };
        by_provider().or(self.catalog.task).or_else(by_price)
    }

    /// Whether `api` is a task's, and the model is known not to be for that. A client knows the model that it names.
    pub(crate) fn is_for_other_work(&self, api: Api) -> bool {
        let is_other = |wanted| self.task().map_or(self.catalog.is_for_text, |own| own != wanted);
        !self.passes_model && api.task().is_some_and(is_other)
    }

    /// Whether it is given a broken text as a prefill, where the configuration leaves that to `is_known_to_work`.
    pub(crate) fn prefills(&self, is_known_to_work: bool) -> bool {
        self.resume.map_or(is_known_to_work, |resume| resume == Resume::Prefill)
    }

    /// The name that says most about which model it is.
    pub fn known_as(&self) -> &str {
        self.base_model.as_deref().unwrap_or(&self.model)
    }

    /// An ARN that hides its model is taken for Claude.
    pub(crate) fn is_claude(&self) -> bool {
        names::is_claude(self.known_as()) || names::is_opaque(self.known_as())
    }

    /// Whether both are one Claude model at Anthropic, Bedrock or Vertex. An ARN that hides its model is taken to match.
    pub(crate) fn is_same_claude(&self, other: &Self) -> bool {
        let is_hosted = |target: &Self| target.provider.kind == Kind::Anthropic || target.provider.kind.is_cloud();
        let identities = names::claude_identity(self.known_as()).zip(names::claude_identity(other.known_as()));
        let are_claude = self.is_claude() && other.is_claude();
        is_hosted(self) && is_hosted(other) && identities.map_or(are_claude, |(own, others)| own == others)
    }

    /// Whether a client that asks for `model` means this target's.
    pub(crate) fn has_model(&self, model: &str) -> bool {
        self.passes_model || self.model == model || self.base_model.as_deref() == Some(model)
    }
}
