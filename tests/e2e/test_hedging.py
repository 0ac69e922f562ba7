"""A late first target is raced by the next."""

import pytest

from harness import Stage, chain, fault, in_parallel, text_of, wait_until

WAITS = fault("pause", "before_headers", gate="go")
pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


@pytest.fixture(scope="module")
def stages(module_lab):
    options = {"route": {"hedge_after": "100ms"}, "a": {"max_concurrency": 1}}
    return {mode: Stage(module_lab, mode=mode, **options) for mode in ("full", "filter_alone", "drop_in")}


@pytest.fixture
def scene(stages):
    return stages["full"].take()


def ask(scene, stream):
    return scene.stream().text if stream else text_of(scene.chat())


def race(scene, stream, meanwhile):
    return in_parallel(lambda number: meanwhile() if number else ask(scene, stream), 2)[0]


@pytest.mark.parametrize("mode", ["full", "filter_alone", "drop_in"])
@pytest.mark.parametrize("at", ["before_headers", "after_headers"])
def test_the_loser_is_cancelled_and_counts_as_no_failure(stages, stream, mode, at):
    scene = stages[mode].take()
    scene.a.once(fault=fault("stall", at))
    scene.b.once(fault=WAITS)
    assert race(scene, stream, lambda: (scene.a.wait_for(active=1), scene.b.release("go"))) == scene.b.answer
    scene.a.wait_for(cancelled=1, active=0)
    assert (scene.attempts(scene.a), scene.attempts(scene.b)) == ({"cancelled": 1}, {"ok": 1})
    assert scene.gateway.stat("fusebox_hedges_total", route=scene.route) == 1
    assert not scene.is_open(scene.a)
    scene.b.always(fault=fault("stall", "before_headers"))
    assert ask(scene, stream) == scene.a.answer, "its only slot is free again"


def test_the_first_target_can_still_win(scene, stream):
    scene.a.always(fault=WAITS)
    scene.b.always(fault=fault("stall", "before_headers"))
    assert race(scene, stream, lambda: (scene.b.wait_for(active=1), scene.a.release("go"))) == scene.a.answer
    scene.b.wait_for(cancelled=1, active=0)
    assert scene.outcomes() == {"ok": 1}


@pytest.mark.parametrize("status", [500, 400])
def test_a_hedge_that_fails_fast_does_not_end_the_race(scene, stream, status):
    scene.a.always(fault=WAITS)
    scene.b.always(status=status)
    # A refused stream is asked for once more, without `stream_options`.
    calls = 2 if stream and status == 400 else 1

    def meanwhile():
        wait_until(lambda: sum(scene.attempts(scene.b).values()) == calls)
        scene.a.release("go")

    assert race(scene, stream, meanwhile) == scene.a.answer
    assert (scene.a.counts().requests, scene.b.counts().requests) == (1, calls)


def test_a_race_that_both_lose_is_an_error(scene, stream):
    scene.a.always(fault=fault("reset", "before_headers", gate="go"))
    scene.b.always(status=500)

    def act(number):
        if number == 0:
            return scene.chat(stream=stream)
        wait_until(lambda: scene.attempts(scene.b))
        return scene.a.release("go")

    assert in_parallel(act, 2)[0].json()["error"]["code"] == "all_targets_failed"


def test_hedges_do_not_cascade(lab, stream):
    a, b, c = lab.providers("a", "b", "c")
    gateway = lab.gateway(chain(a, b, c, route={"hedge_after": "20ms"}))
    a.always(fault=fault("stall", "before_headers"))
    b.always(delay_ms=1500)
    assert gateway.chat(stream=stream).headers["x-fusebox-target"] == "b"
    assert [each.counts().requests for each in (a, b, c)] == [1, 1, 0]


def test_a_long_race_still_fails_over(lab, stream):
    a, b, c = lab.providers("a", "b", "c")
    gateway = lab.gateway(chain(a, b, c, route={"hedge_after": "20ms"}))
    a.always(fault=fault("stall", "before_headers"))
    b.always(delay_ms=1500, status=500)
    assert gateway.chat(stream=stream).headers["x-fusebox-target"] == "c"


def test_hedges_are_capped_at_their_share(lab, stream):
    a, b = lab.providers("a", "b")
    a.always(delay_ms=1500)
    gateway = lab.gateway(chain(a, b, route={"hedge_after": "50ms", "hedge_share": 0.1}), workers=1)
    assert {reply.status_code for reply in in_parallel(lambda _: gateway.chat(stream=stream), 100)} == {200}
    assert 10 <= b.counts().requests <= 16
