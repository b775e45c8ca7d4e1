import asyncio
import socket

import pytest

from server.harness import PATIENCE
from textblind.errors import StillLoading, Unavailable
from textblind.server.front_ends.rpc import RpcChannel


class Far:
    def __init__(self):
        self.waiting, self.cancelled = asyncio.Event(), asyncio.Event()

    async def echo(self, value, delay=0):
        return await asyncio.sleep(delay, value)

    async def fail(self, kind):
        raise kind

    async def wait(self):
        self.waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


def linked(scenario):
    async def run():
        (near, other), far = [await RpcChannel.over(end) for end in socket.socketpair()], Far()
        serving = asyncio.gather(near.serve(None), other.serve(far))
        await asyncio.wait_for(scenario(near, far, other._writer.close), PATIENCE)
        other._writer.close()
        await serving

    asyncio.run(run())


def test_replies_of_any_size_find_their_callers_in_any_order():
    async def scenario(channel, far, hang_up):
        values = [bytes([size % 256]) * size for size in (0, 1, 150_528, 9_000_001)]
        calls = (channel.call("echo", value, 0.04 - 0.01 * number) for number, value in enumerate(values))
        assert await asyncio.gather(*calls) == values

    linked(scenario)


def test_a_refusal_crosses_as_it_is_and_a_fault_is_logged_where_it_happened(caplog):
    async def scenario(channel, far, hang_up):
        with pytest.raises(StillLoading, match="/readyz"):
            await channel.call("fail", StillLoading)
        with pytest.raises(RuntimeError, match="logged"):
            await channel.call("fail", ZeroDivisionError)
        assert "ZeroDivisionError" in caplog.text

    linked(scenario)


def test_cancelling_a_call_cancels_it_at_the_other_end():
    async def scenario(channel, far, hang_up):
        call = asyncio.create_task(channel.call("wait"))
        await far.waiting.wait()
        call.cancel()
        await far.cancelled.wait()
        assert await channel.call("echo", 1) == 1

    linked(scenario)


def test_no_call_waits_for_an_end_that_is_gone():
    async def scenario(channel, far, hang_up):
        pending = asyncio.create_task(channel.call("wait"))
        await far.waiting.wait()
        hang_up()
        for call in pending, channel.call("echo", 1):
            with pytest.raises(Unavailable):
                await call

    linked(scenario)
