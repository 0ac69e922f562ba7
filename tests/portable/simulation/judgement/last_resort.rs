//! No request fails that its SDK would have had answered by calling the first target directly.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use fusebox::syntax::message::{Reply, pair};
use serde_json::json;

use crate::simulation::scenario::{ANSWER, Act, Answered, Scenario, refusal};
use crate::simulation::stream::{Part, reply_parts};
use crate::test;

const SEEDS: u64 = 24;
/// A blip resets more connections than a request makes again at once.
const MANY_RESETS: u64 = 673;
/// An answer from before the outage lets calls through, and is old before they have output.
const LATE_ANSWER: u64 = 697;
const SPAN: u64 = 40_000;
/// One documented bound: a provider that has asked for more than 5 s, and is back early, is found this much later.
const LAG_AFTER_A_LONG_WAIT: u64 = 3_000;
/// The other: a target whose breaker is still open must stay up while the request waits for its turn.
const STAYS_UP_FOR: u64 = 5_000;
/// The longest that the official SDKs sleep before each of their retries.
const SDK_BACK_OFFS: [u64; 2] = [500, 1_000];

#[derive(Clone, Debug)]
struct Outage {
    during: Range<u64>,
    /// 0 for a reset.
    status: u16,
    fails_after: u64,
    /// In seconds.
    retry_after: Option<u64>,
}

/// The provider of one target.
#[derive(Clone, Debug)]
struct Weather {
    outages: Vec<Outage>,
    answers_after: u64,
}

impl Weather {
    fn random(start: u64, rng: &mut fastrand::Rng) -> Self {
        let mut at = start + rng.u64(..3_000);
        let mut outage = |_| {
            let during = at..at + if rng.bool() { rng.u64(100..2_000) } else { rng.u64(2_000..15_000) };
            at = during.end + rng.u64(8_000..12_000);
            let status = [0, 429, 500, 502, 503, 504, 529][rng.u32(..7) as usize];
            let retry_after = (matches!(status, 429 | 503) && rng.bool()).then(|| [1, 2, 8][rng.u32(..3) as usize]);
            Outage { during, status, fails_after: [2, 30, 600][rng.u32(..3) as usize], retry_after }
        };
        let outages = (0..3).map(&mut outage).collect();
        Self { outages, answers_after: [50, 800, 4_000][rng.u32(..3) as usize] }
    }

    fn outage_at(&self, time: u64) -> Option<&Outage> {
        self.outages.iter().find(|outage| outage.during.contains(&time))
    }

    fn act(&self, time: u64) -> Act {
        let Some(outage) = self.outage_at(time) else { return Act::AnswerAfter(self.answers_after) };
        let headers = outage.retry_after.iter().map(|seconds| pair("retry-after", seconds.to_string())).collect();
        let parts = match outage.status {
            0 => vec![Part::Reset],
            status => reply_parts(Reply { status, headers, body: "{}".into() }),
        };
        Act::Send(parts.into_iter().map(|part| (outage.fails_after, part)).collect())
    }

    /// For a client that has no gateway, and the longest sleeps. It leaves out the two documented bounds.
    fn answers_directly(&self, mut time: u64) -> bool {
        let lag = |outage: &Outage| if outage.retry_after > Some(5) { LAG_AFTER_A_LONG_WAIT } else { 0 };
        let outage_at =
            |time| self.outages.iter().find(|it| (it.during.start..it.during.end + lag(it)).contains(&time));
        for back_off in SDK_BACK_OFFS {
            time +=
                outage_at(time).map_or(0, |it| it.fails_after + it.retry_after.map_or(back_off, |wait| wait * 1_000));
        }
        let relapses = |outage: &Outage| (time..time + STAYS_UP_FOR).contains(&outage.during.start);
        outage_at(time).is_none() && !self.outages.iter().skip(1).any(relapses)
    }
}

/// An official SDK in front of the gateway.
struct Client {
    began: u64,
    retries: usize,
    /// Its request under way, or else when it sends the next.
    state: Result<usize, u64>,
}

impl Client {
    /// `None` if it gives up. It has the shortest sleeps.
    fn retry_at(&self, failed: &Answered) -> Option<u64> {
        let back_off = SDK_BACK_OFFS.get(self.retries).filter(|_| failed.header("x-should-retry") != "false")?;
        let asked = failed.header("retry-after").parse::<u64>().ok().filter(|seconds| (1..=60).contains(seconds));
        Some(failed.ended_at? + asked.map_or(back_off * 3 / 4, |seconds| seconds * 1_000))
    }
}

/// Returns when each client began that got no answer, and how many there were in all.
fn failures(scenario: &mut Scenario, is_stream: bool, longest_gap: u64, rng: &mut fastrand::Rng) -> (Vec<u64>, usize) {
    let end = scenario.now() + SPAN;
    let mut next_at = scenario.now();
    let (mut clients, mut failed, mut count) = (Vec::new(), Vec::new(), 0);
    while next_at < end || !clients.is_empty() {
        let now = scenario.now();
        if next_at <= now && next_at < end {
            clients.push(Client { began: now, retries: 0, state: Err(now) });
            next_at = now + rng.u64(1..=longest_gap);
            count += 1;
        }
        clients.retain_mut(|client| {
            match client.state {
                Err(due) if due <= now => {
                    client.state = Ok(scenario.send(json!({"seed": client.began, "stream": is_stream}), 600_000));
                }
                Ok(number) if scenario.request(number).ended_at.is_some() => {
                    let response = scenario.request(number);
                    let is_answered = response.header(":status") == "200";
                    let Some(due) = client.retry_at(response).filter(|_| !is_answered) else {
                        failed.extend((!is_answered).then_some(client.began));
                        return false;
                    };
                    *client = Client { retries: client.retries + 1, state: Err(due), ..*client };
                }
                _ => {}
            }
            true
        });
        scenario.wait(10);
    }
    (failed, count)
}

#[test]
fn no_request_fails_that_a_direct_client_would_have_had_answered() {
    let (mut lost, mut all) = (0, 0);
    for seed in (0..SEEDS).chain([MANY_RESETS, LATE_ANSWER]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let targets = if seed % 3 == 0 { json!(["a"]) } else { json!(["a", "b"]) };
        let mut scenario = Scenario::new(json!({"routes": {"*": {"targets": targets}}}));
        let first = Weather::random(scenario.now(), &mut rng);
        let mut second = Weather::random(scenario.now(), &mut rng);
        if seed % 3 == 1 {
            second.outages[0].during = 0..u64::MAX;
        }
        for (name, weather) in [("a", first.clone()), ("b", second.clone())] {
            let clock = scenario.clock();
            scenario.script(name, move |_| weather.act(clock()));
        }
        let longest_gap = [80, 400, 3_000][rng.u32(..3) as usize];
        let (failed, count) = failures(&mut scenario, rng.bool(), longest_gap, &mut rng);
        let unfair: Vec<_> = failed.iter().filter(|began| first.answers_directly(**began)).collect();
        assert!(unfair.is_empty(), "seed {seed}: {unfair:?} failed in {first:?}, with {second:?} behind it");
        lost += failed.len();
        all += count;
    }
    assert!(lost * 50 > all && lost * 2 < all, "the outages were too tame, or too wild: {lost} of {all}");
}

fn alone() -> Scenario {
    Scenario::new(json!({"routes": {"*": {"targets": ["a"]}}}))
}

#[test]
fn a_blip_under_load_costs_no_request() {
    let mut scenario = alone();
    let (clock, blip) = (scenario.clock(), scenario.now() + 1_000..scenario.now() + 1_800);
    scenario.script("a", move |_| if blip.contains(&clock()) { refusal(503, "Down") } else { ANSWER });
    let requests = scenario.traffic(&json!({}), 10, 5_000, 60_000);
    assert!(requests.iter().all(|request| request.target() == "a" && request.took() < 2_000));
    assert!(scenario.is_usable("a"));
}

#[test]
fn the_probes_of_a_long_outage_do_not_grow_with_the_load() {
    for (failure, each_second) in
        [(refusal(503, "Down"), 5), (Act::RateLimit(30), 1), (refusal(401, "Incorrect API key"), 1)]
    {
        let mut scenario = alone();
        let (clock, calls) = (scenario.clock(), Rc::new(RefCell::new(Vec::new())));
        let (noted, from) = (Rc::clone(&calls), scenario.now() + 1_000);
        scenario.script("a", move |_| {
            noted.borrow_mut().push(clock());
            failure.clone()
        });
        scenario.traffic(&json!({}), 10, 11_000, 60_000);
        let count = calls.borrow().iter().filter(|at| (from..from + 10_000).contains(*at)).count();
        assert!((8 * each_second..=10 * each_second + 1).contains(&count), "{count}");

        scenario.always("a", ANSWER);
        scenario.wait(1_000);
        assert_eq!([scenario.ask(json!({})).target(), scenario.ask(json!({})).target()], ["a", "a"]);
    }
}

#[test]
fn a_target_that_fails_half_of_its_calls_still_answers_most_requests() {
    let mut scenario = alone();
    let mut rng = fastrand::Rng::with_seed(1);
    scenario.script("a", move |_| if rng.bool() { refusal(503, "Down") } else { Act::AnswerAfter(2_000) });
    let requests = scenario.traffic(&json!({}), 20, 20_000, 60_000);
    let answered = requests.iter().filter(|request| request.target() == "a").count();
    assert!(answered > 840, "{answered} of 1000, where three tries get 875");
}

#[test]
fn the_gateways_own_retries_open_no_breaker() {
    let mut scenario = alone();
    scenario.always("a", refusal(529, "Overloaded"));
    (0..4).for_each(|seed| _ = scenario.send(json!({"seed": seed}), 60_000));
    scenario.wait(3_000);
    assert_eq!((scenario.calls_to("a"), scenario.is_usable("a")), (12, true));
}

#[test]
fn a_breaker_that_is_forced_open_is_never_passed() {
    let mut scenario = Scenario::new(json!({"routes": {"*": {"targets": ["a"]}}, "admin_key_env": "ADMIN"}));
    scenario.operate("POST", "/fusebox/targets/a/open");
    let refused = scenario.ask(json!({}));
    assert_eq!((refused.header(":status"), refused.took(), scenario.calls_to("a")), ("503", 0, 0));
}

#[test]
fn a_full_fallback_does_not_shut_out_a_first_target_that_is_back() {
    let mut scenario = Scenario::new(json!({"targets": {"b": {"max_concurrency": 1}}}));
    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 100, 600, 60_000);
    scenario.always("b", Act::AnswerAfter(30_000));
    scenario.send(json!({}), 60_000);
    scenario.always("a", ANSWER);
    scenario.wait(300);
    let answered = scenario.ask(json!({}));
    assert!(answered.target() == "a" && answered.took() < 3_000);
}

#[test]
fn a_short_queue_for_a_healthy_target_comes_before_one_that_is_open() {
    let mut scenario = Scenario::new(json!({"targets": {"b": {"max_concurrency": 1}}}));
    scenario.always("a", refusal(503, "Down"));
    scenario.traffic(&json!({}), 100, 600, 60_000);
    scenario.always("a", Act::Hang);
    scenario.always("b", Act::AnswerAfter(500));
    let requests = scenario.traffic(&json!({}), 1, 4, 60_000);
    assert!(requests.iter().all(|request| request.target() == "b" && request.took() < 2_500));
}
