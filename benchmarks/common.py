"""What the benchmarks share: the test data, the machine's description, and tables."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median


def data() -> Path:
    if not (folder := os.environ.get("TEXTBLIND_TEST_DATA")):
        sys.exit("Set TEXTBLIND_TEST_DATA to the folder of public test data; docs/evaluation.md describes it.")
    return Path(folder)


def cpu() -> str:
    import torch

    facts = torch.cpu.get_capabilities()
    units = [name for name in ("amx_bf16", "avx512_bf16") if facts.get(name)] or ["no bf16 units"]
    return f"{facts['cpu_name']}, {len(os.sched_getaffinity(0))} cores, {', '.join(units)}"


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, ready for the docs."""
    for row in headers, ["---"] * len(headers), *rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
