//! What each call of a request was billed, and what the request would have cost without its failover.

use std::sync::Arc;

use crate::billing::cost;
use crate::config::{NanoUsd, Target};
use crate::provider::extras::Extras;
use crate::provider::units::Units;
use crate::provider::usage::Usage;

pub(crate) struct Charge {
    pub target: Arc<Target>,
    pub usage: Usage,
    pub units: Option<Units>,
    /// `None` where it is unknown.
    pub cost: Option<NanoUsd>,
}

/// The position of the charge for the answer. A hedge's loser may have been charged after it.
pub(super) fn position_of_answer(charges: &[Charge], answerer: Option<&str>) -> Option<usize> {
    charges.iter().rposition(|charge| Some(charge.target.name.as_str()) == answerer)
}

/// All the charges, less the cost of the same answer from `first_choice`. `None` if any price is unknown.
pub(super) fn extra_cost(charges: &[Charge], answer: &Charge, first_choice: &Target, is_resumed: bool) -> Option<i64> {
    let paid = charges.iter().try_fold(0, |sum: NanoUsd, charge| Some(sum.saturating_add(charge.cost?)))?;
    let mut usage = answer.usage;
    if is_resumed {
        // A continuation's prompt holds the text so far, and its output is only the rest.
        let output = charges.iter().fold(0, |sum: u64, charge| sum.saturating_add(charge.usage.output));
        usage = Usage { output, ..charges.first()?.usage };
    }
    let usual = cost::billed(first_choice, &usage, &Extras { units: answer.units, ..Extras::default() })?;
    paid.checked_signed_diff(usual)
}
