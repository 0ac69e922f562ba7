//! What is wrong with the keys of a provider that has a ring of them.

use crate::config::Millis;
use crate::policy::incident::{AlertCondition, IncidentKind};
use crate::policy::{Now, Reason};
use crate::state::{KeyRing, KeyStatus};

/// A key that cannot be read or renewed, but still has its last value, raises an alert only after `grace`.
pub fn of_ring(provider: &str, ring: &KeyRing, grace: Millis, now: Now) -> Vec<AlertCondition> {
    let (mut bad, mut empty, mut opens_after) = (Vec::new(), Vec::new(), grace);
    for (position, status) in ring.statuses(None, now.ms).enumerate() {
        let key = if ring.is_pool() { format!("Key {position}") } else { "The key".to_owned() };
        let key = format!("{key} of provider {provider}");
        match (status.refusal(), &status) {
            (Some(Reason::Auth), _) => bad.push(format!("{key} is refused.")),
            (_, KeyStatus { problem: Some(problem), .. }) => {
                bad.push(format!("{key} is {}: {problem}.", if status.has_value() { "out of date" } else { "missing" }))
            }
            _ => {}
        }
        empty.extend((status.refusal() == Some(Reason::Quota)).then(|| format!("{key} is out of money or quota.")));
        if status.refusal() == Some(Reason::Auth) || (status.problem.is_some() && !status.has_value()) {
            opens_after = 0;
        }
    }
    let found = [(IncidentKind::BadKey, bad, opens_after), (IncidentKind::EmptyAccount, empty, 0)].into_iter();
    let condition = |(kind, sentences, after): (_, Vec<String>, _)| AlertCondition {
        kind,
        subject: provider.to_owned(),
        summary: sentences.join(" "),
        opens_after: Some(after),
    };
    found.filter(|(_, sentences, _)| !sentences.is_empty()).map(condition).collect()
}
