//! Leaves out of an imported configuration what the gateway assumes anyway.

use crate::config::{Kind, Vendor};
use serde_json::{Map, Value, json};

use super::deployments::LIST_PRICE;
use super::section::set;

pub(super) fn shorten(
    providers: &mut Map<String, Value>,
    targets: &mut Map<String, Value>,
    routes: &mut Map<String, Value>,
) {
    providers.retain(|name, provider| !is_usual_vendor(name, provider));
    for target in targets.values_mut().filter_map(Value::as_object_mut) {
        target.retain(|key, value| key != "price" || value != LIST_PRICE);
    }
    for route in routes.values_mut() {
        let has_one_key = route.as_object().is_some_and(|fields| fields.len() == 1);
        if let Some(listed) = route.get("targets").filter(|_| has_one_key) {
            *route = listed.clone();
        }
    }
}

fn is_usual_vendor(name: &str, provider: &Value) -> bool {
    let Some(vendor) = Vendor::named(name) else { return false };
    let Some(kind) = provider.get("kind") else { return false };
    let has_its_kind = serde_json::from_value::<Kind>(kind.clone()).is_ok_and(|kind| kind == vendor.kind);
    let mut usual = json!({ "kind": kind, "base_url": vendor.base_url, "api_key_env": vendor.key_variable });
    set(&mut usual, "apis", vendor.only_apis.map(|apis| json!(apis)));
    has_its_kind && *provider == usual
}
