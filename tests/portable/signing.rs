//! The assertion that a Google service account trades for a token.

use std::cell::RefCell;

use fusebox::provider::tokens::{Entropy, ServiceAccount};
use serde_json::Value;

use crate::test;

const ACCOUNT: &str = include_str!("signing.json");

fn assertion(mut entropy: Entropy) -> Result<String, &'static str> {
    ServiceAccount::parse(ACCOUNT)?.assertion("https://tokens.example/token", 1_790_000_000, &mut entropy)
}

#[test]
fn the_signature_is_openssls_whatever_blinds_it() {
    let known: Value = serde_json::from_str(ACCOUNT).unwrap();
    for seed in [1, 2] {
        let rng = RefCell::new(fastrand::Rng::with_seed(seed));
        let entropy = Entropy::new(move || Some(rng.borrow_mut().u64(..)));
        assert_eq!(assertion(entropy).unwrap(), known["assertion"]);
    }
}

#[test]
fn nothing_is_signed_without_blinding() {
    assert!(assertion(Entropy::new(|| None)).unwrap_err().contains("no random numbers"));
}
