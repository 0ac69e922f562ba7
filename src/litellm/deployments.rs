//! An entry of LiteLLM's `model_list`, which becomes a target.

use crate::catalog::{self, List, Task, catalog};
use crate::config::{Api, Unit, WILDCARD};
use serde_json::{Map, Value, json};

use super::providers::{Model, Providers, SkipReason, list_of};
use super::request_fields;
use super::section::{Section, number, set};

pub(super) const LIST_PRICE: &str = "list";
const TOKEN_PRICES: [(&str, &str); 4] = [
    ("input", "input_cost_per_token"),
    ("output", "output_cost_per_token"),
    ("cached_input", "cache_read_input_token_cost"),
    ("cache_write", "cache_creation_input_token_cost"),
];
/// Each with what LiteLLM's price is multiplied by. Where a file has two for one, the higher counts.
const UNIT_PRICES: [(&str, &str, f64); 6] = [
    ("per_image", "input_cost_per_image", 1.0),
    ("per_image", "output_cost_per_image", 1.0),
    ("per_minute", "input_cost_per_second", 60.0),
    ("per_minute", "output_cost_per_second", 60.0),
    ("per_million_characters", "input_cost_per_character", 1e6),
    ("per_request", "input_cost_per_query", 1.0),
];

#[derive(Clone)]
pub(super) struct Deployment {
    /// Its `model_name`, which clients ask for.
    pub group: String,
    pub id: Option<String>,
    pub vendor: &'static str,
    /// Its `weight`, `rpm` and `tpm`. The first that any deployment of the group has splits the traffic.
    pub weights: [Option<f64>; 3],
    pub order: Option<u64>,
    pub task: Option<Task>,
    /// The catalog has its model as one for text alone.
    pub is_for_text: bool,
    pub target: Value,
}

/// What all deployments are read with.
pub(super) struct Reader {
    pub providers: Providers,
    /// The values of `credential_list`, by name.
    pub credentials: Map<String, Value>,
}

impl Reader {
    pub(super) fn deployment(&mut self, mut entry: Section) -> Result<Deployment, SkipReason> {
        let group = entry.text("model_name").ok_or("it has no model_name")?;
        let mut params = entry.section("litellm_params");
        let mut info = entry.section("model_info");
        if let Some(name) = params.text("litellm_credential_name") {
            let values = self.credentials.get(&name).and_then(Value::as_object);
            for (key, value) in values.ok_or("its litellm_credential_name is not in credential_list")? {
                params.fields.entry(key).or_insert_with(|| value.clone());
            }
        }
        let mode = info.text("mode").unwrap_or_default();
        let mut model = self.providers.add(&mut params, &mode)?;
        model.name = passed_model(&group, &model.name)?;

        let mut target = json!({ "provider": model.provider, "model": model.name });
        let [rpm, tpm] = ["rpm", "tpm"].map(|key| params.count(key).or_else(|| entry.count(key)));
        if rpm.or(tpm).is_some() {
            let note = "note: rpm and tpm are limits here: past one, traffic moves to the next target, or gets a 429";
            entry.notes.add(note.to_owned());
        }
        set(&mut target, "requests_per_minute", rpm);
        set(&mut target, "tokens_per_minute", tpm);
        set(&mut target, "max_concurrency", params.count("max_parallel_requests"));
        set(&mut target, "output_limit", info.count("max_output_tokens"));
        for key in ["max_retries", "num_retries"] {
            set(&mut target, "retries", params.take(key, |it| it.as_u64().filter(|retries| *retries <= 10)));
        }
        set(&mut target, "timeouts", timeouts(&mut params, "timeout"));
        let known = catalog::Model::describe(self.list_of(&model), &model.name);
        set(
            &mut target,
            "params",
            request_fields::params(&mut params, model.api, (&model.name, known), &self.providers),
        );
        // LiteLLM spreads a group's embeddings over all of its deployments, whatever each calls the model.
        let embeds = model.api == Some(Api::Embeddings);
        set(&mut target, "embedding_space", (embeds && model.name != WILDCARD).then_some(group.as_str()));

        let written_base = info.text("base_model").or_else(|| params.text("base_model"));
        let base_model = written_base.and_then(|written| {
            let name = self.base_model(&model, &written);
            name.inspect_err(|why| entry.not_carried("base_model", why)).ok().filter(|name| *name != model.name)
        });
        let task = model.api.and_then(Api::task);
        let price = own_price(&mut params, task).or_else(|| own_price(&mut info, task));
        let price = price.or_else(|| self.has_list_price(&model, base_model.as_deref()).then(|| LIST_PRICE.into()));
        set(&mut target, "base_model", base_model);
        if price.is_none() {
            entry.notes.add(format!("note: {group:?} has no known price, so its cost is estimated or not counted"));
        }
        set(&mut target, "budget", budget(&mut params, ["max_budget", "budget_duration"], price.is_some()));
        set(&mut target, "price", price);

        let weights = [params.take("weight", number), rpm.map(|it| it as f64), tpm.map(|it| it as f64)];
        let id = info.text("id");
        let order = params.take("order", Value::as_u64);
        [params, info, entry].into_iter().for_each(Section::finish);
        Ok(Deployment { group, id, vendor: model.vendor, weights, order, task, is_for_text: known.is_for_text, target })
    }

    /// The catalog's list for the model's provider.
    fn list_of(&self, model: &Model) -> Option<&'static List> {
        list_of(self.providers.by_name.get(&model.provider)?)
    }

    /// The list in which the gateway will find a `base_model`.
    fn list_with(&self, model: &Model, base_model: &str) -> Option<&'static List> {
        self.list_of(model).into_iter().chain(catalog().makers()).find(|list| list.has(base_model))
    }

    /// The catalog's name for it. LiteLLM's may begin with a provider and a region.
    fn base_model(&self, model: &Model, written: &str) -> Result<String, &'static str> {
        if model.name == WILDCARD {
            return Err("this deployment passes each client's own model");
        }
        let mut names = std::iter::successors(Some(written), |name| Some(name.split_once('/')?.1));
        let known = names.find(|name| self.list_with(model, name).is_some());
        known.map(str::to_owned).ok_or("the catalog has no such model")
    }

    fn has_list_price(&self, model: &Model, base_model: Option<&str>) -> bool {
        let list = base_model.map_or_else(|| self.list_of(model), |name| self.list_with(model, name));
        let name = base_model.unwrap_or(&model.name);
        list.is_some_and(|list| name == WILDCARD || list.find(name, |entry| entry.price.is_some()).is_some())
    }

    /// A wildcard's deployment as it is for one model.
    pub(super) fn for_model(&self, wildcard: &Deployment, model: &str) -> Deployment {
        let mut deployment = Deployment { group: model.to_owned(), ..wildcard.clone() };
        let field = |key| wildcard.target.get(key).and_then(Value::as_str).unwrap_or_default();
        if field("model") == WILDCARD {
            let prefix = wildcard.group.strip_suffix('*').filter(|prefix| prefix.ends_with('/'));
            let name = prefix.and_then(|prefix| model.strip_prefix(prefix)).unwrap_or(model).to_owned();
            set(&mut deployment.target, "model", Some(name.as_str()));
            let model = Model { vendor: wildcard.vendor, provider: field("provider").to_owned(), name, api: None };
            let known = catalog::Model::describe(self.list_of(&model), &model.name);
            deployment.task = known.task;
            deployment.is_for_text = known.is_for_text;
            let is_unlisted = field("price") == LIST_PRICE && !self.has_list_price(&model, None);
            // Its budget would be a second one, beside the wildcard's.
            if let Some(fields) = deployment.target.as_object_mut() {
                fields.retain(|key, _| key != "budget" && !(key == "price" && is_unlisted));
            }
        }
        deployment
    }
}

/// LiteLLM puts what the `*` of a group's name matched in the place of the model's `*`.
fn passed_model(group: &str, model: &str) -> Result<String, SkipReason> {
    let prefix = group.strip_suffix('*');
    if prefix.unwrap_or(group).contains('*') {
        return Err("a route's name can have a * only at its end".to_owned());
    }
    match prefix {
        _ if !model.contains('*') => Ok(model.to_owned()),
        Some(prefix) if model == if prefix.ends_with('/') { WILDCARD } else { group } => Ok(WILDCARD.to_owned()),
        _ => Err("a target can pass a client's model through, but cannot rewrite it".to_owned()),
    }
}

/// In a conversation, LiteLLM's prices by the second or the image are for other things than ours.
fn own_price(section: &mut Section, task: Option<Task>) -> Option<Value> {
    let has_tokens =
        TOKEN_PRICES.iter().take(2).any(|(_, theirs)| section.fields.get(*theirs).and_then(number).is_some());
    let of_tokens = TOKEN_PRICES.into_iter().filter(|_| has_tokens).map(|(ours, theirs)| (ours, theirs, 1e6));
    let is_of_task = |name: &str| task.is_some_and(|task| Unit::of(task).unwrap_or(Unit::Request).label() == name);
    let mut price = json!({});
    for (ours, theirs, times) in of_tokens.chain(UNIT_PRICES.into_iter().filter(|(ours, ..)| is_of_task(ours))) {
        // Rounded to the nanodollar, so that 3e-06 does not become 2.9999999999999996.
        let written = section.take(theirs, number).map(|each| (each * times * 1e9).round() / 1e9);
        let other = price.get(ours).and_then(Value::as_f64);
        set(&mut price, ours, written.map(|written| written.max(other.unwrap_or(written))));
    }
    Some(price).filter(|price| *price != json!({}))
}

pub(super) fn timeouts(section: &mut Section, whole: &str) -> Option<Value> {
    let mut timeouts = json!({});
    for (ours, theirs) in [("response", whole), ("first_token", "stream_timeout")] {
        set(&mut timeouts, ours, section.number(theirs).map(|seconds| format!("{seconds}s")));
    }
    Some(timeouts).filter(|timeouts| *timeouts != json!({}))
}

pub(super) fn budget(section: &mut Section, [amount, period]: [&str; 2], has_prices: bool) -> Option<Value> {
    let usd = section.take(amount, number)?;
    let per = match section.text(period).as_deref() {
        Some("1d" | "24h" | "daily") => Ok("day"),
        Some("7d" | "1w" | "168h" | "weekly") => Ok("week"),
        Some("1mo" | "30d" | "monthly") => Ok("month"),
        _ => Err("a budget is for a UTC day, a week from Monday or a calendar month"),
    };
    let per = per.and_then(|per| has_prices.then_some(per).ok_or("a budget needs a price for each model under it"));
    per.inspect_err(|why| section.not_carried(amount, why)).ok().map(|per| json!({ "usd": usd, "per": per }))
}
