//! The state file: it is refused with a message, or it is written back whole, and no merge loses any of it.

#![no_main]

use fusebox::saved_state::SavedState;

const EMPTY: &[u8] = br#"{"format":1,"totals":{"since":0,"sums":{}},"accounts":{},"unlisted":{},"forced":{}}"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let state = match SavedState::parse(input) {
        Ok(state) => state,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert_eq!(SavedState::parse(&serde_json::to_vec_pretty(&state).unwrap()).unwrap(), state);

    let mut merged = state.clone();
    merged.add_growth(&state, &state);
    merged.keep_missing_from(&state);
    merged.keep_all_from(&state);
    assert_eq!(merged, state, "a merge with itself changed it");

    let empty = SavedState::parse(EMPTY).unwrap();
    let mut next = empty.clone();
    next.keep_missing_from(&state);
    let [kept, saved] = [&next, &state].map(|it| serde_json::to_value(it).unwrap());
    for spend in ["/accounts", "/unlisted", "/totals/sums"] {
        assert_eq!(kept.pointer(spend), saved.pointer(spend));
    }
    // Absurd amounts must saturate.
    next.add_growth(&empty, &state);
});
