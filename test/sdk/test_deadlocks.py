import asyncio
import concurrent.futures
import os

import pytest
from conftest import Eager, eventually, release

import corral


def bounce(_, route):
    return corral.get(route[0].do(bounce, route[1:])) if route else "arrived"


@corral.remote_class(wait=False)
class Relay:
    def __init__(self, parent=None):
        if parent:
            parent.echo().get()

    async def do(self, _, route):
        return await route[0].do(bounce, route[1:]) if route else "arrived"

    async def block(self, itself):
        return itself.do(None, []).get()


def test_each_kind_of_cycle_is_named(two_nodes):
    alone, one, other, parent, passer, idle, front = (Eager() for _ in range(7))
    double, middle, blocker = Eager.options(max_concurrency=2)(), Relay(), Relay()
    cycles = {
        r"actor 1 \(Runner\), in do, waits for a call to itself\.": alone.do(bounce, [alone]),
        r"(actor [23] \(Runner\), in do, waits for actor [23] \(Runner\)[;.] ){2}": one.do(
            bounce, [other, one]
        ),
        r"\(Relay\), in its constructor, waits for actor 4 ": parent.do(
            lambda _, itself: Relay.options(wait=True)(itself), parent
        ),
        r"actor 5 .* itself": passer.do(lambda _, me, b: b.echo(me.echo()).get(), passer, idle),
        r"actor 8 .* itself": double.do(bounce, [double, double]),
        r"actor 9 \(Relay\), in do, waits for actor 7 ": front.do(bounce, [middle, front]),
        r"actor 10 \(Relay\), in block, waits for a call to itself": blocker.block(blocker),
    }
    for words, future in cycles.items():
        with pytest.raises(corral.DeadlockError, match=words):
            future.get(100)
    assert corral.get([alone.echo(1), one.echo(2), other.echo(3)]) == [1, 2, 3]


def test_a_wait_through_the_standard_library_is_seen_too(pool):
    def through(_, itself, wait):
        return list(wait([itself.echo()]))

    actors = Eager(), Eager()
    waits = concurrent.futures.wait, concurrent.futures.as_completed
    for future in [one.do(through, one, wait) for one, wait in zip(actors, waits, strict=True)]:
        with pytest.raises(corral.DeadlockError, match="waits for a call to itself"):
            future.get(100)


def test_waits_that_can_end_are_left_alone(pool):
    def either(_, itself, slow):
        return corral.wait([itself.echo(), slow.hold(result="slow")])[0][0].get()

    def either_of_the_standard(_, itself, slow):
        return next(concurrent.futures.as_completed([itself.echo(), slow.hold(result="too")])).get()

    def after_an_answer(_, other, slow):
        answered = other.do(lambda _: release("answered"))
        return corral.get([answered, slow.hold()])

    def in_a_thread(self, itself):
        async def wait_meanwhile():
            self.kept = asyncio.ensure_future(itself.echo())
            await asyncio.to_thread(self.hold)

        asyncio.run(wait_meanwhile())

    first, second, third, fourth, clock = (Eager() for _ in range(5))
    double = Eager.options(max_concurrency=2)()
    waits = [first.do(either, first, Eager()), second.do(after_an_answer, third, Eager())]
    waits.append(fourth.do(in_a_thread, fourth))
    waits.append(double.do(lambda _, itself: itself.hold().get(), double))
    fifth = Eager()
    waits.append(fifth.do(either_of_the_standard, fifth, Eager()))
    eventually(lambda: os.path.exists("answered"))
    waits.append(third.do(lambda _, caller: caller.echo().get(), second))
    # Two deadlocks in a row take longer than any of these to be reported.
    for _ in range(2):
        assert isinstance(clock.do(bounce, [clock]).exception(), corral.DeadlockError)
    release()
    assert corral.get(waits) == ["slow", [None, None], None, None, "too", None]
