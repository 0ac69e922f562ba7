//! What the gateway relies on in every API's registration.

use std::collections::BTreeSet;

use fusebox::api::registry::{APIS, conversation_apis, protocol};
use fusebox::config::Api;
use fusebox::fit::check::{apis_to_check, check_request};
use serde_json::{Value, json};

use super::target_with;
use crate::test;

#[test]
fn the_apis_are_listed_in_the_order_of_their_names() {
    for (position, api) in APIS.into_iter().enumerate() {
        assert_eq!(api as usize, position);
    }
}

#[test]
fn each_api_that_is_translated_has_a_tag_of_its_own() {
    let letters: BTreeSet<char> = conversation_apis().map(|api| protocol(api).facts().tag_letter).collect();
    assert_eq!(letters.len(), conversation_apis().count());
    assert!(letters.iter().all(char::is_ascii_lowercase));
}

#[test]
fn each_api_can_be_checked_and_the_likeliest_is_tried_first() {
    let target = target_with(json!({"apis": APIS}), Value::Null);
    assert_eq!(
        apis_to_check(&target, &[]),
        [Api::Chat, Api::Messages, Api::Responses, Api::Embeddings, Api::Completions, Api::Gemini]
    );
    for api in APIS {
        let is_stream = check_request(api, true, &target).map(|(request, _)| request.is_stream());
        let expected = match api {
            Api::Speech | Api::Images => None,
            _ => Some(api != Api::Embeddings && api.task().is_none()),
        };
        assert_eq!(is_stream, expected, "{api:?}");
    }
}
