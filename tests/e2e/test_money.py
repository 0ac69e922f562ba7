"""Every dollar is charged once, budgets hold, and the log, the stats and the summary agree."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from hashlib import sha256

import pytest

from harness import chain, fault, flood, question, text_of, wait_until
from harness.writer import Writer

OPUS = {"input": 5, "output": 25}
ADMIN = {"authorization": "Bearer admin"}
WAITS = fault("pause", "before_headers", gate="go")
SSE = {"content-type": "text/event-stream"}


def start(lab, config, limits=None, **options):
    """The tenant `team` has these limits and calls by default. The tenant `other` has none."""
    tenants = {"team": limits or {}, "other": {}}
    config["tenants"] = {name: {"key_sha256": sha256(name.encode()).hexdigest(), **it} for name, it in tenants.items()}
    gateway = lab.gateway(config | {"admin_key_env": "ADMIN_KEY"}, env={"ADMIN_KEY": "admin"}, **options)
    gateway.key = "team"
    return gateway


def priced(*providers, price=OPUS, **options):
    config = chain(*providers, **options)
    for provider in providers:
        config["targets"][provider.name]["price"] = price
        config["providers"][provider.name]["apis"] = ["chat", "messages"]
    return config


def daily(usd):
    return {"budget": {"usd": usd, "per": "day"}}


def exact(text):
    return json.loads(text, parse_float=Decimal)


def usage_of(gateway, tenant="team"):
    return exact(gateway.http.get("/v1/usage", headers={"authorization": f"Bearer {tenant}"}).text)


def assert_all_say(gateway, usd):
    def totals():
        lines = gateway.output("stdout").split(b"\n")[:-1]
        return {
            "summary": exact(gateway.http.get("/v1/costs/summary", headers=ADMIN).text)["total_cost_usd"],
            "tenant": usage_of(gateway)["spent_this_month_usd"],
            "stats": Decimal(gateway.stat("fusebox_cost_nanousd_total")) / 10**9,
            "log": sum(exact(line)["cost_usd"] or 0 for line in lines),
        }

    try:
        wait_until(lambda: set(totals().values()) == {Decimal(usd)})
    except AssertionError:
        pytest.fail(f"{totals()} are not all {usd}")


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def opener(**usage):
    return event("message_start", message={"id": "msg_1", "role": "assistant", "content": [], "usage": usage})


def test_a_compaction_is_charged_whole_and_streamed(lab):
    a = lab.provider()
    gateway = start(lab, priced(a))
    answer = {"input_tokens": 23_000, "output_tokens": 1_000}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3_500}
    usage = {**answer, "iterations": [compaction, {"type": "message", **answer}]}
    a.once(body=json.dumps({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": usage}))
    assert gateway.chat(api="messages").headers["x-fusebox-cost-usd"] == "1.1275"
    events = [
        opener(input_tokens=180_000, output_tokens=5),
        event("content_block_start", index=0, content_block={"type": "text", "text": "Hi"}),
        event("content_block_stop", index=0),
        event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage),
        event("message_stop"),
    ]
    a.once(headers=SSE, steps=[{"send": each} for each in events])
    assert gateway.stream(api="messages").chunks[-2]["usage"]["cost"] == 1.1275
    assert_all_say(gateway, "2.255")
    assert gateway.stat("fusebox_tokens_total", type="input") == 2 * 203_000


def test_a_dearer_model_that_the_caller_names_gets_the_limit_that_its_price_allows(lab):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, "cost": 0.45}
    body = json.dumps({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage})
    a = lab.provider(body=body)
    gateway = start(lab, priced(a, price={"input": 2, "output": 8}), daily(1.8))
    burst = flood(gateway, 30, 30, lambda _: question(models=["dear"]), lambda _: "team")
    assert Counter(answer.status for answer in burst) == {200: 4, 402: 26}
    assert 2_900 < a.requests()[0].json["max_tokens"] < 3_000
    assert_all_say(gateway, "1.8")


@pytest.mark.parametrize(
    ("then", "usd"),
    [("hang", "0.5"), ("reset", "0.5"), ({"send": event("error", error={"type": "overloaded_error"})}, "0")],
    ids=["a timeout", "a reset", "the provider's own error"],
)
def test_tokens_that_are_reported_before_a_failure_are_charged_unless_the_provider_refuses(lab, then, usd):
    a = lab.provider("a", headers=SSE, steps=[{"send": opener(input_tokens=100_000)}, {"wait_ms": 300}, then])
    b = lab.provider("b")
    config = priced(a, b)
    config["targets"]["a"]["timeouts"] = {"first_token": "2s"}
    config["targets"]["b"]["price"] = {"input": 0}
    gateway = start(lab, config)
    assert gateway.stream(api="messages").text == b.answer
    gateway.access_log(1)
    assert_all_say(gateway, usd)


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_a_burst_of_long_answers_without_a_limit_stays_within_the_budget(lab, mode):
    model = Writer(lab, wants=60_000)
    gateway = start(lab, priced(model.provider), daily(5), mode=mode)
    with ThreadPoolExecutor() as pool:
        burst = pool.submit(flood, gateway, 32, 32, lambda _: question(), lambda _: "team")
        wait_until(lambda: usage_of(gateway)["budget"]["reserved_usd"] > Decimal("4.89"), "the budget to be reserved")
        model.go.set()
    assert Decimal("4.99") < model.billed() < Decimal("5.01")
    assert_all_say(gateway, model.billed())
    answered = [answer for answer in burst.result() if answer.status == 200]
    assert {answer.headers["x-fusebox-changed"] for answer in answered} == {"max_tokens"}
    assert {answer.headers["x-fusebox-output-limit"] for answer in answered} == {f"budget={it}" for it in model.limits}
    refused = {(it.error_code, it.headers.get("x-should-retry")) for it in burst.result() if it.status != 200}
    assert refused == {("budget_exceeded", None)}


def test_max_cost_usd_gives_a_request_without_a_limit_the_one_that_it_pays_for(lab):
    model = Writer(lab, wants=60_000)
    model.go.set()
    answer = start(lab, priced(model.provider, route={"max_cost_usd": 0.5})).chat()
    assert Decimal("0.499") < model.billed() == Decimal(answer.headers["x-fusebox-cost-usd"]) <= Decimal("0.5")
    assert answer.headers["x-fusebox-output-limit"] == f"max_cost_usd={model.limits[0]}"
    assert answer.json()["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("agents", [8, 40])
def test_agents_that_ask_for_much_and_use_little_are_all_served(lab, agents):
    model = Writer(lab, wants=200)
    gateway = start(lab, priced(model.provider), daily(5))
    with ThreadPoolExecutor() as pool:
        burst = pool.submit(flood, gateway, agents, agents, lambda _: question(max_tokens=128_000), lambda _: "team")
        wait_until(lambda: len(model.limits) >= 8, "eight calls at once")
        model.go.set()
    assert [answer.status for answer in burst.result()] == [200] * agents
    assert min(model.limits) >= 4096
    assert usage_of(gateway)["budget"]["reserved_usd"] == 0


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_translated_request_gets_the_limit_too(lab, api):
    model = Writer(lab, wants=60_000)
    model.go.set()
    config = priced(model.provider)
    config["providers"]["a"]["apis"] = ["chat"]
    limit = {"max_tokens": 128_000} if api == "messages" else {}
    assert start(lab, config, daily(1)).chat(api=api, **limit).status_code == 200
    assert Decimal("0.24") < model.billed() < Decimal("0.26")


def test_without_a_queue_a_budget_that_is_only_reserved_is_refused_for_a_moment(lab):
    model = Writer(lab, wants=200)
    gateway = start(lab, priced(model.provider, route={"queue": {"size": 0}}), daily(0.01))
    with gateway.pending():
        wait_until(lambda: model.limits)
        refusal = gateway.chat()
    assert (refusal.status_code, refusal.headers["x-should-retry"]) == (402, "true")
    assert "Of $0.01 a day, $0 is spent and $0.01" in refusal.json()["error"]["message"]


def test_a_client_that_leaves_at_the_finish_is_charged_for_the_reasoning_that_it_never_saw(lab):
    def chunk(**fields):
        return {"send": f"data: {json.dumps(fields)}\n\n"}

    finish = chunk(choices=[{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}])
    usage = chunk(choices=[], usage={"prompt_tokens": 1000, "completion_tokens": 30_000})
    a = lab.provider(headers=SSE, steps=[finish, {"wait_for": "go"}, usage, {"send": "data: [DONE]\n\n"}])
    gateway = start(lab, priced(a), daily(5))
    with gateway.open_stream() as stream:
        stream.read_text()
    assert gateway.access_log(1)[0]["outcome"] == "cancelled"
    a.release("go")
    assert_all_say(gateway, "0.755")
    gateway.wait_until_at_rest()


def test_the_client_is_told_what_the_loser_of_a_race_cost_too(lab):
    a, b = lab.provider("a", fault=WAITS), lab.provider("b", usage={"input": 1000, "output": 100})
    gateway = start(lab, priced(a, b, route={"hedge_after": "50ms", "hedge_share": 1}))
    whole = Decimal(gateway.chat().headers["x-fusebox-cost-usd"])
    streamed = gateway.stream(stream_options={"include_usage": True}).chunks[-1]["usage"]["cost"]
    assert whole == Decimal(str(streamed)) > Decimal("0.0075")
    assert_all_say(gateway, 2 * whole)


def test_max_output_tokens_can_make_a_request_pay_for_its_whole_limit(lab):
    config = priced(lab.provider())
    config["targets"]["a"]["max_output_tokens"] = 128_000
    assert start(lab, config, daily(3)).chat(max_tokens=128_000).status_code == 402


@pytest.mark.parametrize(
    ("route", "limits", "is_hedged"),
    [
        ({"max_cost_usd": 0.03}, daily(0.51), False),
        ({}, daily(0.04), False),
        ({}, {"tokens_per_minute": 1000}, False),
        ({"max_cost_usd": 0.05}, daily(0.05) | {"tokens_per_minute": 3000}, True),
    ],
    ids=["max_cost_usd", "budget", "tokens_per_minute", "enough of each"],
)
def test_a_hedge_is_made_only_if_the_limits_can_pay_for_both_calls(lab, route, limits, is_hedged):
    a, b = lab.providers("a", "b")
    gateway = start(lab, priced(a, b, price={"input": 0, "output": 25}, route={"hedge_after": "50ms", **route}), limits)
    a.once(**{"fault": WAITS} if is_hedged else {"delay_ms": 1000})
    assert text_of(gateway.chat(max_tokens=1000)) == (b if is_hedged else a).answer
    assert (b.counts().requests, gateway.stat("fusebox_hedges_total")) == (is_hedged, is_hedged)
    wait_until(lambda: (usage_of(gateway)["budget"] or {}).get("reserved_usd", 0) == 0)


@pytest.mark.parametrize(("usd", "is_continued"), [(1.5, False), (3, True)])
def test_a_continuation_is_made_only_if_the_budget_can_pay_for_the_text_again(lab, usd, is_continued):
    # A prompt of 1,000 tokens costs $1, and the 200 that are sent before the break cost $0.20 more.
    sent = "abc " * 200
    a = lab.provider("a", text=f"{sent}end", omit_usage=True, fault=fault("end", "after_text", after=200))
    b = lab.provider("b", text=f"{sent}end", omit_usage=True)
    gateway = start(lab, priced(a, b, price={"input": 1000, "output": 0}), daily(usd))
    stream = gateway.stream(messages=[{"role": "user", "content": "x" * 3985}])
    assert (stream.finished, b.counts().requests) == (is_continued, is_continued)
    assert (b"could not pay for a continuation" in stream.raw) != is_continued
    assert_all_say(gateway, "2.2" if is_continued else "1")


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_the_log_has_the_cost_of_a_failovers_call_whose_client_left(lab, mode):
    a, b = lab.provider("a", status=503), lab.provider("b", usage={"input": 200_000, "output": 0}, fault=WAITS)
    gateway = start(lab, priced(a, b, breaker={"failure_threshold": 100}), mode=mode)
    for number in range(1, 4):
        with gateway.pending():
            b.wait_for(requests=number)
    lines = gateway.access_log(3)
    b.release("go")
    assert [line["outcome"] for line in lines] == ["cancelled"] * 3
    # A lane is cancelled, and its prompt of 5 tokens is estimated. A callout runs on, and reports its usage.
    assert_all_say(gateway, "0.000075" if mode == "full" else "3")
    late = [line["request_id"] for line in gateway.access_log() if line["outcome"] == "late_usage"]
    assert sorted(late) == sorted(line["request_id"] for line in lines if mode == "filter_alone")


def test_the_log_keeps_the_priced_part_of_a_request_that_also_used_an_unpriced_target(lab):
    a = lab.provider("a", headers=SSE, steps=[{"send": opener(input_tokens=100_000)}])
    config = priced(a, lab.provider("b"))
    del config["targets"]["b"]["price"]
    gateway = start(lab, config)
    assert gateway.stream(api="messages").finished
    assert_all_say(gateway, "0.5")


def test_a_tenant_sees_its_own_usage_and_nobody_elses(lab):
    a = lab.provider(usage={"input": 100_000, "output": 0})
    gateway = start(lab, priced(a), {"budget": {"usd": 2, "per": "month"}, "requests_per_minute": 1})
    assert gateway.chat().status_code == 200
    usage, half = usage_of(gateway), Decimal("0.5")
    assert usage["budget"].pop("resets_at").endswith("-01T00:00:00.000Z")
    assert usage == {
        "tenant": "team",
        "spent_today_usd": half,
        "spent_this_week_usd": half,
        "spent_this_month_usd": half,
        "team": None,
        "expires": None,
        "budget": {"usd": 2, "per": "month", "spent_usd": half, "reserved_usd": 0, "remaining_usd": 2 - half},
        "requests_per_minute": {"limit": 1, "remaining": 0},
        "tokens_per_minute": None,
    }
    other = usage_of(gateway, "other")
    assert (other["tenant"], other["spent_today_usd"], other["budget"]) == ("other", 0, None)
    assert usage_of(gateway, "nobody")["error"]["code"] == "invalid_api_key"


def test_text_reserves_the_same_with_and_without_escapes(lab):
    model = Writer(lab, wants=1)
    model.go.set()
    gateway = start(lab, priced(model.provider, route={"max_cost_usd": 0.5}))
    request = question(messages=[{"role": "user", "content": 'Привет, "мир" 你好 🌍\n' * 1500}])
    for is_escaped in (False, True):
        body = json.dumps(request, ensure_ascii=is_escaped).encode()
        reply = gateway.http.post("/v1/chat/completions", content=body, headers={"authorization": "Bearer team"})
        assert reply.status_code == 200
    assert model.limits[0] == model.limits[1] < 12_000


def test_half_a_price_keeps_the_catalogs_price_for_a_long_prompt(lab):
    a = lab.provider(usage={"input": 300_000, "output": 0})
    config = priced(a, price={"output": 15})
    config["targets"]["a"]["base_model"] = "anthropic/claude-sonnet-4-5"
    assert start(lab, config).chat().headers["x-fusebox-cost-usd"] == "1.8"
