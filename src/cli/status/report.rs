//! What the command reads of `/fusebox/status`.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct StatusView {
    pub status: String,
    pub uptime_seconds: u64,
    pub total_requests: u64,
    pub total_errors: u64,
    pub waiting: u64,
    pub targets: Vec<TargetView>,
    pub routes: Vec<RouteView>,
    pub costs: CostsView,
    pub changes: Vec<ChangeView>,
    pub incidents: Vec<AlertView>,
    pub fleet: Option<FleetView>,
    pub headline: String,
    pub findings: Vec<FindingView>,
    pub findings_left_out: u64,
    pub incident_history: Vec<IncidentView>,
}

#[derive(Deserialize)]
pub struct FleetView {
    pub state: String,
    pub instances: u64,
}

/// Also an incident's cause.
#[derive(Deserialize)]
pub struct FindingView {
    pub subject: String,
    pub text: String,
    pub words: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LevelView {
    Down,
    Degraded,
    Notice,
    Healthy,
}

#[derive(Deserialize)]
pub struct TargetView {
    pub name: String,
    pub state: String,
    pub health: LevelView,
    pub next_probe_ms: Option<u64>,
    pub requests: u64,
    pub errors: u64,
    pub avg_latency_ms: f64,
    pub in_flight: u64,
    pub last_error: Option<ErrorView>,
    pub keys: Vec<KeyView>,
    pub last_heard_ms_ago: Option<u64>,
    pub models: Vec<ModelView>,
}

#[derive(Deserialize)]
pub struct ModelView {
    pub name: String,
    pub state: String,
    pub next_probe_ms: Option<u64>,
    pub last_heard_ms_ago: Option<u64>,
}

#[derive(Deserialize)]
pub struct ErrorView {
    pub time: String,
    pub reason: String,
    pub status: Option<u16>,
    pub message: Option<String>,
    pub request_id: Option<String>,
}

#[derive(Deserialize)]
pub struct KeyView {
    pub position: usize,
    pub state: String,
    pub problem: Option<String>,
}

#[derive(Deserialize)]
pub struct RouteView {
    pub name: String,
    pub apis: Vec<ApiView>,
}

#[derive(Deserialize)]
pub struct ApiView {
    pub api: Option<String>,
    pub health: LevelView,
    pub usable: Vec<String>,
    pub answered_by: BTreeMap<String, u64>,
    pub last_minute: CountsView,
    pub awaiting_output: u64,
}

#[derive(Deserialize)]
pub struct CountsView {
    pub answered: u64,
    pub failed_over: u64,
    pub refused: u64,
    pub unanswered: u64,
    pub abandoned: u64,
}

#[derive(Deserialize)]
pub struct CostsView {
    pub total_cost_usd: f64,
    pub savings_usd: f64,
    pub is_known: bool,
    pub by_model: BTreeMap<String, ModelCostView>,
    pub by_tenant: BTreeMap<String, TenantView>,
    pub by_team: BTreeMap<String, TeamView>,
}

#[derive(Deserialize)]
pub struct TeamView {
    pub spent_this_month_usd: f64,
    pub budget: Option<BudgetView>,
}

#[derive(Deserialize)]
pub struct ModelCostView {
    pub total_cost_usd: Option<f64>,
}

#[derive(Deserialize)]
pub struct TenantView {
    pub total_cost_usd: f64,
    pub budget: Option<BudgetView>,
}

#[derive(Deserialize)]
pub struct BudgetView {
    pub usd: f64,
    pub per: String,
    pub spent_usd: f64,
}

#[derive(Deserialize)]
pub struct ChangeView {
    pub time: String,
    pub target: String,
    pub change: String,
}

#[derive(Deserialize)]
pub struct AlertView {
    pub since: String,
    pub age_ms: u64,
    pub severity: String,
    pub summary: String,
}

#[derive(Deserialize)]
pub struct IncidentView {
    pub started: String,
    pub ended: Option<String>,
    pub duration_ms: u64,
    pub causes: Vec<FindingView>,
    pub causes_left_out: u64,
    pub effect: String,
    pub tenants: Vec<TouchedView>,
    pub extra_cost_usd: Option<f64>,
}

#[derive(Deserialize)]
pub struct TouchedView {
    pub name: String,
}
