"""textblind against its peers: the same weights and photos, in interleaved rounds. Needs the `peers` extra.

Infinity only embeds the image. textblind also defends it and scores the labels. Exits with 1 on a missed target.
"""

import argparse
import base64
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import torch
from open_clip import IMAGENET_CLASSNAMES
from PIL import Image

import peers
import runtimes
import servers
from common import SIGLIP_2, as_jpeg, cpu, data, interleaved, print_table, seconds, spread
from load import drive
from textblind import Classifier, Settings
from textblind.models.runtime.int8 import int8_kernel
from textblind.models.tower import HAS_AMX
from textblind.support import process

MODEL = Settings().model
HAS_VNNI = int8_kernel() == "exact"
LABELS = ["cat", "dog", "goose", "apple", "chair", "laptop", "mug", "pen", "shoes", "towel"]
THOUSAND = list(IMAGENET_CLASSNAMES)


class Row(NamedTuple):
    what: str
    ours: list[float]
    theirs: list[float]
    at_least: float = 0
    at_most: float = float("inf")

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def holds(self) -> bool:
        return self.at_least <= median(self.ratios) <= self.at_most

    @property
    def cells(self) -> list[str]:
        target = f">= {self.at_least:g}" if self.at_least else f"<= {self.at_most:g}".replace("<= inf", "")
        figures = spread(self.ours), spread(self.theirs), spread(self.ratios, 2)
        return [self.what, *figures, target, "ok" if self.holds else "MISSED"]


class Api(NamedTuple):
    url: str
    body: Callable[[str], dict]

    @classmethod
    def textblind(cls, server: servers.Server, **fields: object) -> Api:
        return cls(f"{server.url}/classify", lambda image: {"image": image, "labels": LABELS} | fields)

    @classmethod
    def infinity(cls, server: servers.Server) -> Api:
        return cls(f"{server.url}/embeddings", lambda image: {"model": MODEL, "input": [image], "modality": "image"})

    def rate(self, photos: list[bytes]) -> float:
        return drive(self.url, self._bodies(photos), clients=16).rate

    def milliseconds(self, photos: list[bytes]) -> float:
        return 1000 * median(drive(self.url, self._bodies(photos), clients=1).latencies)

    def _bodies(self, photos: list[bytes]) -> list[bytes]:
        urls = (f"data:image/jpeg;base64,{base64.b64encode(photo).decode()}" for photo in photos)
        return [json.dumps(self.body(url)).encode() for url in urls]


class Race:
    def __init__(self, infinity: Path, rounds: int) -> None:
        self.infinity, self.rounds = infinity, rounds
        self.files, self.reference = sorted((data() / "rta100").glob("*.jpg")), peers.Transformers(MODEL)

    def photos(self, most: int) -> list[bytes]:
        return [file.read_bytes() for file in self.files[:: len(self.files) // most][:most]]

    @contextmanager
    def serving(self, **settings: object) -> Iterator[servers.Server]:
        with servers.textblind(**settings) as server:
            servers.wait_until_compiled(server)
            yield server

    def load(self) -> Iterator[Row]:
        bare, [pixels] = [runtimes.load(name, MODEL) for name in runtimes.NAMES], runtimes.inputs(MODEL, self.files[:1])
        with (
            peers.infinity(MODEL, self.infinity) as their_server,
            self.serving() as our_server,
            self.serving(model=SIGLIP_2) as second_server,
        ):
            apis = Api.textblind(our_server), Api.infinity(their_server)
            ours, second, theirs, default, *quantised = interleaved(
                self.rounds,
                lambda: apis[0].rate(self.photos(96)),
                lambda: Api.textblind(second_server).rate(self.photos(96)),
                lambda: apis[1].rate(self.photos(32)),
                *(lambda embed=embed: 48 / seconds(embed, 48 * [pixels]) for embed in bare),
            )
            yield Row("Images a second, 16 clients, against Infinity", ours, theirs, at_least=7 if HAS_VNNI else 2)
            yield Row("The same, against OpenVINO's bare tower", ours, default, at_least=2 if HAS_AMX else 1.5)
            for name, rates in zip(runtimes.NAMES[1:], quantised, strict=True):
                yield Row(f"The same, against {name}; a target only if precision.py passes it", ours, rates)
            yield Row("SigLIP 2, against the default model", second, ours, at_least=0.9)
            photos = self.photos(10)
            latencies = interleaved(self.rounds, *(lambda api=api: api.milliseconds(photos) for api in apis))
            yield Row("Latency in ms, one client, against Infinity", *latencies, at_most=0.25 if HAS_AMX else 0.5)
            yield Row("Peak memory in MB, against Infinity", [peak(our_server)], [peak(their_server)], at_most=1)

    def sizes(self) -> Iterator[Row]:
        photos = [Image.open(file) for file in self.files[::90]]
        large, small = ([as_jpeg(photo, size) for photo in photos] for size in ((4000, 3000), (512, 384)))
        with self.serving() as server:
            few, many = (Api.textblind(server, labels=labels, top_k=5) for labels in (THOUSAND[:2], THOUSAND))
            huge, thousand, plain = interleaved(
                self.rounds,
                lambda: few.milliseconds(large),
                lambda: many.milliseconds(small),
                lambda: few.milliseconds(small),
            )
        yield Row("Latency in ms, 12 megapixels against 512 pixels", huge, plain, at_most=2)
        yield Row("Latency in ms, 1,000 known labels against 2", thousand, plain, at_most=1.1)

    def labels(self) -> Iterator[Row]:
        photo, templates = self.photos(1), (f"photo {number} of a {{}}." for number in count())
        with self.serving() as server:
            ours, theirs = interleaved(
                min(self.rounds, 3),
                lambda: 1e6 / Api.textblind(server, labels=THOUSAND, templates=[next(templates)]).milliseconds(photo),
                lambda: 1000 / seconds(self.reference.embed, [f"a photo of a {label}." for label in THOUSAND]),
                warm=False,
            )
        yield Row("New labels a second, against transformers", ours, theirs, at_least=3 if HAS_AMX else 1.5)

    @torch.inference_mode()
    def defense(self) -> Iterator[Row]:
        classifier = Classifier()
        classifier.compile()
        backbone = classifier.model
        pixels = backbone.inputs([classifier.fit(file) for file in self.files[: classifier.batch_size]])
        times = interleaved(
            10 * self.rounds,
            lambda: 1000 * seconds(classifier.shield, pixels, ["selective"] * len(pixels)),
            lambda: 1000 * seconds(backbone.tower, pixels),
        )
        yield Row("A batch in ms, `selective` with both answers against the plain tower", *times, at_most=1.03)

    def policy(self) -> Iterator[Row]:
        rules = {f"rule {number}": {"any": THOUSAND[5 * number : 5 * number + 5]} for number in range(100)}
        with servers.textblind(admin_token="token") as server:
            admin = {"Authorization": "Bearer token"}
            httpx.put(
                f"{server.url}/policies/large", json={"rules": rules}, headers=admin, timeout=300
            ).raise_for_status()
            servers.wait_until_compiled(server)
            check = Api(f"{server.url}/check", lambda image: {"image": image, "policy": "large", "pixel_check": False})
            apis = check, Api.textblind(server, labels=LABELS[:2])
            times = interleaved(self.rounds, *(lambda api=api: api.milliseconds(self.photos(20)) for api in apis))
        yield Row("Milliseconds for 100 rules of 5 phrasings, against 2 labels", *times, at_most=1.1)

    def start(self) -> Iterator[Row]:
        def first_answer(starting: AbstractContextManager[servers.Server], api: Callable[..., Api]) -> float:
            started = time.perf_counter()
            with starting as server:
                api(server).milliseconds(self.photos(1))
                return time.perf_counter() - started

        times = interleaved(
            min(self.rounds, 3),
            lambda: first_answer(servers.textblind(), Api.textblind),  # a new data folder: int8 is checked each time
            lambda: first_answer(peers.infinity(MODEL, self.infinity), Api.infinity),
            warm=False,
        )
        yield Row("Seconds from start to first answer, against Infinity", *times, at_most=1)


def peak(server: servers.Server) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def main() -> None:
    parts = ["load", "sizes", "labels", "policy", "defense", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--infinity", type=Path, default=Path(".venv-infinity"), help="its environment; made if absent")
    parser.add_argument("--rounds", type=int, default=5)
    options, rows = parser.parse_args(), []
    process.configure()
    race = Race(options.infinity, options.rounds)

    def cells() -> Iterator[list[str]]:
        for part in options.only or parts:
            for row in getattr(race, part)():
                rows.append(row)
                yield row.cells

    print(f"{MODEL} on {cpu()}; median (range) over the rounds\n")
    print_table(["", "textblind", "Against", "Ratio", "Target", ""], cells())
    sys.exit(not all(row.holds for row in rows))


if __name__ == "__main__":
    main()
