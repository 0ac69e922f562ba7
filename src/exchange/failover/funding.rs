//! What pays for one attempt: the request's cost limit, the limits of its tenant and team, and its target's own.

use std::rc::Rc;

use super::notes::Note;
use crate::billing::{
    AccountState, Claim, Demand, Denial, Estimate, Floor, Grant, Quote, Reservation, Shortfall, Turn,
};
use crate::breaker::TargetHandle;
use crate::clock::Now;
use crate::config::{Holder, Millis, NanoUsd, Target};
use crate::exchange::bill::Bill;
use crate::exchange::context::EventContext;
use crate::exchange::request::ClientRequest;
use crate::fit::output::OutputCap;
use crate::gateway::Refusal;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::store::StoreError;

/// What one attempt holds until its usage is known.
#[derive(Default)]
pub(crate) struct Funding {
    pub cap: Option<OutputCap>,
    /// The most that it can cost, where any limit asks for that.
    pub most_cost: NanoUsd,
    /// How much more than its estimate its prompt may cost.
    pub doubt: NanoUsd,
    claims: Vec<Claim>,
    /// In the target's own limits.
    reservation: Option<Reservation>,
}

impl Funding {
    /// Only the first call of this or of `cancel` has any effect.
    pub(crate) fn settle(&mut self, tokens: u64, cost: NanoUsd, now: Now) {
        self.claims.clear();
        if let Some(reservation) = self.reservation.take() {
            reservation.settle(tokens, cost, now);
        }
    }

    /// The target was never called.
    pub(crate) fn cancel(&mut self, now: Now) {
        self.claims.clear();
        if let Some(reservation) = self.reservation.take() {
            reservation.cancel(now);
        }
    }
}

/// Why an attempt cannot be paid for.
pub(crate) enum Unfunded {
    /// Other calls have reserved what it needs of this account's budget.
    Wait(Rc<AccountState>),
    /// The request's own limits or its caller's refuse it.
    ByCaller(Refusal),
    ByTarget(Box<Note>),
}

/// What an attempt can put up with.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub may_wait: bool,
    /// If it has waited already.
    pub turn: Option<Turn>,
    pub is_last_target: bool,
}

pub(crate) struct Payer<'a> {
    pub request: &'a ClientRequest,
    pub bill: &'a mut Bill,
    /// For a continuation: the text that it is sent, as input, and need not write again, as output.
    pub written: Option<Usage>,
    /// For a hedge: the target that is being raced, and the most that its attempt can cost.
    pub rival: Option<(&'a Target, NanoUsd)>,
}

impl Payer<'_> {
    pub(super) fn fund(
        &mut self,
        target: &TargetHandle,
        terms: Terms,
        cx: &mut EventContext,
    ) -> Result<Funding, Unfunded> {
        let request = self.request;
        let mut funding = Funding::default();
        // Providers meter counts of tokens apart from answers, and charge nothing for them.
        if request.is_count() {
            return Ok(funding);
        }
        let limits = target.config.limits.as_ref();
        let has_budget = request.head.tenant.iter().chain(limits).any(|limits| limits.is_under_budget());
        let needs_quote = has_budget || request.head.max_cost.is_some();
        let quote = needs_quote.then(|| Quote::of(&request.body, &target.config, &self.written())).flatten();
        // Its price may be for another API's unit.
        if has_budget && quote.is_none() {
            return Err(Unfunded::ByCaller(Refusal::unpriced(&target.config.model)));
        }
        let mut quote = quote.unwrap_or_default();
        self.keep_within_max_cost(&mut funding, &mut quote)?;
        for account in self.bill.accounts() {
            self.claim_from_caller(&mut funding, &mut quote, account, terms, cx.now)?;
        }
        self.reserve_tokens(&target.config, cx.now).map_err(Unfunded::ByCaller)?;
        if let Some(limits) = limits {
            let account = cx.worker.account(limits, &limits.name, None, cx.now);
            self.take_from_target(&mut funding, &mut quote, (target, &account), terms, cx.now)?;
        }
        funding.most_cost = quote.at_limit();
        funding.doubt = quote.doubt;
        Ok(funding)
    }

    fn written(&self) -> Usage {
        self.written.unwrap_or_default()
    }

    /// A hedge is only worth making with the usual room for its answer.
    fn floor(&self) -> Floor {
        if self.rival.is_some() { Floor::Usual } else { Floor::Least }
    }

    fn apply(&self, grant: Grant, setting: &'static str, funding: &mut Funding, quote: &mut Quote) {
        if let Some(limit) = grant.output_limit {
            *quote = quote.limited_to(limit);
            // The request for a continuation takes off what has been written.
            funding.cap = Some(OutputCap { tokens: limit.saturating_add(self.written().output).max(1), setting });
        }
    }

    fn keep_within_max_cost(&self, funding: &mut Funding, quote: &mut Quote) -> Result<(), Unfunded> {
        const SETTING: &str = "max_cost_usd";
        let Some(most) = self.request.head.max_cost else { return Ok(()) };
        let taken = self.bill.most_cost().saturating_add(self.rival.map_or(0, |(_, cost)| cost));
        let grant = most.checked_sub(taken).and_then(|left| quote.all_of(left, most, self.floor()));
        self.apply(grant.ok_or_else(|| Unfunded::ByCaller(Refusal::cannot_pay(SETTING)))?, SETTING, funding, quote);
        Ok(())
    }

    fn claim_from_caller(
        &self,
        funding: &mut Funding,
        quote: &mut Quote,
        account: &Rc<AccountState>,
        terms: Terms,
        now: Now,
    ) -> Result<(), Unfunded> {
        let setting = if matches!(account.limits().holder(), Holder::Team(_)) { "team_budget" } else { "budget" };
        match self.claim(account, quote, self.floor(), terms, now) {
            Ok(Ok(claim)) => self.keep(claim, setting, funding, quote),
            Ok(Err(Shortfall::Reserved)) | Err(StoreError::Contended) if terms.may_wait => {
                return Err(Unfunded::Wait(Rc::clone(account)));
            }
            Ok(Err(shortfall)) => return Err(Unfunded::ByCaller(Refusal::over_budget(shortfall, account, quote, now))),
            Err(error) => return Err(Unfunded::ByCaller(Refusal::of_account(error, account))),
        }
        Ok(())
    }

    /// A call that `may_wait` takes its turn, and takes less than its usual output only if waiting would bring no more.
    fn claim(
        &self,
        account: &Rc<AccountState>,
        quote: &Quote,
        floor: Floor,
        Terms { may_wait, turn, .. }: Terms,
        now: Now,
    ) -> Result<Result<Option<Claim>, Shortfall>, StoreError> {
        if may_wait && !quote.is_free() && account.has_waiter_ahead_of(turn) {
            return Ok(Err(Shortfall::Reserved));
        }
        match account.claim(quote, Floor::Usual, now)? {
            Err(Shortfall::Reserved) if may_wait => Ok(Err(Shortfall::Reserved)),
            Err(_) if floor == Floor::Least => account.claim(quote, floor, now),
            decision => Ok(decision),
        }
    }

    fn keep(&self, claim: Option<Claim>, setting: &'static str, funding: &mut Funding, quote: &mut Quote) {
        if let Some(claim) = claim {
            self.apply(claim.grant, setting, funding, quote);
            funding.claims.push(claim);
        }
    }

    /// An ordinary failover is covered by what the request took on admission.
    fn reserve_tokens(&mut self, target: &Target, now: Now) -> Result<(), Refusal> {
        let request = self.request;
        let has_rate = request.head.tenant.as_ref().is_some_and(|tenant| tenant.is_under_token_rate());
        if !has_rate || (self.written.is_none() && self.rival.is_none()) {
            return Ok(());
        }
        let call = Demand::of(&request.body, target, &self.written());
        let rival = self.rival.map(|(rival, _)| Demand::of(&request.body, rival, &Usage::default()));
        self.bill.reserve_tokens(call, rival.unwrap_or_default(), now)
    }

    /// While another target is left, the request goes there rather than wait or have a short answer.
    fn take_from_target(
        &self,
        funding: &mut Funding,
        quote: &mut Quote,
        (target, account): (&TargetHandle, &Rc<AccountState>),
        terms: Terms,
        now: Now,
    ) -> Result<(), Unfunded> {
        let limits = account.limits();
        let may_wait = terms.may_wait && terms.is_last_target;
        let floor = if terms.is_last_target { self.floor() } else { Floor::Usual };
        match self.claim(account, quote, floor, Terms { may_wait, ..terms }, now) {
            Ok(Ok(claim)) => self.keep(claim, "target_budget", funding, quote),
            Ok(Err(Shortfall::Reserved)) | Err(StoreError::Contended) if may_wait => {
                return Err(Unfunded::Wait(Rc::clone(account)));
            }
            Err(StoreError::Unreadable) => return Err(unreadable(target)),
            refused => {
                let budget = limits.budget.filter(|_| matches!(refused, Ok(Err(Shortfall::Spent))));
                let wait = budget.map_or(SOON, |budget| budget.renews_in(now));
                return Err(passed_over(target, Denial::Budget { wait }, now));
            }
        }
        let demand = Demand::of(&self.request.body, &target.config, &self.written());
        let estimate =
            Estimate { input_tokens: demand.input_tokens, tokens: demand.tokens_to_hold(limits), quote: *quote };
        funding.reservation = match account.admit(estimate, now) {
            Ok((decision, _)) => Some(decision.map_err(|denial| passed_over(target, denial, now))?),
            // An account too contended to be written must not take a healthy target away.
            Err(StoreError::Contended) => Some(account.unmetered()),
            Err(StoreError::Unreadable) => return Err(unreadable(target)),
        };
        Ok(())
    }
}

/// When to come back for a budget that is only reserved.
const SOON: Millis = 1_000;

fn unreadable(target: &TargetHandle) -> Unfunded {
    let detail = Some("the account of its limits cannot be read".to_owned());
    Unfunded::ByTarget(Box::new(Note { detail, ..Note::new(target, Reason::Full) }))
}

fn passed_over(target: &TargetHandle, denial: Denial, now: Now) -> Unfunded {
    let (cause, wait) = match denial {
        Denial::Requests { wait } | Denial::Tokens { wait } => (Reason::RateLimit, wait),
        Denial::Budget { wait } => (Reason::Quota, wait),
    };
    let detail = Some(format!("its {} is used up, or reserved by requests under way", denial.setting()));
    let note = Note { cause: Some(cause), until: Some(now.ms + wait), detail, ..Note::new(target, Reason::Full) };
    Unfunded::ByTarget(Box::new(note))
}
