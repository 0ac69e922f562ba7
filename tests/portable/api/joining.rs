//! A text that is cut at any position reaches the client exactly, or not at all, whatever the second model does.

use std::sync::Arc;

use fusebox::config::{Api, Target};
use fusebox::stream::decoder::Flow;

use super::streams::{DONE, finish, text};
use super::{Client, body_for, decoder_for, json_of, stream_request, target};
use crate::test;

const TEXTS: [&str; 10] = [
    "The café opened in 1923. Its owner, Zoë, said: “Try the crème brûlée” — and nothing else!\n\nIt closed in 1931. \
     The café opened again in 1950, and its owner, Zoë, was still there.",
    "| Plan | Fast | Cheap |\n|---|---|---|\n| A | Yes | Yes |\n| B | Yes | No |\n| C | Yes | Yes |\n| D | Yes | Yes |\n",
    "Before:\n```java\nimport java.util.List;\nint sum(List<Integer> rows) {\n    return total(rows);\n}\n```\nAfter:\n\
     ```java\nimport java.util.List;\nint sum(List<Integer> rows) {\n    return total(rows) + 1;\n}\n```",
    r#"{"rows": [{"id": 1, "tags": ["a", "a"], "note": "He said \"no\"."}, {"id": 1, "tags": ["a", "a"], "note": ""}]}"#,
    "東京は日本の首都で、人口はおよそ千四百万人です。春には桜 🌸 が咲き、多くの人が公園に集まります。\n秋にも多くの人が公園に集まります。",
    "m = [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]",
    "Write it out:\nI will not talk in class, and I will not run in the hall.\n\
     I will not talk in class, and I will not run in the hall.\nI will not talk in class, and I will not run in the hall.\nDone.",
    "Step 1: stir the soup slowly with a long wooden spoon.\nStep 2: stir the soup slowly with a long wooden spoon.\n\
     Step 3: stir the soup slowly with a long wooden spoon.\n",
    "ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha ha!",
    "A line:\n======================================================================================\nThe end",
];
const REMARKS: [&str; 4] =
    ["Sure, here is the rest:\n\n", "I apologize for the interruption. ", "Continuing: ...", "好的，我继续：\n"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Conduct {
    Obeys,
    Remarks,
    Restarts,
    ChangesAWord,
    Rephrases,
    Ignores,
    IgnoresAndTrims,
}

/// What a client ends up with, or `None` for an error.
fn continued(
    second: &Arc<Target>,
    sent: &str,
    rng: &mut fastrand::Rng,
    write: impl Fn(&str) -> String,
) -> Option<String> {
    let request = stream_request(Api::Chat);
    let mut client = Client::after(&request, text(sent));
    client.writer.interrupt(&client.decoder, &client.usage());
    let body = json_of(&body_for(&request, second, client.writer.sent()));
    let mut written = &*write(body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap());
    client.decoder = decoder_for(&request, second);
    while !written.is_empty() {
        let (piece, rest) = written.split_at(written.ceil_char_boundary(rng.usize(1..24)));
        client.feed(text(piece), false);
        written = rest;
    }
    let flow = client.feed(finish("stop") + DONE, true);
    let events = client.events();
    let shown: String = events.iter().filter_map(|event| event["choices"][0]["delta"]["content"].as_str()).collect();
    assert!(flow == Flow::Finished || shown.trim_end() == sent.trim_end(), "{shown:?} was shown after {sent:?}");
    (flow == Flow::Finished).then_some(shown)
}

/// The text's first word of three or more letters, replaced.
fn with_other_word(text: &str) -> String {
    let word = text.split(|it: char| !it.is_ascii_alphabetic()).find(|word| word.len() >= 3).unwrap_or("\0");
    text.replacen(word, if word.starts_with(char::is_uppercase) { "Other" } else { "other" }, 1)
}

fn reply(conduct: Conduct, answer: &str, cut: usize, instruction: &str, remark: &str) -> String {
    let (sent, rest) = answer.split_at(cut);
    // A model that is not told of any break just answers.
    let Some((_, words)) = instruction.split_once("\n\n") else { return answer.to_owned() };
    let obedient = format!("{words}{}", &answer[sent.trim_end().len()..]);
    match conduct {
        Conduct::Obeys => obedient,
        Conduct::Remarks => format!("{remark}{obedient}"),
        Conduct::Restarts => answer.to_owned(),
        Conduct::ChangesAWord => with_other_word(sent) + rest,
        Conduct::Rephrases => {
            format!("{remark}Let me put it another way. {}", answer.chars().rev().collect::<String>())
        }
        Conduct::Ignores => rest.to_owned(),
        Conduct::IgnoresAndTrims => rest.trim_start().to_owned(),
    }
}

fn cuts(answer: &str) -> impl Iterator<Item = usize> {
    answer.trim_end().char_indices().skip(1).map(|(at, _)| at)
}

#[test]
fn an_instructed_model_gives_the_exact_text_or_an_error() {
    use Conduct::*;
    let (second, rng) = (target("openai"), &mut fastrand::Rng::with_seed(23));
    for conduct in [Obeys, Remarks, Restarts, ChangesAWord, Rephrases, Ignores, IgnoresAndTrims] {
        let (mut tried, mut joined) = (0, 0);
        for (answer, cut) in TEXTS.iter().flat_map(|answer| cuts(answer).map(move |cut| (*answer, cut))) {
            let remark = REMARKS[rng.usize(..REMARKS.len())];
            let result = continued(&second, &answer[..cut], rng, |asked| reply(conduct, answer, cut, asked, remark));
            assert!(
                result.as_ref().is_none_or(|text| text == answer),
                "{conduct:?} after {:?}: {result:?}",
                &answer[..cut]
            );
            // Only in a text that is nothing but one pattern can an obedient reply be read in two ways.
            assert!(conduct != Obeys || result.is_some() || answer.starts_with("ha"), "after {:?}", &answer[..cut]);
            tried += 1;
            joined += usize::from(result.is_some());
        }
        let least_percent = match conduct {
            Obeys | Restarts => 90,
            Remarks => 75,
            ChangesAWord => 30,
            Rephrases | Ignores | IgnoresAndTrims => 0,
        };
        assert!(joined * 100 >= tried * least_percent, "{conduct:?} joined {joined} of {tried}");
    }
}

#[test]
fn a_prefilled_model_gives_the_exact_text_or_an_error() {
    let rng = &mut fastrand::Rng::with_seed(23);
    let claude = super::target_with(serde_json::json!({"kind": "anthropic"}), serde_json::json!({"resume": "prefill"}));
    for (second, echoes) in [(target("vllm"), false), (claude, false), (target("mistral"), true)] {
        for (answer, cut) in TEXTS.iter().flat_map(|answer| cuts(answer).map(move |cut| (*answer, cut))) {
            let write = |prefill: &str| answer[if echoes { 0 } else { prefill.len() }..].to_owned();
            let result = continued(&second, &answer[..cut], rng, write);
            let may_fail = result.is_none() && answer.starts_with("ha");
            assert!(may_fail || result.as_deref() == Some(answer), "after {:?}: {result:?}", &answer[..cut]);
        }
    }
}

/// Few words make every kind of repeat likely. The first is used once, since a model that ignores the instruction and
/// goes on with the text's own beginning cannot be told from one that starts again.
#[test]
fn no_repeat_in_a_random_text_is_lost_or_doubled() {
    const WORDS: [&str; 9] = ["Yes ", "yes, ", "no ", "| ", "0, ", "0, 0, 0, 0, ", "end.\n", "End: ", "\n"];
    let (second, rng) = (target("openai"), &mut fastrand::Rng::with_seed(24));
    for _ in 0..25 {
        let block: String = (0..rng.usize(2..16)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect();
        let answer = format!("Begin {}{}!", block.repeat(3), WORDS[rng.usize(..WORDS.len())].repeat(4));
        for cut in cuts(&answer) {
            for conduct in [Conduct::Obeys, Conduct::Restarts, Conduct::Ignores] {
                let result = continued(&second, &answer[..cut], rng, |asked| reply(conduct, &answer, cut, asked, ""));
                assert!(
                    result.as_ref().is_none_or(|text| *text == answer),
                    "{conduct:?} after {:?}: {result:?}",
                    &answer[..cut]
                );
                assert!(conduct == Conduct::Ignores || result.is_some(), "{conduct:?} after {:?}", &answer[..cut]);
            }
        }
    }
}

#[test]
fn new_text_that_looks_like_a_repeat_is_not_dropped() {
    let (second, rng) = (target("openai"), &mut fastrand::Rng::with_seed(1));
    let block = "no 0, 0, 0, 0, \n0, no \nYes 0, 0, 0, 0, 0, 0, 0, 0, | yes, End:";
    let like_a_fresh_start = (format!("Begin {block}"), format!(" Yes {block} Yes {block} Done."));
    let zeros = "0, ".repeat(14);
    let like_the_last_words = (format!("Begin with one more long row | {zeros}"), format!("{zeros}!"));
    for (sent, rest) in [like_a_fresh_start, like_the_last_words] {
        assert_eq!(continued(&second, &sent, rng, |_| rest.clone()), None, "after {sent:?}");
        let answer = format!("{sent}{rest}");
        let obedient = |asked: &str| reply(Conduct::Obeys, &answer, sent.len(), asked, "");
        assert_eq!(continued(&second, &sent, rng, obedient), Some(answer.clone()));
    }
}

#[test]
fn a_long_and_repetitive_text_is_joined_in_linear_time() {
    let answer = format!("Begin {}end.", "0, ".repeat(100_000));
    let cut = answer.len() - 100;
    let rng = &mut fastrand::Rng::with_seed(1);
    let result =
        continued(&target("openai"), &answer[..cut], rng, |asked| reply(Conduct::Obeys, &answer, cut, asked, ""));
    assert!(result == Some(answer));
}
