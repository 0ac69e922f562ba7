//! What the configuration and the catalog say of each target.

use fusebox::catalog::{Ability, List};
use fusebox::config::{Config, Price, Target, usd_text};

use crate::cli::io::table;
use crate::cli::models::retirement::is_retired;

const HEADER: [&str; 7] = ["target", "model", "$/M in, out", "window", "output", "lacks", "retires"];
/// Up to this, a suggestion misleads more often than it helps.
const LEAST_LIKENESS: f64 = 0.8;

pub fn describe(config: &Config) -> String {
    let targets = || config.targets.values().map(|target| &**target);
    let hints: String = targets().filter_map(hint).collect();
    format!("{}\n{hints}\n", table(&HEADER, targets().map(row)))
}

fn row(target: &Target) -> Vec<String> {
    let tokens = |count: Option<u64>| match count {
        Some(count) => count.to_string(),
        None if target.passes_model || target.catalog.embeds || target.task().is_some() => "-".to_owned(),
        None => "unknown".to_owned(),
    };
    vec![
        target.name.clone(),
        model(target),
        price(target),
        tokens(target.context_window.or(target.catalog.context_window)),
        tokens(target.output_limit.or(target.catalog.output_limit)),
        lacks(target),
        end(target),
    ]
}

fn model(target: &Target) -> String {
    match &target.base_model {
        _ if target.passes_model => "by the client's model".to_owned(),
        Some(base) => format!("{} ({base})", target.model),
        None => target.model.clone(),
    }
}

fn price(target: &Target) -> String {
    let Some(price) = target.price else {
        let is_by_model = target.passes_model && target.provider.models().is_some();
        return if is_by_model { "-" } else { "unknown" }.to_owned();
    };
    let doubt = if target.is_price_estimated { " estimated" } else { "" };
    let of_tokens = format!("{}, {}", usd_text(price.input), usd_text(price.output));
    match target.unit_price().map(|(unit, each)| format!("{} {}", usd_text(each), unit.label())) {
        Some(of_unit) if price == Price::default() => format!("{of_unit}{doubt}"),
        Some(of_unit) => format!("{of_tokens} and {of_unit}{doubt}"),
        None => format!("{of_tokens}{doubt}"),
    }
}

fn lacks(target: &Target) -> String {
    let lacking = Ability::CONFIGURABLE.into_iter().filter(|ability| target.all_lacks().contains(*ability));
    let labels: Vec<_> = lacking.map(Ability::label).collect();
    if labels.is_empty() || target.task().is_some() { "-".to_owned() } else { labels.join(", ") }
}

fn end(target: &Target) -> String {
    match target.catalog.retires {
        Some(_) if is_retired(&target.catalog) => "retired".to_owned(),
        day => day.unwrap_or("-").to_owned(),
    }
}

fn hint(target: &Target) -> Option<String> {
    if target.passes_model || target.catalog.is_listed {
        return None;
    }
    let advice = match target.provider.models().and_then(|list| near_name(list, &target.model)) {
        Some(name) => format!("did you mean {name}? If it is an alias, set base_model"),
        None => "if it is another name for a known model, set base_model".to_owned(),
    };
    Some(format!("{}: not in the catalog; {advice}\n", target.name))
}

fn near_name(list: &List, model: &str) -> Option<&'static str> {
    let model = model.to_ascii_lowercase();
    let rated = list.entries().map(|(name, _)| (strsim::normalized_damerau_levenshtein(&model, name), name));
    let alike = rated.filter(|(likeness, _)| *likeness > LEAST_LIKENESS);
    alike.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}
