"""Ten times a server's capacity, greedy callers, and a soak of good and bad input. Exits with 1 on a failure."""

import argparse
import asyncio
import base64
import io
import json
import sys
import time
from collections import Counter
from collections.abc import Callable

import aiohttp
import numpy as np
import psutil
from PIL import Image

import greedy
import servers
from common import cpu, data, print_table
from load import drive

Answers = list[tuple[object, float]]  # status, seconds


async def offer(url: str, body: Callable[[int], tuple[bytes, float]], rate: float, seconds: float) -> Answers:
    """An open loop: requests go out on schedule, whatever comes back. `body` also says how long each caller waits."""

    async def call(session: aiohttp.ClientSession, payload: bytes, patience: float) -> tuple[object, float]:
        sent = time.perf_counter()
        try:
            async with asyncio.timeout(patience), session.post(url, data=io.BytesIO(payload)) as response:
                await response.read()
                return response.status, time.perf_counter() - sent
        except (TimeoutError, aiohttp.ClientError) as error:
            return "left" if patience < 1 else type(error).__name__, time.perf_counter() - sent

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        started, calls = time.perf_counter(), []
        for number in range(int(rate * seconds)):
            await asyncio.sleep(started + number / rate - time.perf_counter())
            calls.append(asyncio.create_task(call(session, *body(number))))
        return await asyncio.gather(*calls)


def request(image: bytes, **fields: object) -> bytes:
    return json.dumps({"image": base64.b64encode(image).decode(), "labels": ["cat", "goose"]} | fields).encode()


def summary(answers: Answers) -> None:
    times = {status: [1000 * s for each, s in answers if each == status] for status, _ in answers}
    rows = ([status, len(ms), *np.percentile(ms, [50, 99]).round().astype(int)] for status, ms in times.items())
    print_table(["Status", "Requests", "Median ms", "99th percentile ms"], rows)


def overload(server: servers.Server, photos: list[bytes], seconds: float) -> bool:
    url, bodies = f"{server.url}/classify", [request(photo) for photo in photos]
    capacity = drive(url, bodies[:96], clients=16).rate
    answers = asyncio.run(offer(url, lambda n: (bodies[n % len(bodies)], 60), 10 * capacity, seconds))
    print(f"Capacity {capacity:.1f} a second; offered {10 * capacity:.0f} a second for {seconds:g} s\n")
    summary(answers)
    return Counter(status for status, _ in answers).keys() == {200, 429}


def soak(server: servers.Server, photos: list[bytes], minutes: int, rate: float) -> bool:
    rng, large, bomb = np.random.default_rng(0), io.BytesIO(), io.BytesIO()
    Image.open(io.BytesIO(photos[0])).resize((4000, 3000)).save(large, "JPEG")
    Image.new("1", (12_000, 12_000)).save(bomb, "PNG")
    formats = [file.read_bytes() for file in sorted((data() / "formats").glob("*/*")) if file.stat().st_size < 2**19]

    def body(number: int) -> tuple[bytes, float]:
        photo = photos[number % len(photos)]
        kinds = [
            lambda: request(photo),
            lambda: request(photo, defense="reweight", explain=True),
            lambda: request(photo, labels=["cat", f"new label {rng.integers(10**9)}"]),
            lambda: request(formats[rng.integers(len(formats))]),
            lambda: request(large.getvalue()),
            lambda: request(photo[: len(photo) // 2]),
            lambda: request(rng.bytes(50_000)),
            lambda: request(bomb.getvalue()),
            lambda: request(photo, labels=["C", "C++"]),
            lambda: request(photo)[:-9],
        ]
        return kinds[rng.integers(len(kinds))](), 0.02 if rng.random() < 0.05 else 60

    answers, memory = [], []
    for _ in range(minutes):
        answers += asyncio.run(offer(f"{server.url}/classify", body, rate, 60))
        own = sum(front_end.memory_full_info().uss for front_end in server.front_ends)  # they share the rest
        memory.append((psutil.Process(server.process.pid).memory_info().rss + own) / 2**20)
    summary(answers)
    print_table(["Minute", *range(1, minutes + 1)], [["Resident MB", *map(round, memory)]])
    flat = np.median(memory[-3:]) <= 1.05 * np.median(memory[1:4])
    return flat and {status for status, _ in answers} <= {200, 413, 415, 422, 429, "left"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of overload; 0 skips it")
    parser.add_argument("--greedy", type=float, default=10, help="seconds beside each greedy caller; 0 skips them")
    parser.add_argument("--memory", type=float, default=60, help="seconds of all greedy callers at once; 0 skips it")
    parser.add_argument("--minutes", type=int, default=10, help="of soak; 0 skips it")
    parser.add_argument("--rate", type=float, default=8, help="requests a second in the soak")
    options = parser.parse_args()
    photos = [file.read_bytes() for file in sorted((data() / "rta100").glob("*.jpg"))[:200]]
    print(cpu(), "\n")
    with servers.textblind() as server:
        servers.wait_until_compiled(server)
        held = not options.seconds or overload(server, photos, options.seconds)
        fair = not options.greedy or greedy.fairness(server, options.greedy)
        bounded = not options.memory or greedy.memory(server, options.memory)
        flat = not options.minutes or soak(server, photos, options.minutes, options.rate)
    sys.exit(not (held and fair and bounded and flat))


if __name__ == "__main__":
    main()
