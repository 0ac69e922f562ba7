//! The endpoints that change something: forcing a breaker, and maintenance.

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::target_status::{MaintenanceReport, force_label};
use crate::breaker::{Force, Subject, TargetHandle};
use crate::clock::{Now, utc_text};
use crate::config::{LongSpan, is_model_name};
use crate::gateway::{Gateway, Refusal, Worker};
use crate::syntax::http::header;
use crate::syntax::message::{RequestHead, excerpt};

const LONGEST_REASON: usize = 200;

/// A name as it stands in the path.
#[derive(Clone, Copy)]
pub(super) enum Named<'p> {
    Provider(&'p str),
    Target(&'p str),
}

/// A misspelt `model` must not take the whole target out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForceQuery {
    model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MaintenanceQuery {
    model: Option<String>,
    reason: Option<String>,
    #[serde(rename = "for")]
    length: Option<LongSpan>,
}

pub(super) fn force(
    gateway: &Gateway,
    head: &RequestHead,
    (name, wanted): (&str, Option<Force>),
    now: Now,
) -> Result<Value, Refusal> {
    let ForceQuery { model } = query(head)?;
    let target = find_target(gateway, name, model.as_deref())?;
    if !target.force(wanted, now) {
        let message = "The breaker was being changed at the same time, or its target has too many models; try again.";
        return Err(Refusal::new(503, "overloaded", message));
    }
    let circuit = target.breaker(now.ms).circuit(now.ms).label();
    let mut report = json!({"target": target.config.name, "circuit_state": circuit, "forced": wanted.map(force_label)});
    if let Some((members, model)) = report.as_object_mut().zip(target.model()) {
        members.insert("model".to_owned(), model.into());
    }
    Ok(report)
}

/// `POST` begins or changes it, and `DELETE` ends it.
pub(super) fn maintain(
    gateway: &Gateway,
    head: &RequestHead,
    named: Named,
    worker: &Worker,
    now: Now,
) -> Result<Value, Refusal> {
    let has_length = header(head.headers, "content-length").is_some_and(|length| length != b"0");
    if has_length || header(head.headers, "transfer-encoding").is_some() {
        return Err(Refusal::invalid("This takes no body; write ?reason=TEXT&for=30m in the URL."));
    }
    let MaintenanceQuery { model, reason, length } = query(head)?;
    let targets = match named {
        Named::Target(name) => vec![find_target(gateway, name, model.as_deref())?],
        Named::Provider(_) if model.is_some() => {
            return Err(Refusal::invalid("A model needs a target, not a provider."));
        }
        Named::Provider(name) => targets_of(gateway, name),
    };
    let subject = match (named, targets.first()) {
        (Named::Target(_), Some(it)) => {
            it.model().map_or(Subject::Target(&it.config.name), |model| Subject::Model(&it.config.name, model))
        }
        (Named::Provider(_), Some(it)) => Subject::Provider(&it.config.provider.name),
        (Named::Provider(name) | Named::Target(name), None) => {
            let name = excerpt(&percent_decode_str(name).decode_utf8_lossy());
            let message = format!("No target has a provider named {name:?}; GET /fusebox/status lists them.");
            return Err(Refusal::new(404, "not_found", message));
        }
    };
    let is_written = match head.method {
        "DELETE" => end(subject, worker, now),
        _ => begin(subject, checked_reason(reason.as_deref())?, length, worker, now)?,
    };
    if !is_written {
        return Err(Refusal::new(
            503,
            "overloaded",
            "Maintenance was being changed at the same time, or too much of it is on record.",
        ));
    }
    let names = |is_wanted: fn(&TargetHandle, Now) -> bool| {
        Vec::from_iter(targets.iter().filter(|it| is_wanted(it, now)).map(|it| &it.config.name))
    };
    let all = worker.maintenance.read(now);
    Ok(json!({
        "maintenance": all.of(subject, now).map(MaintenanceReport::of),
        "out": names(|target, now| target.maintenance(now).is_some()),
        "in_service": names(|target, now| target.maintenance(now).is_none()),
        "routes_without_target": stranded_routes(gateway, now),
    }))
}

fn begin(subject: Subject, reason: &str, length: Option<LongSpan>, worker: &Worker, now: Now) -> Result<bool, Refusal> {
    if length.is_some_and(|length| length.0 == 0) {
        return Err(Refusal::invalid("Maintenance for no time takes nothing out; leave `for` out to set no end."));
    }
    let until = length.map(|length| now.unix_ms + length.0);
    let end = until.map(|until| format!(" until {}", utc_text(until))).unwrap_or_default();
    log::warn!("maintenance of {}{end}: {reason:?}", subject.key());
    Ok(worker.maintenance.begin(subject, reason, until, now))
}

fn end(subject: Subject, worker: &Worker, now: Now) -> bool {
    log::warn!("maintenance of {} ended by an operator", subject.key());
    worker.maintenance.lift(subject, now)
}

fn checked_reason(reason: Option<&str>) -> Result<&str, Refusal> {
    let is_fit = |text: &&str| (1..=LONGEST_REASON).contains(&text.chars().count()) && !text.contains(char::is_control);
    let message =
        || Refusal::invalid(format!("Maintenance needs a reason: one line of 1 to {LONGEST_REASON} characters."));
    reason.map(str::trim).filter(is_fit).ok_or_else(message)
}

/// The routes that maintenance has left with nothing.
fn stranded_routes(gateway: &Gateway, now: Now) -> Vec<&str> {
    let is_out = |name: &str| gateway.targets.get(name).is_some_and(|target| target.maintenance(now).is_some());
    let routes = gateway.config.routes.values();
    routes.filter(|route| route.targets.iter().all(|it| is_out(&it.target.name))).map(|route| &*route.name).collect()
}

fn query<Q: DeserializeOwned>(head: &RequestHead) -> Result<Q, Refusal> {
    let read = serde_urlencoded::from_str(head.query.unwrap_or_default());
    read.map_err(|error| Refusal::invalid(format!("The query cannot be read: {}.", excerpt(&error.to_string()))))
}

fn targets_of(gateway: &Gateway, encoded_provider: &str) -> Vec<TargetHandle> {
    let name = percent_decode_str(encoded_provider).decode_utf8_lossy();
    gateway.targets.values().filter(|target| target.config.provider.name == name).cloned().collect()
}

fn find_target(gateway: &Gateway, encoded_name: &str, model: Option<&str>) -> Result<TargetHandle, Refusal> {
    let name = percent_decode_str(encoded_name).decode_utf8_lossy();
    let target = gateway.targets.get(&*name).ok_or_else(|| {
        Refusal::new(404, "not_found", format!("No target is named {:?}; GET /v1/metrics lists them.", excerpt(&name)))
    })?;
    match model.map(str::trim) {
        None => Ok(target.clone()),
        Some(_) if !target.config.passes_model => {
            Err(Refusal::invalid(format!("The target {name:?} has only one model, so leave `model` out.")))
        }
        Some(model) if is_model_name(model) => Ok(target.for_model(model)),
        Some(model) => Err(Refusal::invalid(format!("{:?} is not the name of a model.", excerpt(model)))),
    }
}
