//! A target's own rates and budget, as one attempt meets them.

use super::notes::Note;
use crate::api::facts::Operation;
use crate::api::request::Request;
use crate::billing::{Demand, Denial, Reservation};
use crate::breaker::TargetHandle;
use crate::clock::Now;
use crate::exchange::context::EventContext;
use crate::provider::reason::Reason;
use crate::provider::usage::Usage;
use crate::store::StoreError;

/// Takes the attempt's estimate from the target's account, if it has one. The error says why the target is passed over.
pub(crate) fn reserve(
    target: &TargetHandle,
    request: &Request,
    cx: &mut EventContext,
) -> Result<Option<Reservation>, Box<Note>> {
    // Providers meter counts of tokens apart from answers, and charge nothing for them.
    let Some(limits) = target.config.limits.as_ref().filter(|_| request.operation() != Operation::CountTokens) else {
        return Ok(None);
    };
    let account = cx.worker.account(limits, &limits.name, None, cx.now);
    let demand = Demand::of(request, &target.config, &Usage::default());
    match account.admit_needing(demand.likely_cost, demand.to_hold(limits), cx.now) {
        Ok((Ok(reservation), _)) => Ok(Some(reservation)),
        Ok((Err(denial), _)) => Err(Box::new(note(target, denial, cx.now))),
        // An account too contended to be written must not take a healthy target away.
        Err(StoreError::Contended) => Ok(None),
        Err(StoreError::Unreadable) => {
            let detail = Some("the account of its limits cannot be read".to_owned());
            Err(Box::new(Note { detail, ..Note::new(target, Reason::Full) }))
        }
    }
}

fn note(target: &TargetHandle, denial: Denial, now: Now) -> Note {
    let (cause, wait) = match denial {
        Denial::Requests { wait } | Denial::Tokens { wait } => (Reason::RateLimit, wait),
        Denial::Budget { wait, .. } => (Reason::Quota, wait),
    };
    let detail = Some(format!("its {} is used up, or reserved by requests under way", denial.setting()));
    Note { cause: Some(cause), until: Some(now.ms + wait), detail, ..Note::new(target, Reason::Full) }
}
