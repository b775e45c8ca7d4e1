"""Slows large uploads while several callers use the server, since parsing one holds the interpreter lock."""

import asyncio
import time

from cachetools import LRUCache

from textblind.settings import MB
from textblind.support.callers import Sharing, caller

UNPACED_BYTES = MB  # of each body
BYTES_A_SECOND = 20 * MB  # for all of one caller's bodies together

_sharing, _free_at = Sharing(), LRUCache[str, float](1_024)


async def pace(received: int, size: int) -> None:
    """Wait for the caller's turn to have `size` more bytes read, of a body of which `received` have been."""
    if not received:
        _sharing.note_use()
    elif received > UNPACED_BYTES and _sharing.is_shared():
        now = time.monotonic()
        _free_at[caller.get()] = free_at = max(now, _free_at.get(caller.get(), 0)) + size / BYTES_A_SECOND
        await asyncio.sleep(free_at - now)
