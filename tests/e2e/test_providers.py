"""What each class of failure leads to, what each kind of provider is sent, and what a reply costs.

The bodies are written after the providers' documentation. None was recorded from a live service.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import fault, text_of, wait_until
from harness.pairs import KEYS, Pairs

JSON = {"content-type": "application/json"}
CHAT = "/v1/chat/completions"
NAMED = {
    "overrides": {
        "provider_a": {"kind": "azure", "headers": {"x-only-for-a": "1"}},
        "target_a": {"params": {"set": {"temperature": 0.1}, "drop": ["top_p"]}},
    },
    "azure": {
        "provider_a": {"kind": "azure", "api_version": "2024-10-21"},
        "provider_b": {"kind": "azure"},
    },
    "strict": {"provider_a": {"kind": "openai"}, "provider_b": {"kind": "mistral"}},
    "cheaper-second": {"route": {"strategy": "cheapest"}, "target_b": {"price": {"input": 0.1, "output": 0}}},
    "alone": {"route": {"targets": ["alone-a"]}},
    "hurried": {"target_a": {"retries": 1}, "route": {"deadline": "4s"}},
    "unpriced": {"target_a": {"price": None}},
    "rules": {"provider_a": {"failures": [{"status": 400, "contains": "wallet empty", "means": "quota"}]}},
}


@pytest.fixture(scope="module")
def pairs(module_lab):
    return Pairs(module_lab, 48, NAMED)


@pytest.fixture
def gateway(pairs):
    return pairs.gateway


@pytest.fixture
def pair(pairs):
    return pairs.take()


def error(status, message, *, headers=None, **fields):
    """A provider's behaviour."""
    body = json.dumps({"error": {"message": message, "type": "invalid_request_error", **fields}})
    return {"status": status, "body": body, "headers": JSON | (headers or {})}


def completion(**fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    return json.dumps({"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice], **fields})


def log_line(gateway, route):
    return wait_until(lambda: [line for line in gateway.access_log() if line.get("route") == route], "a log line")[0]


RETRY_INFO = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "200s"}]
NO_CREDIT = error(400, "Your credit balance is too low to access the Anthropic API.")
OVERFLOW = error(400, "prompt is too long: 215000 tokens > 200000 maximum")

# The reason that is reported, and what becomes of the first target.
FAILURES = {
    "overloaded": (error(529, "Overloaded", type="overloaded_error"), "provider_error", "opens"),
    "html": ({"status": 502, "body": "<html>Bad gateway</html>"}, "provider_error", "opens"),
    "limit": (error(429, "Slow down.", code="rate_limit_exceeded"), "rate_limit", "opens"),
    "limit_with_header": (error(429, "Slow down.", headers={"retry-after": "200"}), "rate_limit", "rests"),
    "limit_with_body": (error(429, "Quota.", details=RETRY_INFO), "rate_limit", "rests"),
    "outage_with_header": (error(503, "Later.", headers={"retry-after-ms": "200000"}), "provider_error", "rests"),
    "too_large_for_limit": (error(413, "Request too large.", code="rate_limit_exceeded"), "rate_limit", "nothing"),
    "no_quota": (error(429, "You exceeded your quota.", code="insufficient_quota"), "quota", "provider rests"),
    "no_balance": (error(402, "Insufficient Balance"), "quota", "provider rests"),
    "no_credit": (NO_CREDIT, "quota", "provider rests"),
    "bad_key": (error(401, "Incorrect API key provided.", code="invalid_api_key"), "auth", "provider rests"),
    "bad_key_as_400": (error(400, "API key not valid. Please pass a valid API key."), "auth", "provider rests"),
    "retired_model": (error(400, "It was retired.", code="model_decommissioned"), "unknown_model", "rests"),
    "overflow": (OVERFLOW, "context_window", "nothing"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_each_class_of_failure_has_its_consequence(gateway, pair, name):
    behaviour, reason, consequence = FAILURES[name]
    pair.a.always(**behaviour)
    replies = [gateway.chat(pair.route) for _ in range(7)]
    assert {text_of(reply) for reply in replies} == {pair.b.answer}
    calls, skip = {"opens": (5, "open"), "nothing": (7, reason)}.get(consequence, (1, "resting"))
    assert pair.calls() == (calls, 7)
    trail = [reply.headers["x-fusebox-failover"] for reply in (replies[0], replies[-1])]
    assert trail == [f"{pair.first}={reason}", f"{pair.first}={skip}"]
    gateway.wait_for_stat("fusebox_breaker_state", 2 if consequence == "opens" else 0, target=pair.first)

    sibling = gateway.chat(f"{pair.route}-sibling")
    assert text_of(sibling) == (pair.b if consequence == "provider rests" else pair.a).answer
    if consequence == "provider rests":
        wait_until(lambda: f"provider {pair.first} " in gateway.log(), "the log to name the provider")
        assert "error" in next(line for line in gateway.log().splitlines() if f"provider {pair.first} " in line)


@pytest.mark.parametrize(
    "behaviour",
    [
        error(400, "Invalid value: 'credit balance is too low'.", param="messages[0].role"),
        error(400, "The response was filtered.", code="content_filter"),
        error(403, "Input was flagged.", metadata={"reasons": ["violence"]}),
    ],
    ids=["callers_fault", "content_filter", "moderation"],
)
def test_a_verdict_on_the_request_passes_through_and_counts_against_nobody(gateway, pair, behaviour):
    pair.a.once(times=51, **behaviour)
    for _ in range(50):
        reply = gateway.chat(pair.route)
        assert (reply.status_code, reply.text) == (behaviour["status"], behaviour["body"])
    stream = gateway.stream(pair.route)
    assert (stream.status_code, stream.raw.decode()) == (behaviour["status"], behaviour["body"])
    assert text_of(gateway.chat(pair.route)) == pair.a.answer
    assert pair.calls() == (52, 0)


def test_a_call_to_the_wrong_api_rests_nothing(gateway, pair):
    for provider in (pair.a, pair.b):
        provider.once(**error(403, "You are not allowed to generate embeddings from this model"))
    refused = gateway.chat(pair.route, api="embeddings")
    assert (refused.status_code, "not allowed" in refused.text) == (403, True)
    assert text_of(gateway.chat(pair.route)) == pair.a.answer


def test_only_a_follow_up_is_tied_to_a_provider(pairs, gateway):
    pair = pairs.take("cheaper-second")
    turns = [{}, {"previous_response_id": "resp_1"}, {"store": False}]
    replies = [gateway.chat(pair.route, api="responses", **fields) for fields in turns]
    assert [reply.headers["x-fusebox-target"] for reply in replies] == [pair.second, pair.first, pair.second]


def test_a_background_response_is_charged_its_worst_case(gateway, pair):
    pair.a.always(body=json.dumps({"status": "queued", "output": [], "usage": None}), headers=JSON)
    reply = gateway.chat(pair.route, api="responses", background=True, max_output_tokens=500_000)
    assert float(reply.headers["x-fusebox-cost-usd"]) == pytest.approx(1, abs=0.001)


def test_a_retry_waits_for_a_rest_that_later_replies_lengthen(pairs, gateway):
    pair = pairs.take("alone")
    gates = [f"gate-{number}" for number in range(3)]
    limited = error(429, "Slow down.", headers={"retry-after": "1"})
    pair.a.script([limited | {"fault": fault("pause", "before_headers", gate=gate)} for gate in gates])
    with ThreadPoolExecutor(3) as pool:
        replies = [pool.submit(gateway.chat, pair.route) for _ in gates]
        pair.a.wait_for(active=3)
        for gate in gates:
            pair.a.release(gate)
    assert [reply.result().status_code for reply in replies] == [200] * 3


def test_a_retry_does_not_use_up_the_deadline(pairs, gateway):
    pair = pairs.take("hurried")
    pair.a.always(**error(429, "Slow down.", headers={"retry-after": "5"}))
    assert gateway.chat(pair.route).headers["x-fusebox-target"] == "hurried-b"


def test_a_providers_own_rule_decides(pairs, gateway):
    pair = pairs.take("rules")
    pair.a.always(**error(400, "Wallet empty"))
    assert gateway.chat(pair.route).headers["x-fusebox-failover"] == "rules-a=quota"


def test_the_client_never_gets_a_providers_401_or_its_key(gateway, pair):
    pair.a.always(**error(401, f"Incorrect API key provided: {KEYS['a']}"))
    pair.b.always(**error(400, f"Unknown option for the key {KEYS['b']}"))
    reply = gateway.chat(pair.route)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "all_targets_failed")
    assert f"{pair.first}: auth" in reply.json()["error"]["message"]
    assert not any(key in reply.text + gateway.log() for key in KEYS.values())


def test_a_fallbacks_rejection_does_not_hide_the_outage(gateway, pair):
    pair.a.always(status=500)
    pair.b.always(**error(400, "Unknown parameter: top_k"))
    reply = gateway.chat(pair.route)
    message = reply.json()["error"]["message"]
    assert reply.status_code == 503
    assert f"{pair.first}: provider_error" in message and "Unknown parameter: top_k" in message


def test_a_prompt_too_long_for_every_target_is_the_callers_error(gateway, pair):
    pair.a.always(**OVERFLOW)
    pair.b.always(**OVERFLOW)
    reply = gateway.chat(pair.route)
    assert (reply.status_code, reply.text, pair.calls()) == (400, OVERFLOW["body"], (1, 1))


def test_when_all_are_rate_limited_the_client_gets_a_429_that_it_can_read(gateway, pair):
    pair.a.always(**error(429, "Slow down.", headers={"retry-after": "250"}))
    pair.b.always(**error(429, "Please try again in 1m40s."))
    reply = gateway.chat(pair.route)
    assert (reply.status_code, reply.headers["content-type"]) == (429, "application/json")
    assert reply.json()["error"]["code"] == "all_targets_failed"
    assert 0 < int(reply.headers["retry-after"]) <= 100
    attempts = log_line(gateway, pair.route)["attempts"]
    assert [(each["target"], each["outcome"]) for each in attempts] == [
        (pair.first, "rate_limit"),
        (pair.second, "rate_limit"),
    ]


QUOTA = {"type": "insufficient_quota", "code": "insufficient_quota", "message": "You exceeded your quota."}


@pytest.mark.parametrize(
    ("api", "opener"),
    [
        ("responses", {"type": "response.created", "response": {"id": "from-a", "error": None}}),
        ("chat", {"id": "from-a", "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}),
        ("chat", {"id": "from-a", "choices": [], "prompt_filter_results": []}),
    ],
)
def test_a_quota_error_after_the_opener_fails_over_unseen(gateway, pair, api, opener):
    events = [opener, {"type": "error", "error": QUOTA}]
    pair.a.always(steps=[{"send": f"data: {json.dumps(event)}\n\n"} for event in events])
    stream = gateway.stream(pair.route, api=api)
    assert (stream.text, stream.finished) == (pair.b.answer, True)
    assert stream.headers["x-fusebox-failover"] == f"{pair.first}=quota"
    assert b"from-a" not in stream.raw
    assert stream.raw.count(b"event: response.created" if api == "responses" else b'"role"') == 1


@pytest.mark.parametrize(
    ("after_blank_lines", "reason"), [('{"error":{"code":429,"message":"x"}}', "rate_limit"), ("", "provider_error")]
)
def test_a_200_without_an_answer_fails_over(gateway, pair, after_blank_lines, reason):
    pair.a.always(steps=[{"send": "\n\n"}, {"send": "\n" + after_blank_lines}])
    reply = gateway.chat(pair.route)
    assert (text_of(reply), reply.headers["x-fusebox-failover"]) == (pair.b.answer, f"{pair.first}={reason}")


def test_blank_lines_before_an_answer_are_harmless(gateway, pair):
    body = completion(usage={"prompt_tokens": 1000, "completion_tokens": 500})
    pair.a.always(steps=[{"send": "\n\n"}, {"send": body}])
    reply = gateway.chat(pair.route)
    assert (reply.text, reply.headers["x-fusebox-cost-usd"], pair.calls()) == ("\n\n" + body, "0.002", (1, 0))


@pytest.mark.parametrize("stream", [False, True])
def test_nothing_of_the_first_attempt_leaks_into_the_second(pairs, gateway, stream):
    pair = pairs.take("overrides")
    pair.a.once(status=500)
    headers = {"authorization": "Bearer the-clients", "x-api-key": "the-clients", "cookie": "the-clients"}
    assert gateway.chat(pair.route, stream=stream, top_p=0.5, headers=headers).status_code == 200
    first, second = pair.a.requests()[-1], pair.b.requests()[-1]
    assert (first.json["temperature"], first.json.get("top_p")) == (0.1, None)
    assert (first.headers["api-key"], first.headers["x-only-for-a"]) == (KEYS["a"], "1")
    assert (second.json["model"], second.json.get("temperature"), second.json["top_p"]) == (pair.second, None, 0.5)
    assert second.headers["authorization"] == f"Bearer {KEYS['b']}"
    assert not {"api-key", "x-only-for-a"} & second.headers.keys()
    assert "the-clients" not in str([first.headers, second.headers])
    line = log_line(gateway, pair.route)
    assert (line["model"], line["target"]) == (pair.route, pair.second)


def test_azure_is_called_by_deployment_or_at_its_v1_path(pairs, gateway):
    pair = pairs.take("azure")
    pair.a.once(status=503)
    assert gateway.stream(pair.route).text == pair.b.answer
    [first], [second] = pair.a.requests(), pair.b.requests()
    assert first.path == "/openai/deployments/azure-a/chat/completions?api-version=2024-10-21"
    assert (second.path, second.headers["api-key"]) == ("/openai/v1/chat/completions", KEYS["b"])
    assert "authorization" not in second.headers


def test_an_ordinary_request_is_adapted_for_a_strict_fallback(pairs, gateway):
    pair = pairs.take("strict")
    pair.a.once(status=503)
    user = {"role": "user", "content": "Hello"}
    fields = {"messages": [{"role": "developer", "content": "Be brief"}, user], "seed": 7, "store": False}
    assert gateway.stream(pair.route, max_tokens=50, **fields).finished
    both = {"stream": True}
    usage = {"stream_options": {"include_usage": True}}
    assert pair.a.requests()[0].json == {"model": "strict-a", "max_completion_tokens": 50} | fields | usage | both
    messages = [{"role": "system", "content": "Be brief"}, user]
    expected = {"model": "strict-b", "max_tokens": 50, "messages": messages, "random_seed": 7} | both
    assert pair.b.requests()[0].json == expected


def test_only_the_model_changes_in_the_body(gateway, pair):
    body = (
        '{ "tools":[], "z":{"b":1.0,"a":12345678901234567890,"model":"x"},\r\n"model" : "%s","messages":["\\u00e9é"]}'
    )
    pair.a.once(status=500)
    assert text_of(gateway.http.post(CHAT, content=(body % pair.route).encode(), headers=JSON)) == pair.b.answer
    assert pair.a.requests()[0].body == (body % pair.first).encode()
    assert pair.b.requests()[0].body == (body % pair.second).encode()


def tokens(gateway, target):
    kinds = ("input", "cached_input", "cache_write", "output")
    return tuple(gateway.stat("fusebox_tokens_total", target=target, type=kind) for kind in kinds)


@pytest.mark.parametrize(
    "usage",
    [{"completion_tokens": 424}, {"completion_tokens": 996, "completion_tokens_details": {"reasoning_tokens": 572}}],
    ids=["outside_the_completion", "within_the_completion"],
)
def test_thinking_tokens_are_counted_once(gateway, pair, usage):
    pair.a.always(body=completion(usage={"prompt_tokens": 20, "total_tokens": 1016} | usage))
    assert gateway.chat(pair.route).headers["x-fusebox-cost-usd"] == "0.002012"
    wait_until(lambda: tokens(gateway, pair.first) == (20, 0, 0, 996), "the tokens to be counted")


def test_anthropics_cached_tokens_are_added_to_its_input(gateway, pair):
    pair.a.always(usage={"input": 18, "cached_input": 8831, "output": 10})
    reply = gateway.chat(pair.route, api="messages")
    assert (reply.json()["usage"]["input_tokens"], reply.headers["x-fusebox-cost-usd"]) == (18, "0.008869")
    wait_until(lambda: tokens(gateway, pair.first) == (18, 8831, 0, 10), "the tokens to be counted")


def test_a_fallback_is_priced_as_itself_whatever_model_it_names(gateway, pair):
    pair.a.always(status=500)
    pair.b.always(body=completion(model="gpt-4.1-2025-04-14", usage={"prompt_tokens": 100, "completion_tokens": 10}))
    reply = gateway.chat(pair.route)
    assert (reply.headers["x-fusebox-target"], reply.headers["x-fusebox-cost-usd"]) == (pair.second, "0.002")
    gateway.wait_for_stat("fusebox_cost_nanousd_total", 2_000_000, target=pair.second)
    assert gateway.stat("fusebox_cost_nanousd_total", target=pair.first) == 0


def test_a_target_without_a_price_is_not_shown_as_free(pairs, gateway):
    pair = pairs.take("unpriced")
    reply = gateway.chat(pair.route)
    assert text_of(reply) == pair.a.answer and "x-fusebox-cost-usd" not in reply.headers
    line = log_line(gateway, pair.route)
    assert line["cost_usd"] is None and line["output_tokens"] > 0


@pytest.mark.parametrize("stream", [False, True])
def test_providers_are_asked_not_to_compress(gateway, pair, stream):
    pair.a.once(status=500)
    pair.b.always(usage={"input": 100, "output": 10})
    assert gateway.chat(pair.route, stream=stream, headers={"accept-encoding": "gzip, br"}).status_code == 200
    assert [side.requests()[0].headers["accept-encoding"] for side in (pair.a, pair.b)] == ["identity"] * 2
    gateway.wait_for_stat("fusebox_cost_nanousd_total", 2_000_000, target=pair.second)


@pytest.mark.parametrize("failing_over", [False, True])
def test_a_reply_that_is_compressed_anyway_arrives_intact(gateway, pair, failing_over):
    pair.a.always(**({"status": 500} if failing_over else {"gzip": True}))
    pair.b.always(gzip=True)
    provider, target = (pair.b, pair.second) if failing_over else (pair.a, pair.first)
    assert text_of(gateway.chat(pair.route)) == provider.answer
    stream = gateway.stream(pair.route)
    assert (stream.text, stream.finished, stream.headers.get("content-encoding")) == (provider.answer, True, None)
    gateway.wait_for_stat("fusebox_attempts_total", 2, target=target, outcome="ok")
    assert log_line(gateway, pair.route)["usage_estimated"]
