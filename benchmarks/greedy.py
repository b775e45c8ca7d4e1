"""The worst that the default limits allow, and what it does to a polite caller and to the server's memory."""

import asyncio
import base64
import io
import json
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from statistics import median
from threading import Event, Thread

import aiohttp
import httpx
import imagecodecs
import numpy as np
import psutil
from PIL import Image

from common import CAT, print_table
from servers import Server

MOST_SLOWDOWN = 3
MOST_MEMORY_MB = 6_144  # as in docs/configuration.md
LABELS = ["cat", "goose"]

Body = Callable[[], bytes]


def batch(image: bytes, count: int, **fields: object) -> bytes:
    question = {"images": count * [base64.b64encode(image).decode()], "labels": LABELS} | fields
    return json.dumps(question, ensure_ascii=False).encode()


def saved(image: Image.Image, kind: str, **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def attacks() -> dict[str, tuple[Body, int]]:
    """By name, a body and the number of connections that keep sending it."""
    cat, huge = CAT.read_bytes(), Image.new("RGBA", (12_000, 10_000))
    bodies = {
        "64 small photos": (batch(cat, 64), 8),
        "64 PNGs of 12 megapixels": (batch(saved(Image.open(CAT).resize((4_000, 3_000), 0), "PNG"), 64), 3),
        "64 WebPs of 120 megapixels": (batch(saved(huge, "WEBP", lossless=True, method=0), 64), 3),
        "JPEG XLs of 40 megapixels": (
            batch(imagecodecs.jpegxl_encode(np.zeros((5_000, 8_000, 4), np.uint8), effort=1), 8),
            3,
        ),
        "120 MB of JSON with an emoji": (batch(bytes(30 * 10**6), 3, labels=["cat", "🐈 goose"]), 3),
        "The largest answer": (batch(cat, 64, labels=[f"{n:<900}" for n in range(130)], explain=True), 2),
    }
    return {name: (lambda body=body: body, clients) for name, (body, clients) in bodies.items()} | {
        "5,000 new labels": (lambda: batch(cat, 1, labels=[secrets.token_hex(5) for _ in range(5_000)]), 2)
    }


def send(url: str, body: Body, clients: int, address: str) -> None:
    async def client(session: aiohttp.ClientSession) -> None:
        while True:
            with suppress(aiohttp.ClientError):
                async with session.post(url, data=io.BytesIO(body())) as response:
                    await response.read()
            await asyncio.sleep(0.2)  # or this process, and not the server's work, would take the cores

    async def run() -> None:
        connector = aiohttp.TCPConnector(local_addr=(address, 0))
        async with asyncio.timeout(120), aiohttp.ClientSession(connector=connector) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    asyncio.run(run())


@contextmanager
def greedy(server: Server, *callers: tuple[Body, int]) -> Iterator[None]:
    """Each caller is a process with a loopback address of its own. The block ends when the server has caught up."""
    url, process = f"{server.url}/classify/batch", get_context("fork").Process
    senders = [process(target=send, args=(url, *each, f"127.0.0.{2 + n}")) for n, each in enumerate(callers)]
    for sender in senders:
        sender.start()
    try:
        time.sleep(2)
        yield
    finally:
        for sender in senders:
            sender.kill()
            sender.join()
        while psutil.Process(server.process.pid).cpu_percent(1) > 20:
            pass


def polite(server: Server, seconds: float, statuses: Counter[int]) -> float:
    """The median time of one small photo after another, with pauses."""
    times, end, rng = [], time.monotonic() + seconds, np.random.default_rng(0)
    with httpx.Client(base_url=server.url, timeout=60, verify=False) as client:
        while time.monotonic() < end:
            response = client.post("/classify", files={"image": CAT.read_bytes()}, data={"labels": LABELS})
            times.append(response.elapsed.total_seconds())
            statuses[response.status_code] += 1
            time.sleep(rng.uniform(0.1, 0.3))
    return median(times)


def fairness(server: Server, seconds: float) -> bool:
    rows, statuses = [], Counter[int]()
    for name, attack in attacks().items():
        alone = polite(server, seconds / 3, statuses)
        with greedy(server, attack):
            beside = polite(server, seconds, statuses)
        rows.append([name, round(1000 * alone), round(1000 * beside), round(beside / alone, 2)])
    print_table(["The greedy caller sends", "Polite caller alone, ms", "Beside it, ms", "Ratio"], rows)
    print(f"The polite caller's statuses: {dict(statuses)}\n")
    return set(statuses) == {200} and max(row[-1] for row in rows) <= MOST_SLOWDOWN


def memory(server: Server, seconds: float) -> bool:
    """All the attacks at once, twice each. Counts the server with its Redis and its idle worker."""

    def resident() -> float:
        model = psutil.Process(server.process.pid)
        return sum(each.memory_info().rss for each in (model, *model.children(recursive=True))) / 2**20

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.Error):
                seen.append(resident())

    seen, done, callers = [resident()], Event(), 2 * [*attacks().values()]
    with greedy(server, *callers):
        Thread(target=watch).start()
        time.sleep(seconds)
    time.sleep(10)
    done.set()
    print_table(["Resident MB before", "At the peak", "Afterwards"], [[*map(round, (seen[0], max(seen), seen[-1]))]])
    return max(seen) <= MOST_MEMORY_MB and seen[-1] <= 1.15 * seen[0]
