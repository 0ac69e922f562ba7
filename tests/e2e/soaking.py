"""The soak's providers, configuration and clients."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import product

import httpx2

from harness import PATHS, Stream, address, fault, flood, question, text_of
from harness.load import Connection
from harness.tasks import AUDIO, PICTURE, Conduct, error

TEXT = "Alpha beta gamma delta epsilon zeta eta theta iota kappa."
# More than the buffers between the gateway and a client can take.
LONG_TEXT = " ".join(letter * 20_000 for letter in "abcdefghijklmnopqrst") + "."
CALL = {"name": "weather", "arguments": {"city": "Paris"}}
SCHEMA = {"type": "object"}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "weather", "parameters": SCHEMA},
    "messages": {"name": "weather", "input_schema": SCHEMA},
    "gemini": {"functionDeclarations": [{"name": "weather", "parametersJsonSchema": SCHEMA}]},
}
UNTRANSLATED = ["completions", "embeddings"]
# The last provider is always healthy.
APIS_OF = {"a": ["chat", *UNTRANSLATED], "b": ["messages"], "g": ["gemini"], "c": ["responses", *UNTRANSLATED]}
# What the targets of each group answer. Calls to the `exact` ones are never cancelled, and the `billed` ones fail
# only before they have used a token.
GROUPS = {name: {"text": TEXT} for name in ("exact", "loose", "billed")} | {"tools": {"text": TEXT, "tool_call": CALL}}
PASSED = ("passed-small", "passed-large")
TENANTS = ["first", "second", "poor"]
POOR_BUDGET_USD = 0.005
LAST_PRICE = {"input": 3, "output": 7}
TEAM = {"budget": {"usd": 10**6, "per": "week"}, "requests_per_minute": 10**9, "tokens_per_minute": 10**12}
# Each has a route of its name: its path, its request and a part of its answer.
TASKS = {
    "hear": ("audio/transcriptions", {"files": {"file": ("a.mp3", bytes(50_000))}}, b"Heard by"),
    "speak": ("audio/speech", {"json": {"input": "Hello", "voice": "alloy"}}, b"".join(AUDIO)),
    "draw": ("images/generations", {"json": {"prompt": "A fuse"}}, PICTURE.encode()),
    "rank": ("rerank", {"json": {"query": "Which?", "documents": ["One", "Two"]}}, b"relevance_score"),
    "judge": ("moderations", {"json": {"input": "Hello"}}, b"flagged"),
}

KINDS = ["reset", "end", "error", "corrupt"]
POINTS = ["before_headers", "after_headers", "after_opener", "after_text", "mid_event", "after_finish", "mid_body"]
REFUSALS = [
    *({"status": status} for status in (408, 429, 500, 502, 503, 504, 529)),
    {"status": 503, "body": ""},
    {"status": 429, "headers": {"retry-after-ms": "20"}},
]
BEFORE_USAGE = [*REFUSALS, *({"fault": fault(kind, "before_headers")} for kind in ("reset", "end", "error"))]
COMMON = [
    *({"fault": fault(kind, at, after=3)} for kind, at in product(KINDS, POINTS)),
    *REFUSALS,
    {"status": 400, "body": '{"error":{"code":"context_length_exceeded","message":"too long"}}'},
    {"body": "\n\n"},
    {"omit_usage": True},
    {"continuation": "restart"},
    {"delay_ms": 150},
]
# Without a call this point lies after the last word, where a continuation has nothing to add and so fails.
IN_A_CALL = [{"fault": fault(kind, "in_tool_call")} for kind in KINDS]
SLOW = [{"fault": fault("stall", at, after=3)} for at in POINTS]
LASTING = [{"status": status} for status in (401, 402, 403, 404)]


def behaviour(rng, group):
    faults = [BEFORE_USAGE] * 2 if group == "billed" else [COMMON + IN_A_CALL * (group == "tools"), SLOW]
    (choices,) = rng.choices([[{}], *faults], [65, 34, 1])
    return {**GROUPS[group], **rng.choice(choices)}


def has_fixed_price(group, name):
    return name == "c" or group == "billed"


def configuration(providers, task_providers, unusable_urls, key_file, round_number):
    breaker = {"recovery_timeout": "100ms", "max_recovery_timeout": "200ms", "jitter": "50ms"}
    config = {"breaker": {**breaker, "failure_threshold": 3 + round_number % 3}}
    # The copies fill this early, so that old turns make way under load and any later growth is a leak.
    config["conversations"] = {"max_bytes": 2**21}
    config["providers"] = {name: {"base_url": url} for name, url in unusable_urls.items()}
    config["targets"] = {name: {"provider": name, "price": LAST_PRICE} for name in unusable_urls}
    for provider in providers:
        keyed = {"base_url": provider.url, "apis": APIS_OF[provider.name], "api_key_file": str(key_file)}
        config["providers"][provider.name] = keyed
    timeouts = {"first_token": "2s", "idle": "2s", "response": "2s"}
    for group, name in product(GROUPS, APIS_OF):
        faulty = {"price": {"input": 1, "output": 2 + round_number}, "max_concurrency": 20, "timeouts": timeouts}
        settings = {"price": LAST_PRICE} if has_fixed_price(group, name) else faulty
        config["targets"][f"{group}-{name}"] = {"provider": name, **settings}
        config["targets"][f"{group}-{name}"] |= {"embedding_space": "one"} if group == "billed" else {}
    config["targets"]["long"] = {"provider": "a", "price": LAST_PRICE}
    config["targets"]["passing"] = {"provider": "a", "model": "*", "price": LAST_PRICE, "timeouts": timeouts}
    config["providers"]["own"] = {"base_url": providers[0].url, "apis": ["chat"], "auth": {"client": {}}}
    config["targets"]["own"] = {"provider": "own", "timeouts": timeouts}
    for provider in task_providers:
        config["providers"][provider.name] = {"base_url": provider.url}
        config["targets"] |= {
            f"{task}-{provider.name}": {"provider": provider.name, "price": {"per_request": 0.001}} for task in TASKS
        }

    exact, loose, billed, tools = ([f"{group}-{name}" for name in APIS_OF] for group in GROUPS)
    routes = {
        "ordered": {"targets": [*unusable_urls, *exact]},
        "weighted": {"targets": exact, "strategy": "weighted", "weights": {f"exact-{name}": 1 for name in "abg"}},
        "hedged": {"targets": loose, "hedge_after": "100ms", "hedge_share": 0.5},
        "tools": {"targets": tools, "hold_tool_calls": True},
        "billed": {"targets": billed},
        "long": {"targets": ["long"]},
        "passed-*": {"targets": ["passing", "loose-c"]},
        "own": {"targets": ["own", "loose-c"]},
    }
    routes |= {task: {"targets": [f"{task}-{provider.name}" for provider in task_providers]} for task in TASKS}
    config["routes"] = {name: {**route, "translate": "always"} for name, route in routes.items()}
    config["tenants"] = {
        name: {
            "key_sha256": sha256(name.encode()).hexdigest(),
            "tokens_per_minute": 10**12,
            "team": "all",
            "expires": "2100-01-01",
            "budget": {"usd": POOR_BUDGET_USD if name == "poor" else 10**6, "per": "month"},
        }
        for name in TENANTS
    }
    return config | {"teams": {"all": TEAM}, "admin_key_env": "ADMIN_KEY"}


@dataclass
class Ask:
    api: str
    tenant: str
    body: dict

    @classmethod
    def draw(cls, rng, routes=("ordered", "weighted", "hedged", "billed", "tools") * 4 + PASSED):
        route = rng.choice(routes)
        api = rng.choice([*TOOLS, *UNTRANSLATED * (route == "billed")])
        prompt = "x" * (300_000 if rng.random() < 0.005 else rng.randrange(10, 2000))
        name = {"responses": "input", "embeddings": "input", "completions": "prompt"}.get(api)
        fields = {name: prompt} if name else {"messages": [{"role": "user", "content": prompt}]}
        fields = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]} if api == "gemini" else fields
        fields |= {} if api == "embeddings" else {"stream": rng.random() < 0.5}
        fields |= {"tools": [TOOLS[api]]} if route == "tools" else {}
        fields |= {"max_tokens": 200_000} if route == "long" and api == "messages" else {}
        fields |= {"user": f"user-{rng.random()}"} if api == "chat" else {}
        (tenant,) = rng.choices(TENANTS, [60, 38, 2])
        return cls(api, tenant, question(api, route, **fields))

    def fault_in(self, status, content):
        """What is wrong with this response, or None."""
        if (self.tenant, status) == ("poor", 402):
            return None
        # The last of a budget may pay for the first target, and not for a fallback.
        if self.tenant == "poor" and status in (429, 503) and b"pay for another target. The tenant's budget" in content:
            return None
        response, route = httpx2.Response(status, content=content), self.body["model"]
        if self.api == "embeddings" and status == 200:
            return None if response.json()["data"][0]["embedding"] else f"no vector: {content[:6000]!r}"
        stream = Stream(response).read_to_end() if self.body.get("stream") and status == 200 else None
        # No continuation is made that the budget cannot pay for.
        if self.tenant == "poor" and stream and b"could not pay" in content and TEXT.startswith(stream.text):
            return None
        is_whole = stream.finished if stream else status == 200
        is_right = is_whole and (stream.text if stream else text_of(response)) == (
            LONG_TEXT if route == "long" else TEXT
        )
        if is_right and route == "tools":
            is_right = calls_in(stream.chunks if stream else [response.json()]) == [CALL["arguments"]]
            is_right = is_right and re.search(rb'"name": ?"weather"', content)
        return None if is_right else f"{self.api} to {route}: {status} {content[:6000]!r}"


def calls_in(parts):
    """The arguments of each tool call, in a whole reply or in a stream's events."""
    whole, text = [], ""
    for part in parts:
        for choice in part.get("choices", []):
            calls = (choice.get("delta") or choice.get("message") or {}).get("tool_calls") or []
            text += "".join(call["function"].get("arguments", "") for call in calls)
        if part.get("type") == "response.function_call_arguments.delta":
            text += part["delta"]
        elif part.get("type") == "content_block_delta":
            text += part["delta"].get("partial_json", "")
        text += "".join(item.get("arguments", "") for item in part.get("output", []))
        pieces = [piece for candidate in part.get("candidates", []) for piece in candidate["content"]["parts"]]
        whole += [piece["functionCall"]["args"] for piece in pieces if "functionCall" in piece]
        whole += [block["input"] for block in part.get("content", []) if "input" in block]
    return whole + [json.loads(each) for each in re.split(r"(?<=\})(?=\{)", text) if each]


# Each kind of client returns a fault or None for every response that it has read.


def over_http1(gateway, rng, count):
    asks = [Ask.draw(rng) for _ in range(count)]
    answers = flood(gateway, count, 40, lambda n: asks[n].body, lambda n: asks[n].tenant, lambda n: asks[n].api)
    return [ask.fault_in(answer.status, answer.body) for ask, answer in zip(asks, answers, strict=True)]


def over_http2(gateway, rng, count):
    def send(client, ask):
        path, body = address(ask.api, ask.body)
        reply = client.post(path, json=body, headers={"authorization": f"Bearer {ask.tenant}"})
        return ask.fault_in(reply.status_code, reply.content)

    with gateway.client(http2=True) as client:
        return [send(client, Ask.draw(rng)) for _ in range(count)]


def conversing(gateway, rng, count):
    """Each second turn names the first, which any provider may have answered."""
    faults, previous = [], {}
    with gateway.client() as client:
        for _ in range(count):
            ask = Ask("responses", TENANTS[1], question("responses", "ordered", stream=rng.random() < 0.5, **previous))
            reply = client.post(PATHS[ask.api], json=ask.body, headers={"authorization": f"Bearer {ask.tenant}"})
            faults.append(ask.fault_in(reply.status_code, reply.content))
            found = None if previous else re.search(r'"id": ?"(resp_[^"]+)"', reply.text)
            previous = {"previous_response_id": found[1]} if found else {}
    return faults


def with_own_keys(gateway, rng, count):
    def send(client):
        ask = Ask("chat", TENANTS[0], question("chat", "own", stream=rng.random() < 0.5))
        keys = {"x-fusebox-key": ask.tenant, "authorization": f"Bearer own-key-{rng.randrange(50)}"}
        reply = client.post(PATHS[ask.api], json=ask.body, headers=keys)
        return ask.fault_in(reply.status_code, reply.content)

    with gateway.client() as client:
        return [send(client) for _ in range(count)]


def asking_for_tasks(flaky, healthy):
    def send(client, rng):
        task = rng.choice(list(TASKS))
        path, request, wanted = TASKS[task]
        # An image that breaks off is not made again, and audio that has begun cannot be.
        breaks = [Conduct(breaks_after=1)] * (task not in ("draw", "speak"))
        for provider in (flaky, healthy):
            provider.reset()
        flaky.conduct = rng.choice([Conduct(), Conduct(), error(500), error(503), error(429), *breaks])
        body = "data" if "files" in request else "json"
        request = request | {body: {"model": task, **request.get(body, {})}}
        reply = client.post(f"/v1/{path}", headers={"authorization": f"Bearer {TENANTS[0]}"}, **request)
        return None if reply.is_success and wanted in reply.content else f"{task}: {reply.content[:600]!r}"

    def client(gateway, rng, count):
        with gateway.client() as connection:
            return [send(connection, rng) for _ in range(count)]

    return client


def five_at_once(gateway, count, send, is_narrow=False):
    async def client():
        results = []
        for _ in range(count // 5):
            connection = await Connection.open(gateway.port, is_narrow)
            with suppress(TimeoutError):
                results.append(await send(connection))
            connection.close()
        return results

    async def clients():
        return await asyncio.gather(*(client() for _ in range(5)))

    return [result for results in asyncio.run(clients()) for result in results]


def hanging_up(gateway, rng, count):
    async def send(connection):
        ask = Ask.draw(rng, ["hedged", "tools"])
        answer = await asyncio.wait_for(connection.chat(ask.body, ask.tenant, ask.api), rng.uniform(0.001, 0.03))
        return ask.fault_in(answer.status, answer.body)

    return five_at_once(gateway, count, send)


def reading_slowly(gateway, rng, count):
    async def send(connection):
        ask = Ask.draw(rng, ["long"])
        connection.stop_reading(rng.uniform(0.05, 0.5))
        answer = await connection.chat(ask.body, TENANTS[0], ask.api)
        return ask.fault_in(answer.status, answer.body)

    return five_at_once(gateway, max(count, 5), send, is_narrow=True)
