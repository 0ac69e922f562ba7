//! The gateway's own errors.

use crate::api::bodies::error_body;
use crate::billing::{AccountState, Denial, Floor, Quote, Rates, Shortfall};
use crate::clock::Now;
use crate::config::{Api, Holder, Millis, usd_text};
use crate::store::StoreError;
use crate::syntax::http::Headers;
use crate::syntax::message::{Reply, excerpt, pair};
use crate::translate::skip::Skip;

const BRIEF_WAIT: Millis = 1_000;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
    pub retry_after: Option<Millis>,
    /// Tells the SDKs not to send it again by themselves.
    pub is_final: bool,
}

impl Refusal {
    pub(crate) fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), retry_after: None, is_final: false }
    }

    pub(crate) fn retry_after(self, wait: Millis) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    pub(crate) fn unknown_model(model: &str) -> Self {
        Self::new(404, "model_not_found", format!("No route is named {:?}; GET /v1/models lists them.", excerpt(model)))
    }

    pub(crate) fn unpriced(model: &str) -> Self {
        let name = excerpt(model);
        let message = format!("The gateway has no price for {name:?}, so it cannot count it against a budget.");
        Self::new(402, "model_not_priced", message)
    }

    pub(crate) fn untranslatable(skip: &Skip) -> Self {
        Self::new(400, skip.code(), format!("No target of the route can take this request: {skip}."))
    }

    pub(crate) fn overloaded() -> Self {
        Self::new(503, "overloaded", "The gateway holds too many requests at the moment.").retry_after(1_000)
    }

    pub(crate) fn stalled_upload() -> Self {
        Self::new(408, "upload_timeout", "The request's body made no progress for longer than timeouts.upload.")
    }

    pub(crate) fn misconfigured(problem: &str) -> Self {
        Self { is_final: true, ..Self::new(500, "misconfigured", problem) }
    }

    pub(crate) fn unreadable_history() -> Self {
        Self::misconfigured("A part of the history cannot be read; see the gateway's log.")
    }

    pub(crate) fn barred_route(holder: Holder, route: &str) -> Self {
        let message = match holder {
            Holder::Team(team) => format!("The team {team:?} may not use the route {route:?}."),
            _ => format!("This tenant may not use the route {route:?}."),
        };
        Self::new(403, "route_not_allowed", message)
    }

    /// The token rate has no room for a further call of a request that was admitted.
    pub(crate) fn lacks_tokens(account: &AccountState) -> Self {
        Self::cannot_pay(&format!("the {} tokens_per_minute", whose(account)))
    }

    pub(crate) fn cannot_pay(limit: &str) -> Self {
        Self::new(402, "cost_limit_exceeded", format!("Too little is left of {limit}."))
    }

    /// The account of the tenant or of its team has not admitted the request.
    pub(crate) fn denied(denial: Denial, account: &AccountState, quote: &Quote, now: Now) -> Self {
        let rate = |unit, wait| {
            let message = format!("The {} limit of {unit} per minute is used up.", whose(account));
            Self::new(429, "rate_limit_exceeded", message).retry_after(wait)
        };
        match denial {
            Denial::Requests { wait } => rate("requests", wait),
            Denial::Tokens { wait } => rate("tokens", wait),
            Denial::Budget { .. } => Self::over_budget(Shortfall::Spent, account, quote, now),
        }
    }

    pub(crate) fn over_budget(shortfall: Shortfall, account: &AccountState, quote: &Quote, now: Now) -> Self {
        let refusal = |message: String, wait| Self::new(402, "budget_exceeded", message).retry_after(wait);
        let whose = whose(account);
        let Some(budget) = account.limits().budget.filter(|_| shortfall != Shortfall::CutOff) else {
            let message =
                format!("The gateway cannot reach its fleet's Redis, and has used its part of the {whose} budget.");
            return refusal(message, BRIEF_WAIT);
        };
        let (account, reserved) = account.read(now);
        let spent = account.spent(budget.per, now);
        let left = budget.limit.saturating_sub(spent).saturating_sub(reserved);
        let needed = quote.needs(Floor::Least);
        let [limit, spent, reserved, left, needed] = [budget.limit, spent, reserved, left, needed].map(usd_text);
        let message = format!(
            "The {whose} budget has ${left} free, and this request may cost ${needed} or more. Of ${limit} a {}, \
             ${spent} is spent and ${reserved} is reserved by requests in flight.",
            budget.per.label()
        );
        refusal(message, if shortfall == Shortfall::Spent { budget.renews_in(now) } else { BRIEF_WAIT })
    }

    /// The account cannot be changed.
    pub(crate) fn of_account(error: StoreError, account: &AccountState) -> Self {
        match error {
            StoreError::Contended => Self::overloaded(),
            StoreError::Unreadable => Self::misconfigured(&format!(
                "The {} account cannot be read, so its limits cannot be kept; see the gateway's log.",
                whose(account)
            )),
        }
    }

    pub(crate) fn reply(&self, api: Api) -> Reply {
        let mut reply = Reply::json(self.status, error_body(api, self.status, self.code, &self.message));
        reply.headers.extend(self.retry_after.map(|wait| pair("retry-after", wait.div_ceil(1000).max(1).to_string())));
        if self.is_final {
            reply.headers.push(pair("x-should-retry", "false"));
        }
        // The SDKs never retry a 402 unasked, and a budget that is only reserved is soon free again.
        let is_brief = self.status == 402 && self.retry_after.is_some_and(|wait| wait <= BRIEF_WAIT);
        if is_brief {
            reply.headers.push(pair("x-should-retry", "true"));
        }
        reply
    }
}

fn whose(account: &AccountState) -> String {
    match account.limits().holder() {
        Holder::Team(team) => format!("team {team}'s"),
        _ => "tenant's".to_owned(),
    }
}

/// OpenAI's `x-ratelimit-*` headers.
pub(crate) fn rate_headers(rates: Rates) -> Headers {
    let mut headers = Vec::new();
    for (unit, reading) in [("requests", rates.requests), ("tokens", rates.tokens)] {
        let Some(reading) = reading else { continue };
        let reset = match reading.reset {
            short @ ..1000 => format!("{short}ms"),
            long => format!("{}s", long.div_ceil(1000)),
        };
        headers.push(pair(&format!("x-ratelimit-limit-{unit}"), reading.limit.to_string()));
        headers.push(pair(&format!("x-ratelimit-remaining-{unit}"), reading.remaining.to_string()));
        headers.push(pair(&format!("x-ratelimit-reset-{unit}"), reset));
    }
    headers
}
