"""The official openai and anthropic SDKs, on every API, with a healthy first target and with a failing one."""

import base64
import json

import anthropic
import openai
import pytest

from harness import fault
from harness.pairs import Pairs

# The SDK marks the legacy completions API so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PARIS = {"city": "Paris"}
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8192).decode()
PICTURE_URL = f"data:image/png;base64,{PICTURE}"
KINDS = {"provider_a": {"kind": "openai"}, "provider_b": {"kind": "anthropic"}}
NEVER_OPENS = {"target_a": {"breaker": {"failure_threshold": 1000, "min_requests": 1000}}}
WAYS = {"healthy": KINDS, "failing_over": KINDS | NEVER_OPENS}
# A provider's records are slow to read once they hold pictures, so these tests have routes of their own.
SHOWING = ["test_chat", "test_responses", "test_messages"]
NAMED = {
    **WAYS,
    **{f"{way}-{test}": settings for way, settings in WAYS.items() for test in SHOWING},
    "apology": {"route": {"fallback_message": "Back soon."}},
}


@pytest.fixture(scope="module")
def pairs(module_lab):
    return Pairs(module_lab, 8, NAMED)


@pytest.fixture
def gpt(pairs):
    return pairs.gateway.openai()


@pytest.fixture
def claude(pairs):
    return pairs.gateway.anthropic()


@pytest.fixture(params=WAYS)
def model(request):
    test = request.function.__name__
    return f"{request.param}-{test}" if test in SHOWING else request.param


@pytest.fixture
def provider(pairs, model):
    """The one that answers. The failing one sends a 200 and its opener first."""
    pair = pairs.take(model)
    if model.startswith("healthy"):
        return pair.a
    pair.a.always(fault=fault("error", "after_opener"))
    return pair.b


def test_chat(gpt, model, provider):
    content = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": PICTURE_URL}}]
    ask = {"model": model, "messages": [{"role": "user", "content": content}]}
    assert gpt.chat.completions.create(**ask).choices[0].message.content == provider.answer
    with gpt.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    assert (final.choices[0].message.content, final.choices[0].finish_reason) == (provider.answer, "stop")
    assert final.usage.cost > 0
    assert all(sent.json["messages"] == ask["messages"] for sent in provider.requests()[-2:])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_chat_tool_loop(gpt, model, provider, streamed):
    def turn(messages):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        if not streamed:
            return gpt.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
        with gpt.chat.completions.stream(model=model, messages=messages, tools=tools) as stream:
            return stream.get_final_completion().choices[0].message

    message = turn(HELLO)
    [call] = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", PARIS)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
    assert turn([*HELLO, message, result]).content == provider.answer
    assert provider.requests()[-1].json["messages"][-1] == result


def test_legacy_completions(gpt, model, provider):
    assert gpt.completions.create(model=model, prompt="Hello").choices[0].text == provider.answer
    chunks = gpt.completions.create(model=model, prompt="Hello", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == provider.answer


def test_embeddings(gpt, model, provider):
    reply = gpt.embeddings.create(model=model, input=["one", "two"])
    assert [item.embedding for item in reply.data] == [[0.5, -0.25, 0.125, 1.0]] * 2
    assert (reply.model, provider.requests()[-1].json["input"]) == (f"{model}-{provider.name}", ["one", "two"])


def test_responses(gpt, model, provider):
    content = [{"type": "input_text", "text": "What is this?"}, {"type": "input_image", "image_url": PICTURE_URL}]
    ask = {"model": model, "input": [{"role": "user", "content": content}]}
    assert gpt.responses.create(**ask).output_text == provider.answer
    with gpt.responses.stream(**ask) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        final = stream.get_final_response()
    assert "".join(deltas) == final.output_text == provider.answer
    assert final.usage.cost > 0
    assert all(sent.json["input"] == ask["input"] for sent in provider.requests()[-2:])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_responses_tool_loop(gpt, model, provider, streamed):
    def turn(items):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
        if not streamed:
            return gpt.responses.create(model=model, input=items, tools=tools)
        with gpt.responses.stream(model=model, input=items, tools=tools) as stream:
            return stream.get_final_response()

    [call] = turn(HELLO).output
    assert (call.name, json.loads(call.arguments)) == ("weather", PARIS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    assert turn([*HELLO, call, result]).output_text == provider.answer


def test_messages(claude, model, provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    ask = {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": [image]}]}
    assert claude.messages.create(**ask).content[0].text == provider.answer
    with claude.messages.stream(**ask) as stream:
        assert "".join(stream.text_stream) == provider.answer
        final = stream.get_final_message()
    assert (final.stop_reason, final.usage.output_tokens) == ("end_turn", len(provider.answer.split()))
    for sent in provider.requests()[-2:]:
        assert sent.json["messages"] == ask["messages"]
        assert sent.headers["anthropic-version"] == claude.default_headers["anthropic-version"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_messages_tool_loop(claude, model, provider, streamed):
    def turn(messages):
        ask = {"model": model, "max_tokens": 100, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
        if not streamed:
            return claude.messages.create(**ask, messages=messages)
        with claude.messages.stream(**ask, messages=messages) as stream:
            return stream.get_final_message()

    [call] = turn(HELLO).content
    assert (call.name, call.input) == ("weather", PARIS)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}]}
    assert turn([*HELLO, {"role": "assistant", "content": [call]}, result]).content[0].text == provider.answer


def test_both_sdks_list_the_routes(gpt, claude):
    assert NAMED.keys() <= {model.id for model in gpt.models.list()} == {model.id for model in claude.models.list()}


def streamed_text(api, gpt, claude, model):
    """Through each SDK's stream helper, which checks the order of the events."""
    if api == "completions":
        return "".join(each.choices[0].text for each in gpt.completions.create(model=model, prompt="Hi", stream=True))
    if api == "chat":
        with gpt.chat.completions.stream(model=model, messages=HELLO) as stream:
            return stream.get_final_completion().choices[0].message.content
    if api == "responses":
        with gpt.responses.stream(model=model, input="Hello") as stream:
            return stream.get_final_response().output_text
    with claude.messages.stream(model=model, max_tokens=100, messages=HELLO) as stream:
        return stream.get_final_text()


@pytest.mark.parametrize("api", ["completions", "responses", "messages"])
def test_a_cut_stream_raises(pairs, gpt, claude, api):
    pair = pairs.take()
    pair.a.always(fault=fault("end", "after_text", after=2))
    pair.b.always(status=500)
    with pytest.raises((openai.APIError, anthropic.APIStatusError), match="broke off"):
        streamed_text(api, gpt, claude, pair.route)


@pytest.mark.parametrize("api", ["chat", "completions", "responses", "messages"])
def test_the_streams_that_the_gateway_writes_itself_are_sound(pairs, gpt, claude, api):
    apology = pairs.take("apology")
    for side in (apology.a, apology.b):
        side.always(status=500)
    assert streamed_text(api, gpt, claude, "apology") == "Back soon."

    ignores_stream = pairs.take()
    whole = pairs.gateway.chat(ignores_stream.route, api=api).text
    ignores_stream.a.always(body=whole, headers={"content-type": "application/json"})
    assert streamed_text(api, gpt, claude, ignores_stream.route) == ignores_stream.a.answer


def test_an_outage_is_not_multiplied_by_the_sdks_own_retries(pairs):
    pair = pairs.take()
    for side in (pair.a, pair.b):
        side.always(status=500)
    with pytest.raises(openai.InternalServerError) as raised:
        pairs.gateway.openai(max_retries=2).chat.completions.create(model=pair.route, messages=HELLO)
    assert raised.value.code == "all_targets_failed"
    with pytest.raises(anthropic.APIStatusError, match="No target could answer"):
        pairs.gateway.anthropic(max_retries=2).messages.create(model=pair.route, max_tokens=9, messages=HELLO)
    assert pair.calls() == (2 * 3, 2 * 3)
