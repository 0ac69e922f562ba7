//! A budget and `max_cost_usd` hold, whatever is asked and however much the model would write.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fusebox::config::usd_text;
use serde_json::{Value, json};

use super::provider::{self, ANSWER};
use super::scenario::{Act, Answered, Scenario, refusal};
use super::stream::Part;
use crate::api::merged;
use crate::test;

const DOLLAR: u64 = 1_000_000_000;
/// In billionths of a dollar for each token.
const INPUT: u64 = 5_000;
const OUTPUT: u64 = 25_000;
const PATIENCE: u64 = 600_000;

/// By request, what the providers have billed.
type Invoices = Rc<RefCell<BTreeMap<u64, u64>>>;

fn daily(usd: f64) -> Value {
    json!({"budget": {"usd": usd, "per": "day"}})
}

/// The tenant `team` has these `limits`. Both targets are at $5 and $25, and write as much as each request's `metadata`
/// says that they would like to, within its limit.
fn market(limits: Value, more: Value) -> (Scenario, Invoices) {
    let target = json!({"price": {"input": 5, "output": 25}});
    let base =
        json!({"tenants": {"team": merged(json!({"key_env": "team"}), limits)}, "targets": {"a": target, "b": target}});
    let mut scenario = Scenario::with([base, more]);
    let invoices = Invoices::default();
    for name in ["a", "b"] {
        let invoices = Rc::clone(&invoices);
        scenario.script(name, move |body| bill(body, name, &invoices));
    }
    (scenario, invoices)
}

fn bill(body: &Value, target: &str, invoices: &Invoices) -> Act {
    let wish = &body["metadata"];
    let count = |value: &Value| value.as_u64().filter(|count| *count > 0);
    if wish["fault"] == "refuse" && target == "a" {
        return refusal(500, "down");
    }
    let limit = count(&body["max_completion_tokens"]).or(count(&body["max_tokens"])).unwrap_or(u64::MAX);
    let output = count(&wish["writes"]).unwrap_or(1).min(limit) * count(&body["n"]).unwrap_or(1);
    // A digit is a token of its own.
    let prompt = body["messages"][0]["content"].as_str().unwrap();
    let input = if prompt.starts_with('7') { prompt.len() } else { prompt.len().div_ceil(4) } as u64;
    let mut parts = provider::answer(body, ANSWER, &json!({"prompt_tokens": input, "completion_tokens": output}));
    let mut cost = input * INPUT + output * OUTPUT;
    if wish["fault"] == "break" && target == "a" && body["stream"] == true {
        parts.truncate(4);
        parts.push(Part::Reset);
        cost = input * INPUT + 2 * OUTPUT;
    }
    *invoices.borrow_mut().entry(wish["number"].as_u64().unwrap_or(0)).or_default() += cost;
    let delay = wish["takes"].as_u64().unwrap_or(50);
    Act::Send(parts.into_iter().map(|part| (delay, part)).collect())
}

fn asking(writes: u64, more: Value) -> Value {
    merged(json!({"user": "team", "metadata": {"writes": writes, "takes": 2_000}}), more)
}

fn at_once(scenario: &mut Scenario, requests: impl IntoIterator<Item = Value>) -> Vec<Answered> {
    let numbers: Vec<usize> = requests.into_iter().map(|request| scenario.send(request, PATIENCE)).collect();
    numbers.into_iter().map(|number| scenario.response_to(number)).collect()
}

fn total(invoices: &Invoices) -> u64 {
    invoices.borrow().values().sum()
}

fn any_request(number: u64, rng: &mut fastrand::Rng) -> Value {
    let mut pick = |choices: &[Value]| choices[rng.u64(..choices.len() as u64) as usize].clone();
    let size = pick(&[json!(1), json!(1), json!(400), json!(4_000)]).as_u64().unwrap() as usize;
    let prompt = pick(&[json!("word "), json!("70914")]).as_str().unwrap().repeat(size);
    let limit = pick(&[json!(null), json!(null), json!(-1), json!(0), json!(100), json!(8_000), json!(128_000)]);
    let name = pick(&[json!("max_tokens"), json!("max_completion_tokens")]);
    let metadata = json!({
        "number": number,
        "writes": pick(&[json!(10), json!(3_000), json!(60_000), json!(128_000)]),
        "takes": pick(&[json!(5), json!(300), json!(3_000)]),
        "fault": pick(&[json!(null), json!(null), json!(null), json!("refuse"), json!("break")]),
    });
    let form = pick(&[json!({}), json!({"stream": true}), json!({"stream": true}), json!({"n": 3})]);
    let messages = json!([{"role": "user", "content": prompt}]);
    merged(json!({"user": "team", "messages": messages, "metadata": metadata, name.as_str().unwrap(): limit}), form)
}

/// Sends 60 requests of all kinds, at once or spread out, and returns their statuses.
fn any_traffic(scenario: &mut Scenario, seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let longest_pause = [1, 50, 1_500][seed as usize % 3];
    let send = |number| {
        scenario.wait(rng.u64(..longest_pause));
        scenario.send(any_request(number, &mut rng), PATIENCE)
    };
    let numbers: Vec<usize> = (0..60).map(send).collect();
    numbers.into_iter().map(|number| scenario.response_to(number).header(":status").to_owned()).collect()
}

fn is_raced(seed: u64) -> bool {
    seed.is_multiple_of(2)
}

fn route(seed: u64, more: Value) -> Value {
    let hedges = if is_raced(seed) { json!({"hedge_after": "100ms", "hedge_share": 1}) } else { json!({}) };
    json!({"routes": {"*": merged(hedges, more)}, "breaker": {"failure_threshold": 1_000, "min_requests": 1_000}})
}

#[test]
fn no_mix_of_requests_overshoots_a_tenants_budget_by_more_than_a_twentieth() {
    for seed in 0..24 {
        let usd = [0.05, 1.0, 5.0, 20.0][seed as usize / 6];
        let (mut scenario, invoices) = market(daily(usd), route(seed, json!({})));
        let statuses = any_traffic(&mut scenario, seed);
        let budget = (usd * DOLLAR as f64) as u64;
        let charged = scenario.stat(&["fusebox_cost_nanousd_total"]);
        // The loser of a race is cancelled, and never writes what its invoice here says.
        let spent = if is_raced(seed) { charged } else { charged.max(total(&invoices)) };
        assert!(spent <= budget + budget / 20, "seed {seed}: {spent}");
        assert!(
            charged >= budget / 10 * 9 || !statuses.contains(&"402".to_owned()),
            "seed {seed}: refused at {charged}"
        );
        assert!(charged >= budget / 2, "seed {seed} was too tame: {charged}");
    }
}

#[test]
fn no_mix_of_requests_overshoots_a_targets_budget() {
    for seed in [1, 3, 5] {
        let (mut scenario, invoices) =
            market(json!({}), merged(route(seed, json!({})), json!({"targets": {"a": daily(2.0), "b": daily(3.0)}})));
        any_traffic(&mut scenario, seed);
        let spent = ["target=a", "target=b"].map(|target| scenario.stat(&["fusebox_cost_nanousd_total", target]));
        assert!(spent[0] <= 2_100_000_000 && spent[1] <= 3_150_000_000, "seed {seed}: {spent:?}");
        assert!((4 * DOLLAR..=5_250_000_000).contains(&total(&invoices)), "seed {seed}: {}", total(&invoices));
    }
}

#[test]
fn no_request_costs_more_than_max_cost_usd() {
    for seed in [1, 3, 5, 7] {
        let (mut scenario, invoices) = market(json!({}), route(seed, json!({"max_cost_usd": 0.5})));
        any_traffic(&mut scenario, seed);
        let dearest = invoices.borrow().values().copied().max().unwrap();
        assert!((490_000_000..=525_000_000).contains(&dearest), "seed {seed}: {dearest}");
    }
}

#[test]
fn far_from_the_end_of_a_budget_no_request_is_changed() {
    let (mut scenario, _) = market(daily(500.0), json!({}));
    let requests =
        (0..16).map(|number| asking(10, if number < 8 { json!({"max_tokens": 128_000}) } else { json!({}) }));
    let answers = at_once(&mut scenario, requests);
    assert!(answers.iter().all(|answer| answer.target() == "a" && answer.header("x-fusebox-changed").is_empty()));
    let limits: Vec<_> = scenario.calls.iter().map(|call| call.body["max_tokens"].as_u64()).collect();
    assert_eq!(limits, [[Some(128_000); 8], [None; 8]].concat());
}

#[test]
fn agents_with_long_prompts_take_turns_and_are_all_served_until_the_money_is_gone() {
    let (mut scenario, invoices) = market(daily(5.0), json!({}));
    let turn = asking(
        500,
        json!({"max_tokens": 128_000, "stream": true, "messages": [{"role": "user", "content": "word ".repeat(20_000)}]}),
    );
    while at_once(&mut scenario, vec![turn.clone(); 8]).iter().all(|answer| answer.target() == "a") {
        assert_eq!(scenario.read("/v1/health").1["status"], "healthy");
    }
    assert!((4_850_000_000..=5 * DOLLAR).contains(&total(&invoices)), "{}", total(&invoices));
    let mut limits = scenario.calls.iter().rev().skip(1).map(|call| call.body["max_tokens"].as_u64().unwrap());
    assert!(limits.all(|limit| limit >= 4_096), "only the last answer may be short");
}

#[test]
fn a_wait_for_a_budget_ends_with_half_the_deadline_left_and_harms_no_health() {
    let (mut scenario, _) = market(daily(0.11), json!({"routes": {"*": {"deadline": "200s"}}}));
    scenario.send(json!({"user": "team", "stream": true, "metadata": {"takes": 199_000}, "n": 1}), PATIENCE);
    let [short, refused] = [json!({}), json!({})].map(|more| scenario.send(asking(10, more), PATIENCE));
    scenario.wait(99_000);
    assert_eq!(scenario.calls.iter().filter(|call| !call.is_check).count(), 1);
    let answers = [short, refused].map(|number| scenario.response_to(number));
    let mut seen = answers.each_ref().map(|answer| (answer.header(":status"), answer.header("x-should-retry")));
    seen.sort_unstable();
    assert_eq!(seen, [("200", ""), ("402", "true")]);
}

#[test]
fn a_client_that_leaves_while_it_waits_gives_up_its_turn() {
    let (mut scenario, _) = market(daily(0.11), json!({}));
    let first = scenario.send(asking(10, json!({})), PATIENCE);
    for _ in 0..4 {
        scenario.send(asking(10, json!({})), 600);
    }
    let answers = at_once(&mut scenario, [asking(10, json!({})), asking(10, json!({}))]);
    assert!(answers.iter().chain([&scenario.response_to(first)]).all(|answer| answer.target() == "a"));
    assert_eq!((scenario.calls.len(), scenario.read("/v1/health").1["status"].as_str()), (3, Some("healthy")));
}

#[test]
fn a_limit_that_the_gateway_added_is_lowered_for_a_model_that_writes_less() {
    let (mut scenario, _) = market(daily(5.0), json!({}));
    scenario.script("a", |body| match body["max_tokens"].as_u64() {
        _ if body["temperature"] == 9 => refusal(400, "temperature must be at most 2"),
        Some(sent @ 8_193..) => {
            refusal(400, &format!("max_tokens is too large: {sent}. This model supports at most 8192"))
        }
        _ => super::scenario::ANSWER,
    });
    let attempts =
        |scenario: &mut Scenario, more| scenario.ask(asking(10, more)).header("x-fusebox-attempts").to_owned();
    assert_eq!([attempts(&mut scenario, json!({})), attempts(&mut scenario, json!({}))], ["2", "1"]);
    assert_eq!(scenario.ask(asking(10, json!({"temperature": 9}))).header(":status"), "400");
    assert_eq!((scenario.calls_to("a"), scenario.calls_to("b")), (5, 0));
}

#[test]
fn a_limit_that_the_gateway_added_is_lowered_whatever_its_refusal_says() {
    for (status, said) in [
        (400, "max_tokens=SENT cannot be greater than max_model_len=max_total_tokens=8192."),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 12 `inputs` tokens and SENT `max_new_tokens`",
        ),
        (413, "Request too large for the model (TPM): Limit 8000, Requested SENT"),
        (400, "No."),
    ] {
        let (mut scenario, _) = market(daily(5.0), json!({}));
        scenario.script("a", move |body| match body["max_tokens"].as_u64() {
            Some(sent @ 7_900..) => refusal(status, &said.replace("SENT", &sent.to_string())),
            _ => super::scenario::ANSWER,
        });
        assert_eq!(scenario.ask(asking(10, json!({}))).header(":status"), "200", "{said}");
    }
}

#[test]
fn a_long_prompt_waits_rather_than_have_a_short_answer() {
    let (mut scenario, _) = market(daily(5.0), json!({}));
    let messages = json!([{"role": "user", "content": "word ".repeat(48_000)}]);
    let answers = at_once(&mut scenario, vec![asking(6_000, json!({"max_tokens": 32_000, "messages": messages})); 8]);
    assert!(answers.iter().all(|answer| answer.target() == "a"));
    assert!(scenario.calls.iter().all(|call| call.body["max_tokens"].as_u64().unwrap() >= 16_000));
}

#[test]
fn a_cancelled_call_is_charged_for_the_time_that_its_model_worked_unseen() {
    for (request, waits, tokens) in [
        (json!({}), 4_000, 0),
        (json!({}), 25_000, 1_000),
        (json!({"max_tokens": 300}), 25_000, 300),
        (json!({"stream": true}), 15_000, 500),
    ] {
        let (mut scenario, _) = market(daily(5.0), json!({}));
        scenario.send(merged(json!({"user": "team", "metadata": {"takes": 100_000}}), request), waits);
        scenario.wait(30_000);
        let charged = scenario.stat(&["fusebox_tokens_total", "type=output"]);
        assert!(charged.abs_diff(tokens) <= 5, "{waits}: {charged}");
    }
}

#[test]
fn a_targets_params_cannot_lift_the_limit() {
    for (params, name) in [
        (json!({"set": {"max_tokens": 100_000}}), "max_tokens"),
        (json!({"rename": {"max_tokens": "max_new_tokens"}}), "max_new_tokens"),
        (json!({"drop": ["max_tokens"]}), "max_completion_tokens"),
    ] {
        let (mut scenario, _) = market(daily(1.0), json!({"targets": {"a": {"params": params}}}));
        let answer = scenario.ask(asking(10, json!({})));
        let sent = scenario.calls[0].body[name].as_u64().unwrap();
        assert!((9_900..10_000).contains(&sent), "{params}: {sent}");
        assert_eq!(answer.header("x-fusebox-output-limit"), format!("budget={sent}"));
    }
}

#[test]
fn a_fallback_that_the_budget_cannot_pay_for_is_named_in_the_error() {
    let dear = json!({"targets": {"a": {"retries": 0}, "b": {"price": {"input": 100_000, "output": 100_000}}}});
    let (mut scenario, _) = market(daily(1.0), dear);
    let answer = scenario.ask(json!({"user": "team", "metadata": {"fault": "refuse"}}));
    assert_eq!((answer.header(":status"), scenario.calls_to("b")), ("503", 0));
    assert!(String::from_utf8_lossy(&answer.body).contains("could not pay for another target. The tenant's budget"));
}

#[test]
fn a_client_is_told_the_cost_of_every_attempt() {
    for (stream, fault, takes) in [(false, "", 1_000), (true, "", 1_000), (true, "break", 5)] {
        let (mut scenario, invoices) = market(json!({}), route(0, json!({})));
        scenario.script("b", move |body| bill(&merged(body.clone(), json!({"metadata": {}})), "b", &invoices));
        let options = json!({"include_usage": true});
        let metadata = json!({"fault": fault, "takes": takes});
        let answer =
            scenario.ask(json!({"user": "team", "stream": stream, "stream_options": options, "metadata": metadata}));
        scenario.wait(200);
        assert!(scenario.stat(&["fusebox_cost_nanousd_total", "target=a"]) > 0);
        let charged = usd_text(scenario.stat(&["fusebox_tenant_cost_nanousd_total"]));
        let is_in_stream =
            String::from_utf8_lossy(&answer.body).replace(',', "}").contains(&format!(r#""cost":{charged}}}"#));
        assert!(
            if stream { is_in_stream } else { answer.header("x-fusebox-cost-usd") == charged },
            "{stream}, {fault}"
        );
    }
}

#[test]
fn a_target_that_is_skipped_uses_nothing_of_its_rate() {
    let mut scenario = Scenario::new(json!({"targets": {"a": {"requests_per_minute": 1, "lacks": ["json_schema"]}}}));
    let format = json!({"type": "json_schema", "json_schema": {"name": "it", "schema": {"type": "object"}}});
    assert_eq!(scenario.ask(json!({"response_format": format})).target(), "b");
    assert_eq!([(); 2].map(|()| scenario.ask(json!({})).target().to_owned()), ["a", "b"]);
}

#[test]
fn a_client_that_leaves_at_the_finish_is_charged_the_usage_that_follows_or_else_an_estimate() {
    for (usage_after, charged) in [(3_000, 30_000 * OUTPUT + 10 * INPUT), (20_000, 12 * OUTPUT + 5 * INPUT)] {
        let (mut scenario, _) = market(daily(5.0), json!({}));
        scenario.script("a", move |body| {
            let mut parts = provider::answer(body, ANSWER, &json!({"prompt_tokens": 10, "completion_tokens": 30_000}));
            let Some(Part::Body(ending, _)) = parts.drain(parts.len() - 2..).next() else { panic!("no ending") };
            let (finish, usage) = ending.split_at(memchr::memmem::find(&ending, b"\n\n").unwrap() + 2);
            parts.push(Part::Body(finish.into(), false));
            let early = parts.into_iter().map(|part| (10, part));
            Act::Send(early.chain([(usage_after, Part::Body(usage.into(), true))]).collect())
        });
        scenario.send(asking(0, json!({"stream": true})), 1_000);
        scenario.wait(30_000);
        assert_eq!(scenario.stat(&["fusebox_tenant_cost_nanousd_total"]), charged);
    }
}
