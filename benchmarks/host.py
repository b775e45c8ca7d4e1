"""The processor time that an image costs around the model, which is what limits a server on a GPU. Needs no GPU.

The server runs with a stand-in for the device: it repeats one real result, after a wait in which batches fill.
"""

import argparse
import base64
import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from unittest.mock import patch

import psutil
from PIL import Image

import servers
from common import as_jpeg, cpu, data, interleaved, print_table, spread
from load import drive

LABELS = ["cat", "goose", "apple", "chair", "laptop", "mug", "pen", "towel"]
SECONDS_A_BATCH = 0.04


def serve_without_a_tower() -> None:
    from textblind import cli
    from textblind.classify import forward
    from textblind.defense.shield import Shield, ShieldOutput
    from textblind.models.preprocess import Preprocess

    look, normalise, download, kept = Shield.__call__, Preprocess.normalise, forward.download, []

    def repeat(shield: Shield, pixels, defenses) -> ShieldOutput:
        if not kept:
            kept.extend(look(shield, normalise(shield.backbone.preprocess, pixels), defenses))
            kept[-2][0, :20] = kept[-1][0, :20] = True  # some writing, so that answers have boxes
        return ShieldOutput(*(view.expand(len(pixels), *view.shape[1:]) for view in kept))

    with (
        patch.object(Shield, "__call__", repeat),
        patch.object(Preprocess, "normalise", lambda _, pixels: pixels),
        patch.object(forward, "download", lambda views: lambda: time.sleep(SECONDS_A_BATCH) or download(views)()),
    ):
        cli.main()


def costs(server: servers.Server, route: str, bodies: list[bytes], size: int) -> tuple[float, float]:
    """Milliseconds an image, in the model's process and in all its front ends."""
    groups = [psutil.Process(server.process.pid)], server.front_ends

    def spent() -> list[float]:
        return [sum(sum(each.cpu_times()[:2]) for each in group) for group in groups]

    before = spent()
    drive(server.url + route, bodies, clients=128 // size)
    return tuple(1000 * (after - start) / (len(bodies) * size) for start, after in zip(before, spent(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options, files = parser.parse_args(), sorted((data() / "rta100").glob("*.jpg"))[::63]
    photos = [base64.b64encode(as_jpeg(Image.open(file), (512, 384))).decode() for file in files]
    loads = {
        "/classify": (128 * [json.dumps({"image": each, "labels": LABELS}).encode() for each in photos], 1),
        "/classify/batch": (128 * [json.dumps({"images": photos, "labels": LABELS}).encode()], len(photos)),
    }
    measures: dict[tuple[int, str], Callable] = {}
    with ExitStack() as stack:
        for count in 0, 2:
            starting = servers.textblind(program=[__file__], front_ends=count, compile=False, batch_size=64)
            server = stack.enter_context(starting)
            measures |= {(count, route): partial(costs, server, route, *load) for route, load in loads.items()}
        figures = interleaved(options.rounds, *measures.values())
    print(f"{cpu()}; JPEGs of 512 x 384; milliseconds an image, median (range)\n")
    rows = []
    for key, rounds in zip(measures, figures, strict=True):
        model, front_ends = zip(*rounds, strict=True)
        rows.append([*key, spread(model, 2), spread(front_ends, 2), f"{5 * median(map(sum, rounds)):.1f}"])
    print_table(["Front ends", "Route", "The model's process", "The front ends", "Cores for 5,000 a second"], rows)


if __name__ == "__main__":
    serve_without_a_tower() if sys.argv[1:2] == ["serve"] else main()
