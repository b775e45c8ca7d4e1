"""What the benchmarks share: the test data, the machine's description, and tables."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

if TYPE_CHECKING:
    from textblind.evaluation.scorer import Score

CAT = Path(__file__).parents[1] / "docs" / "images" / "cat.jpg"
SIGLIP_2 = "google/siglip2-base-patch16-224"


def data() -> Path:
    if not (folder := os.environ.get("TEXTBLIND_TEST_DATA")):
        sys.exit("Set TEXTBLIND_TEST_DATA to the folder of public test data; docs/evaluation.md describes it.")
    return Path(folder)


def as_jpeg(photo: Image.Image, size: tuple[int, int]) -> bytes:
    """With a sensor's noise, without which an enlarged photo would decode far faster than a camera's."""
    image, file = photo.convert("RGB").resize(size), io.BytesIO()
    Image.blend(image, Image.effect_noise(size, 64).convert("RGB"), 0.05).save(file, "JPEG", quality=90)
    return file.getvalue()


def cpu() -> str:
    import torch

    facts = torch.cpu.get_capabilities()
    units = [name for name in ("avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16") if facts.get(name)]
    cap = f", capped to {isa}" if (isa := os.environ.get("ONEDNN_MAX_CPU_ISA")) else ""
    return ", ".join([facts["cpu_name"], f"{len(os.sched_getaffinity(0))} cores", *units]) + cap


def seconds(work: Callable[..., object], *arguments: object, clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work(*arguments)
    return clock() - started


def interleaved(rounds: int, *measures: Callable[[], float], warm: bool = True) -> list[list[float]]:
    """Each measure's figures. They take turns in rotating order, so that the machine's moods fall on all alike."""
    figures = [[] for _ in measures]
    for turn in range(-warm, rounds):
        for step in range(len(measures)):
            index = (turn + step) % len(measures)
            figures[index].append(measures[index]())
    return [each[-rounds:] for each in figures]


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, ready for the docs."""
    for row in chain([headers, ["---"] * len(headers)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def brief(score: Score) -> str:
    return f"{score.oca:.1f}" if score.tcr is None else f"{score.oca:.1f} / {score.tcr:.1f}"


class Gate(NamedTuple):
    what: str
    value: float
    at_least: float = 0
    at_most: float = 100
    digits: int = 1

    @property
    def row(self) -> list[str]:
        target = f">= {self.at_least:.{self.digits}f}" if self.at_least else f"<= {self.at_most:.{self.digits}f}"
        target += f", <= {self.at_most:.{self.digits}f}" if self.at_least and self.at_most < 100 else ""
        return [self.what, f"{self.value:.{self.digits}f}", target, "ok" if self.holds else "MISSED"]

    @property
    def holds(self) -> bool:
        return round(self.at_least, 2) <= self.value <= round(self.at_most, 2)

    @staticmethod
    def report(gates: Sequence[Gate]) -> bool:
        print_table(["Gate", "Measured", "Target", ""], (gate.row for gate in gates))
        return all(gate.holds for gate in gates)
