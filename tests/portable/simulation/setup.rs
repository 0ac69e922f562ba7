//! The configuration that the simulation runs, in each placement.

use std::collections::BTreeMap;

use fusebox::config::{Config, Placement, Rendered};
use serde_json::json;

use crate::api::merged;

pub const BUDGET: u64 = 5_000_000;
pub const CAPS: [(&str, usize); 2] = [("a", 3), ("b", 2)];
pub const PROBES: usize = 2;
pub const TENANTS: [&str; 2] = ["rich", "poor"];

/// The Envoy configuration around the filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    Full,
    DroppedInWithListeners,
    DroppedIn,
    /// Dropped in by hand, with no word from `fusebox render`.
    Unrendered,
}

impl Setup {
    pub const ALL: [Self; 4] = [Self::Full, Self::DroppedInWithListeners, Self::DroppedIn, Self::Unrendered];

    /// Whether a provider's reset or silence after its headers can be hidden from the client.
    pub fn rescues_every_fault(self) -> bool {
        matches!(self, Self::Full | Self::DroppedInWithListeners)
    }

    /// One that is written by hand has nowhere to keep spend.
    pub fn has_budget(self) -> bool {
        self != Self::Unrendered
    }

    pub fn plugin_json(self) -> String {
        let caps = BTreeMap::from(CAPS);
        let price = json!({"input": 1, "output": 2});
        let target = |name| {
            let cap = caps.get(name).map(|cap| json!({"max_concurrency": cap}));
            merged(json!({"provider": "p", "price": price}), json!(cap))
        };
        let all = ["a", "b", "c"];
        let mut document = json!({
            "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}},
            "targets": {"a": target("a"), "b": target("b"), "c": target("c")},
            "routes": {
                "plain": {"targets": all},
                "patient": {"targets": all, "spill_after": "300ms", "strategy": "least_busy", "weights": {"a": 1, "b": 1}},
                "hedged": {"targets": all, "hedge_after": "100ms", "hedge_share": 0.5},
                "narrow": {"targets": ["a"], "queue": {"size": 4, "timeout": "1s"}, "deadline": "4s"},
            },
            "breaker": {"failure_threshold": 2, "recovery_timeout": "400ms", "max_recovery_timeout": "1s",
                        "jitter": "100ms", "half_open_max_calls": PROBES},
            "timeouts": {"first_token": "1s", "idle": "1s", "response": "2s"},
            "tenants": {
                "rich": {"key_env": "rich"},
                "poor": {"key_env": "poor"},
            },
        });
        if self.has_budget() {
            document["tenants"]["poor"]["budget"] = json!({"usd": 0.005, "per": "month"});
        }
        let config = Config::parse(document.to_string().as_bytes()).unwrap();
        document["rendered"] = json!(match self {
            Self::Full => Some(rendered(&config, Placement::Full, true)),
            Self::DroppedInWithListeners => Some(rendered(&config, Placement::DropIn, true)),
            Self::DroppedIn => Some(rendered(&config, Placement::DropIn, false)),
            Self::Unrendered => None,
        });
        document.to_string()
    }
}

pub fn rendered(config: &Config, placement: Placement, listeners: bool) -> Rendered {
    let mut rendered = Rendered::new(config, placement, listeners);
    rendered.forgets_spend = true;
    rendered
}
