"""A chat stream as an application sees it through the official SDK."""

import json

import openai

from harness import fault

TEXT = "One two three four five six seven eight nine ten."
SENT = "One two three "
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count."}]
SHORT_TIMEOUTS = {"first_token": "3s", "idle": "1s"}


def chunk_of(delta, finish=None):
    chunk = {"id": "c1", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n"


OPENER, FINISH, DONE = chunk_of({"role": "assistant"}), chunk_of({}, "stop"), "data: [DONE]\n\n"


def sends(*pieces):
    return [{"send": piece} for piece in pieces]


def with_text(scene):
    scene.a.always(text=TEXT)
    scene.b.always(text=TEXT)
    return scene


class Reading:
    """What an application sees. A fault with the gate `seen` strikes once the first output has arrived."""

    def __init__(self, scene, after=SENT, **fields):
        self.chunks, self.error = [], None
        create = scene.gateway.openai().chat.completions.create
        try:
            for chunk in create(model=scene.route, messages=MESSAGES, stream=True, **fields):
                self.chunks.append(chunk)
                if self.text == after or any(choice.delta.tool_calls for choice in self.choices):
                    scene.a.release("seen")
        except Exception as error:
            self.error = error

    @property
    def choices(self):
        return [choice for chunk in self.chunks for choice in chunk.choices]

    @property
    def text(self):
        return "".join(choice.delta.content or "" for choice in self.choices)

    @property
    def finishes(self):
        return [choice.finish_reason for choice in self.choices if choice.finish_reason]

    def assert_whole(self, text=TEXT):
        assert self.error is None
        assert self.text == text
        assert self.finishes == ["stop"]
        assert [choice.delta.role for choice in self.choices if choice.delta.role] == ["assistant"]
        assert len({chunk.id for chunk in self.chunks}) == 1

    def assert_cut(self, text=SENT):
        assert isinstance(self.error, openai.APIError)
        assert "broke off" in self.error.message
        assert (self.text, self.finishes) == (text, [])


def break_after_text(scene, kind="end", at="after_text"):
    scene.a.always(text=TEXT, fault=fault(kind, at, after=3, gate="seen"))
