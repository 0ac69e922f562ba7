//! Bounds the work of mending one prompt, so that no request holds a worker for long.

use memchr::memchr2_iter;

use super::classes::PROMPT_FIELDS;
use crate::syntax::fields::Fields;

/// A pass takes up to a third of a microsecond for each unit of a prompt's weight, and one refusal repeats it up to five
/// times. The history of a million tokens weighs about 250,000.
const MOST_WEIGHT: usize = 500_000;
const BYTES_PER_UNIT: usize = 128;

/// The passes over the prompt that have been made.
#[derive(Clone, Copy, Default)]
pub(super) struct Passes {
    made: usize,
    weight: Option<usize>,
}

impl Passes {
    /// Counts one more, if it is allowed.
    pub(super) fn take(&mut self, fields: &Fields) -> bool {
        let wanted = self.made + 1;
        let parts = || PROMPT_FIELDS.iter().map(|name| fields.get(name).raw().as_bytes());
        // No prompt weighs more than twice its size, which spares a small one the weighing.
        let is_small = || parts().map(<[u8]>::len).sum::<usize>().saturating_mul(2 * wanted) <= MOST_WEIGHT;
        let mut weight = || *self.weight.get_or_insert_with(|| parts().map(weight_of).sum());
        let is_allowed = is_small() || weight().saturating_mul(wanted) <= MOST_WEIGHT;
        if is_allowed {
            self.made = wanted;
        }
        is_allowed
    }
}

/// Reading JSON is slow at each string and each escape, and fast in between.
fn weight_of(json: &[u8]) -> usize {
    memchr2_iter(b'"', b'\\', json).count() + json.len() / BYTES_PER_UNIT
}
