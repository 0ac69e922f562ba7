//! LiteLLM's model groups and their fallbacks, which become routes.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Map, Value, json};

use super::deployments::{Deployment, Reader};
use super::insert_under_free_name;
use super::section::{ImportNotes, Section, set, text, texts};

const MOST_TARGETS: usize = 64;

type FallbackLists = BTreeMap<String, Vec<String>>;

/// What the router's settings say about all groups.
#[derive(Default)]
pub(super) struct Rules {
    strategy: Option<&'static str>,
    aliases: BTreeMap<String, String>,
    /// By group. `*` has those of a group with none of its own.
    fallbacks: FallbackLists,
    for_long_prompts: FallbackLists,
}

impl Rules {
    /// Fallbacks may stand in either section, and the router's win.
    pub(super) fn take<'n>(router: &mut Section<'n>, library: &mut Section<'n>) -> Self {
        let strategy = router.take("routing_strategy", |written| match written.as_str()? {
            "simple-shuffle" => Some("weighted"),
            "least-busy" => Some("least_busy"),
            "latency-based-routing" => Some("fastest"),
            "cost-based-routing" => Some("cheapest"),
            _ => None,
        });
        let alias = |(name, group): (&String, &Value)| Some((name.clone(), text(group.get("model").unwrap_or(group))?));
        let aliases = router.take("model_group_alias", |all| all.as_object()?.iter().map(alias).collect());
        let mut rules = Self { strategy, aliases: aliases.unwrap_or_default(), ..Self::default() };
        for section in [library, router] {
            rules.fallbacks.extend(section.take("default_fallbacks", texts).map(|all| ("*".to_owned(), all)));
            rules.fallbacks.extend(section.take("fallbacks", fallback_lists).unwrap_or_default());
            rules.for_long_prompts.extend(section.take("context_window_fallbacks", fallback_lists).unwrap_or_default());
        }
        rules
    }
}

fn fallback_lists(written: &Value) -> Option<FallbackLists> {
    let entries = written.as_array()?.iter().map(Value::as_object).collect::<Option<Vec<_>>>()?;
    // The first entry for a group decides.
    entries.into_iter().flatten().rev().map(|(group, list)| Some((group.clone(), texts(list)?))).collect()
}

pub(super) struct Groups<'r> {
    reader: &'r Reader,
    notes: &'r ImportNotes,
    /// Each with the name of its target.
    deployments: Vec<(String, Deployment)>,
    pub targets: Map<String, Value>,
}

impl<'r> Groups<'r> {
    pub(super) fn new(deployments: Vec<Deployment>, reader: &'r Reader, notes: &'r ImportNotes) -> Self {
        let mut groups = Self { reader, notes, deployments: Vec::new(), targets: Map::new() };
        deployments.into_iter().for_each(|deployment| groups.add(deployment));
        groups
    }

    fn add(&mut self, deployment: Deployment) {
        let wish = match deployment.group.strip_suffix('*') {
            Some(prefix) => format!("{}any", prefix.replace('/', "-")),
            None => deployment.group.clone(),
        };
        let name = insert_under_free_name(&mut self.targets, &wish, deployment.target.clone());
        self.deployments.push((name, deployment));
    }

    fn with(&self, wanted: impl Fn(&Deployment) -> bool) -> Vec<(String, Deployment)> {
        let mut found: Vec<_> = self.deployments.iter().filter(|(_, it)| wanted(it)).cloned().collect();
        found.sort_by_key(|(_, deployment)| deployment.order.unwrap_or(u64::MAX));
        found
    }

    /// A name may be a group's, a deployment's id, or a model that a wildcard takes, which then gets a group of its own.
    fn named(&mut self, name: &str, rules: &Rules) -> Vec<(String, Deployment)> {
        let name = rules.aliases.get(name).map_or(name, String::as_str);
        let found = self.with(|it| it.group == name || it.id.as_deref() == Some(name));
        if !found.is_empty() || name.contains('*') {
            return found;
        }
        let takes = |group: &&String| group.strip_suffix('*').is_some_and(|prefix| name.starts_with(prefix));
        let wildcard = self.deployments.iter().map(|(_, it)| &it.group).filter(takes).max_by_key(|it| it.len());
        for (_, deployment) in self.with(|it| Some(&it.group) == wildcard) {
            if ["budget", "requests_per_minute", "tokens_per_minute"]
                .iter()
                .any(|it| deployment.target.get(it).is_some())
            {
                let why = "it has a target of its own, which shares no rate or budget with the wildcard's";
                self.notes.not_carried(&format!("the limits of {:?}, for {name:?}", deployment.group), why);
            }
            self.add(self.reader.for_model(&deployment, name));
        }
        self.with(|it| it.group == name)
    }

    pub(super) fn routes(&mut self, rules: &Rules) -> Map<String, Value> {
        let groups = self.deployments.iter().map(|(_, deployment)| &deployment.group);
        let with_fallbacks = rules.fallbacks.keys().chain(rules.for_long_prompts.keys()).filter(|name| *name != "*");
        let names: Vec<String> = groups.chain(rules.aliases.keys()).chain(with_fallbacks).cloned().collect();
        names.into_iter().filter_map(|name| Some((name.clone(), self.route(&name, rules)?))).collect()
    }

    fn route(&mut self, name: &str, rules: &Rules) -> Option<Value> {
        let own = self.named(name, rules);
        let Some((_, first)) = own.first() else {
            self.notes.not_carried(&format!("the alias or the fallbacks of {name:?}"), "no deployment has that name");
            return None;
        };
        let mut targets: Vec<String> = own.iter().map(|(target, _)| target.clone()).collect();
        let [usual, _] = [&rules.fallbacks, &rules.for_long_prompts].map(|lists| {
            for target in self.fallbacks(name, first, lists, rules) {
                if !targets.contains(&target) {
                    targets.push(target);
                }
            }
            targets.len().min(MOST_TARGETS)
        });
        if targets.len() > MOST_TARGETS {
            self.notes.not_carried(&format!("the last targets of {name:?}"), "a route has at most 64");
            targets.truncate(MOST_TARGETS);
        }
        let for_long_prompts = targets.split_off(usual);
        let mut route = json!({ "targets": targets });
        set(&mut route, "context_window_fallbacks", Some(for_long_prompts).filter(|names| !names.is_empty()));
        let peers: Vec<_> = own.iter().take(MOST_TARGETS).filter(|(_, it)| it.order == first.order).collect();
        if peers.len() > 1 {
            self.split(&mut route, name, &peers, peers.len() < targets.len(), rules);
        }
        Some(route)
    }

    /// A target without a weight comes after all that have one, which is what makes it a fallback.
    fn split(&self, route: &mut Value, name: &str, peers: &[&(String, Deployment)], has_more: bool, rules: &Rules) {
        let strategy = match rules.strategy.unwrap_or("weighted") {
            "fastest" | "cheapest" if has_more => {
                let why = "it would rank the fallbacks too, so the route is weighted";
                self.notes.not_carried(&format!("routing_strategy, for {name:?}"), why);
                "weighted"
            }
            strategy => strategy,
        };
        let of = |deployment: &Deployment, measure: usize| deployment.weights.get(measure).copied().flatten();
        let measure = (0..3).find(|measure| peers.iter().any(|(_, it)| of(it, *measure) > Some(0.0)));
        let measure = measure.filter(|_| strategy == "weighted");
        let weight = |(target, deployment): &&(String, Deployment)| {
            let weight = measure.map_or(1.0, |measure| of(deployment, measure).unwrap_or(0.0)).min(1e9);
            (target.clone(), if weight.fract() == 0.0 { json!(weight as u64) } else { json!(weight) })
        };
        let weights: Map<String, Value> = peers.iter().map(weight).collect();
        set(route, "strategy", Some(strategy));
        set(route, "weights", (measure.is_some() || has_more).then_some(weights));
    }

    /// Those in `lists` for the route that begins with `first`. A fallback's own fallbacks follow, as they do in LiteLLM.
    fn fallbacks(&mut self, name: &str, first: &Deployment, lists: &FallbackLists, rules: &Rules) -> Vec<String> {
        let wildcards = lists.keys().filter(|it| it.strip_suffix('*').is_some_and(|it| name.starts_with(it)));
        let keys = [name, &first.group].into_iter().chain(wildcards.max_by_key(|it| it.len()).map(String::as_str));
        let mut waiting: VecDeque<&String> = keys.filter_map(|key| lists.get(key)).take(1).flatten().collect();
        let mut seen = vec![name];
        let mut targets = Vec::new();
        while let Some(fallback) = waiting.pop_front() {
            if seen.contains(&fallback.as_str()) {
                continue;
            }
            seen.push(fallback);
            let found = if fallback.contains('*') { Vec::new() } else { self.named(fallback, rules) };
            if found.is_empty() {
                self.notes.not_carried(&format!("the fallback {fallback:?}"), "it names no model of a deployment");
            } else if found.len() > 1 {
                self.notes.add(format!("note: as a fallback, {fallback:?} has its deployments tried in order"));
            }
            for (target, other) in found {
                // `default_fallbacks` apply to every group.
                if first.task.is_some_and(|task| other.task.map_or(other.is_for_text, |own| own != task)) {
                    self.notes.not_carried(&format!("the fallback {fallback:?} of {name:?}"), "it is for other work");
                } else {
                    targets.push(target);
                }
            }
            waiting.extend(rules.fallbacks.get(fallback).into_iter().flatten());
        }
        targets
    }
}
