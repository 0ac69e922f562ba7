"""The other tests trust the demo provider, so it is checked here with no gateway in between."""

import anthropic
import httpx2
import openai
import pytest

from harness import Stream, fault, in_parallel, question, text_of
from harness.client import PATHS
from harness.system import http_client

HELLO = [{"role": "user", "content": "Hello"}]
USAGE = {"input": 7, "cached_input": 3, "cache_write": 0, "output": 5}
STREAMING_APIS = ["chat", "completions", "responses", "messages"]


@pytest.fixture
def provider(lab):
    return lab.provider()


@pytest.fixture
def client(provider):
    with http_client(provider.url.removesuffix("/v1")) as client:
        yield client


def ask(client, api="chat", **fields):
    return client.post(PATHS[api], json=question(api, **fields))


def stream(client, api="chat", **fields):
    with client.stream("POST", PATHS[api], json=question(api, stream=True, **fields)) as response:
        return Stream(response).read_to_end()


def test_the_openai_sdk_reads_every_api(provider, client):
    sdk = openai.OpenAI(base_url=provider.url, api_key="none", http_client=client)
    provider.always(usage=USAGE)
    reply = sdk.chat.completions.create(model="m", messages=HELLO)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (provider.answer, 10)
    assert text_of(ask(client, "completions")) == provider.answer
    assert [item.embedding[0] for item in sdk.embeddings.create(model="m", input=["a", "b"]).data] == [0.5, 0.5]
    with sdk.responses.stream(model="m", input="Hello") as events:
        assert events.get_final_response().output_text == provider.answer
    with sdk.responses.stream(model="m", input="Hello", tools=[{"type": "function", "name": "weather"}]) as events:
        assert events.get_final_response().output[0].arguments == '{"city":"Paris"}'
    tools = [{"type": "function", "function": {"name": "weather", "strict": True}}]
    with sdk.chat.completions.stream(model="m", messages=HELLO, tools=tools) as events:
        assert events.get_final_completion().choices[0].message.tool_calls[0].function.arguments == '{"city":"Paris"}'


def test_the_anthropic_sdk_reads_text_and_tools(provider, client):
    sdk = anthropic.Anthropic(base_url=str(client.base_url), api_key="none", http_client=client)
    provider.always(text="Let me look.", tool_call={"name": "find", "arguments": {"what": "é"}}, usage=USAGE)
    with sdk.messages.stream(model="m", max_tokens=9, messages=HELLO) as events:
        streamed = events.get_final_message()
    for message in (streamed, sdk.messages.create(model="m", max_tokens=9, messages=HELLO)):
        assert (message.content[0].text, message.content[1].input) == ("Let me look.", {"what": "é"})
        assert (message.usage.input_tokens, message.usage.output_tokens) == (7, 5)
    assert provider.counts().tokens == {name: 2 * count for name, count in USAGE.items()}


def test_a_chat_stream_has_usage_only_when_asked(client):
    assert not any("usage" in chunk for chunk in stream(client).chunks)
    assert stream(client, stream_options={"include_usage": True}).chunks[-1]["usage"]["completion_tokens"] == 13


@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("kind", ["reset", "end", "error"])
def test_a_fault_cuts_a_stream_after_the_scripted_text(provider, client, api, kind):
    provider.once(fault=fault(kind, "after_text", after=2))
    cut = stream(client, api)
    assert (cut.text, cut.finished, cut.broken is not None) == ("This is ", False, kind == "reset")
    assert stream(client, api).finished
    provider.wait_for(requests=2, active=0, cancelled=0)


@pytest.mark.parametrize("at", ["before_headers", "after_headers", "mid_body"])
def test_a_reset_breaks_a_whole_reply(provider, client, at):
    provider.once(fault=fault("reset", at))
    with pytest.raises(httpx2.ReadError):
        ask(client)


def test_a_gate_holds_a_stream_and_a_hang_up_is_counted(provider, client):
    provider.once(fault=fault("stall", "after_text"))
    provider.once(fault=fault("pause", "after_text", gate="go"))
    for released in (False, True):
        with client.stream("POST", PATHS["chat"], json=question(stream=True)) as response:
            held = Stream(response).read_text()
            assert held.text == "This "
            if released:
                provider.release("go")
                assert held.read_to_end().text == provider.answer
    provider.wait_for(cancelled=1, active=0)


@pytest.mark.parametrize(
    ("continuation", "rest"), [("continue", "three"), ("restart", "one two three"), ({"overlap": 4}, "two three")]
)
def test_it_finishes_an_answer_that_the_request_begins(provider, client, continuation, rest):
    provider.always(text="one two three", continuation=continuation)
    prefill = [*HELLO, {"role": "assistant", "content": "one two "}]
    for messages in (prefill, [*prefill, {"role": "user", "content": "Go on."}]):
        assert text_of(ask(client, messages=messages)) == rest


def test_raw_replies_steps_and_gzip(provider, client):
    provider.once(status=418, headers={"Retry-After": "3"}, body=b"\xff\x00")
    provider.once(steps=[{"send": "a"}, {"wait_ms": 1}, {"send": b"b"}, "end", {"send": "never"}])
    provider.once(times=2, gzip=True)
    raw = ask(client)
    assert (raw.status_code, raw.headers["retry-after"], raw.content) == (418, "3", b"\xff\x00")
    assert ask(client).text == "ab"
    compressed = ask(client)
    assert (compressed.headers["content-encoding"], text_of(compressed)) == ("gzip", provider.answer)
    assert stream(client).text == provider.answer


def test_each_model_can_have_its_own_script_and_records(provider, client):
    broken = provider.for_model("vendor/broken:1")
    broken.always(status=503)
    assert [ask(client, model=model).status_code for model in ("vendor/broken:1", "other")] == [503, 200]
    assert [request.json["model"] for request in broken.requests()] == ["vendor/broken:1"]
    assert [request.json["model"] for request in provider.requests()] == ["other"]


def test_it_records_its_peak_concurrency(provider, client):
    provider.always(fault=fault("pause", "before_headers", gate="go"))

    def call_or_release(number):
        if number < 5:
            return ask(client).status_code
        provider.wait_for(active=5)
        return provider.release("go")

    assert in_parallel(call_or_release, 6)[:5] == [200] * 5
    assert provider.counts().peak == 5


def test_a_mistyped_script_is_refused(provider):
    with pytest.raises(AssertionError, match="unknown field `staus`"):
        provider.always(staus=500)
