"""A greedy caller beside a polite one."""

import asyncio
import os
import sys
from contextlib import ExitStack, nullcontext
from contextvars import copy_context
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inputs.pictures import png
from server.harness import PATIENCE, Client, refusal, until
from textblind.errors import Overloaded
from textblind.models.runtime.device import cores
from textblind.server.engine.decoders import Decoders
from textblind.support.budget import Budget
from textblind.support.callers import FairQueue, caller


def as_caller(name, work, *arguments):
    (context := copy_context()).run(caller.set, name)
    return context.run(work, *arguments)


@pytest.fixture
def client():
    with ExitStack() as stack:

        def connect(api, **headers):
            (made := stack.enter_context(Client(api.base_url))).headers.update(headers)
            return made

        yield connect


@given(st.text("abc", max_size=30), st.integers(1, 8))
def test_a_fair_queue_keeps_each_callers_order_and_lets_none_get_ahead(names, most):
    queue, taken = FairQueue(), []
    for number, name in enumerate(names):
        as_caller(name, queue.add, (name, number))
    while queue:
        taken += queue.take(most, most)
    turns = [sum(other == name for other, _ in taken[:place]) for place, (name, _) in enumerate(taken)]
    assert turns == sorted(turns)
    assert sorted(taken, key=lambda entry: entry[0]) == sorted(zip(names, range(30), strict=False))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 64)), max_size=30))
def test_three_greedy_callers_leave_room_for_a_fourth(requests):
    budget = Budget(128, "images")
    with ExitStack() as held:
        for name, amount in requests:
            try:
                as_caller(name, held.enter_context, budget.hold(amount))
            except Overloaded:
                continue
        as_caller("polite", held.enter_context, budget.hold(1))
        assert budget.used <= 256
    assert budget.used == 0


@pytest.mark.parametrize(
    ("settings", "greedy", "polite"),
    [
        ({}, {"X-Forwarded-For": "192.0.2.1"}, {"X-Forwarded-For": "192.0.2.2"}),
        ({"api_keys": "shop:one,search:two"}, {"Authorization": "Bearer one"}, {"Authorization": "Bearer two"}),
    ],
    ids=["addresses", "keys"],
)
def test_the_greedy_caller_gets_the_429s_and_the_polite_one_the_next_batch(
    serve, client, background, settings, greedy, polite
):
    api = serve(max_queue=16, **settings)
    greedy, polite = client(api, **greedy), client(api, **polite)
    polite.classify()
    sizes, begin = [], api.runner._batcher._begin
    api.runner._batcher._begin = lambda batch: sizes.append([item.defense for item, _ in batch]) or begin(batch)
    with api.paused():
        many = background(greedy.batch, 16 * [png()])
        api.wait_for_images(16)
        refusal(greedy.classify(), 429)
        one = background(polite.classify, defense="none")
        api.wait_for_images(17)
    assert (many.result().status_code, one.result().status_code) == (200, 200)
    assert "none" in sizes[0] and len(sizes[0]) == 3


@pytest.mark.parametrize(
    ("settings", "addresses"),
    [({"trusted_proxies": "192.0.2.9"}, ["192.0.2.1", "192.0.2.2"]), ({}, ["2001:db8::1", "2001:db8::2"])],
    ids=["from no trusted proxy", "in one IPv6 network"],
)
def test_a_caller_cannot_pass_for_several(serve, client, background, settings, addresses):
    api = serve(max_queue=4, **settings)
    first, second = (client(api, **{"X-Forwarded-For": each}) for each in addresses)
    with api.paused():
        background(first.batch, 4 * [png()])
        until(lambda: api.engine.queue.used == 4)
        refusal(second.classify(), 429)


def test_images_that_wait_to_be_decoded_hold_up_no_other_caller(serve, client, background):
    api = serve(max_pixels_in_flight=10_000)
    with ExitStack() as held:
        as_caller("127.0.0.1", held.enter_context, api.engine.pixels.hold(10_000))
        many = background(api.batch, 64 * [png()])
        until(lambda: api.engine.pixels._released._waiters)
        assert client(api, **{"X-Forwarded-For": "192.0.2.2"}).classify().status_code == 200
        assert not many.done()
    assert many.result().status_code == 200


def test_a_caller_who_keeps_hanging_up_gets_no_more_threads():
    async def run():
        decoders, started, may_end = Decoders(), [], Event()
        for _ in range(10 * cores()):
            task = asyncio.create_task(decoders.run(lambda _: started.append(1) or may_end.wait(PATIENCE), nullcontext))
            await asyncio.sleep(0.01)
            task.cancel()
        polite = as_caller("polite", asyncio.create_task, decoders.run(lambda _: len(started), nullcontext))
        assert await polite <= cores()
        may_end.set()
        assert await decoders.run(lambda _: "served again", nullcontext) == "served again"

    asyncio.run(run())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
@pytest.mark.parametrize(("pixels", "yields"), [(12_000_000, False), (120_000_000, True)])
def test_even_a_callers_first_image_yields_to_others_if_it_is_very_large(pixels, yields):
    def decode(budget):
        with budget(pixels):
            return os.nice(0)

    assert (asyncio.run(Decoders().run(decode, nullcontext)) > os.nice(0)) == yields
