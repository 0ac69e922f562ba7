//! A token service's reply. Input: a digit for the status, and a body.

#![no_main]

use fusebox::provider::tokens::token_in;
use fusebox::syntax::message::Reply;

const STATUSES: [u16; 4] = [200, 400, 401, 500];
const DAY: u64 = 86_400_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [status, body @ ..] = input else { return };
    let status = STATUSES[usize::from(*status) % STATUSES.len()];
    match token_in(Some(&Reply { status, headers: Vec::new(), body: body.to_vec() })) {
        Ok((token, life)) => {
            assert!(status == 200 && life <= DAY);
            assert!(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()), "unfit for a header");
        }
        // The service's words may quote the secret, so only short codes are repeated.
        Err(problem) => {
            assert!(problem.len() <= 128 && !problem.contains("SECRET") && !problem.contains(char::is_control))
        }
    }
});
