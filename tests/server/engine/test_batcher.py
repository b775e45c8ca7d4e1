import asyncio
from queue import Queue
from threading import Semaphore

import pytest

from server.harness import PATIENCE
from textblind.server.engine.batcher import Batcher


def started(begin):
    batcher = Batcher(begin, size=8)
    batcher.start(lambda: None)
    return batcher


def test_a_second_batch_begins_while_the_device_works_and_the_rest_wait_to_form_one():
    begun, device = Queue(), Semaphore(0)

    def begin(items):
        begun.put(items)
        return lambda: device.acquire(timeout=PATIENCE) and items

    async def run():
        batcher, futures = started(begin), []
        for item in 0, 1:
            futures.append(batcher.submit(item))
            assert begun.get(timeout=PATIENCE) == [item]
        for item in 2, 3, 4:
            futures.append(batcher.submit(item))
            await asyncio.sleep(0.01)
        device.release()
        assert (await futures[0], begun.get(timeout=PATIENCE), futures[1].done()) == (0, [2, 3, 4], False)
        device.release(2)
        assert await asyncio.gather(*futures) == [0, 1, 2, 3, 4]

    asyncio.run(run())


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("in beginning", KeyError, "in beginning"),
        ("in finishing", ZeroDivisionError, "by zero"),
        ("no result", ValueError, "shorter"),
    ],
)
def test_failed_batches_do_not_stop_the_batcher(fault, error, message):
    finishes = {"in finishing": lambda: 1 / 0, "no result": list, "good": lambda: [7]}

    async def run():
        batcher = started(lambda items: finishes[items[0]])
        for _ in range(3):
            with pytest.raises(error, match=message):
                await batcher.submit(fault)
        assert await batcher.submit("good") == 7

    asyncio.run(asyncio.wait_for(run(), PATIENCE))
