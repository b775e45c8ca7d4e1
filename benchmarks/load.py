"""A closed-loop HTTP load: each client sends its next request when the last is answered."""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple

import aiohttp


class Run(NamedTuple):
    seconds: float
    latencies: list[float]

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def drive(url: str, bodies: Iterable[bytes], clients: int) -> Run:
    """Post each JSON body once. Any answer but 200 is an error."""
    pending, latencies = iter(bodies), []

    async def client(session: aiohttp.ClientSession) -> None:
        for body in pending:
            sent = time.perf_counter()
            async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as response:
                await response.read()
            latencies.append(time.perf_counter() - sent)

    async def run() -> Run:
        async with aiohttp.ClientSession(raise_for_status=True, connector=aiohttp.TCPConnector(limit=0)) as session:
            started = time.perf_counter()
            await asyncio.gather(*(client(session) for _ in range(clients)))
            return Run(time.perf_counter() - started, latencies)

    return asyncio.run(run())
