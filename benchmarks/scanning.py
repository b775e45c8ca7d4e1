"""`textblind scan`, against its targets. Needs the `ray` extra and SeaweedFS. Exits with 1 on a missed target.

A scan's rate leaves out loading the model. It counts listing, compiling, every row, and finishing the output.
`memory` and `kills` are far quicker if TEXTBLIND_MODEL names a tiny model.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from open_clip import IMAGENET_CLASSNAMES

import ray_cluster
import s3
import servers
from common import CAT, Gate, cpu, data, interleaved
from speed import LABELS, Api
from textblind.inputs.folders import pictures_in
from textblind.models.runtime.device import cores
from textblind.scan.tables import ScanTable

ASK = [f"--label={label}" for label in LABELS]
FORMATS = ".csv", ".jsonl", ".parquet"
MILLION = 1_000_000


class Run(NamedTuple):
    summary: dict
    seconds: float  # of the whole command
    peak: float  # MB

    @property
    def rate(self) -> float:
        return self.summary["added"] / self.summary["seconds"]


def start(*arguments: object, **environment: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "textblind", "scan", "--json", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment)


def scan(*arguments: object, **environment: str) -> Run:
    started, child = time.perf_counter(), start(*arguments, **environment)
    summary, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    assert status == 0, arguments
    return Run(json.loads(summary), time.perf_counter() - started, usage.ru_maxrss / 1024)


def rows_of(output: Path, *columns: str) -> list[dict]:
    return [row for rows in ScanTable.at(output).rows(columns or None) for row in rows.to_pylist()]


def size_of(output: Path) -> int:
    """Of the file that grows, which for Parquet is the journal."""
    growing = output.with_name(f"{output.name}.partial") if output.suffix == ".parquet" else output
    return growing.stat().st_size if growing.exists() else 0


def wait_for_growth(child: subprocess.Popen[bytes], output: Path) -> None:
    before = size_of(output)
    while size_of(output) <= before and child.poll() is None:
        time.sleep(0.005)


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds = scratch, rounds
        self.photos = sorted((data() / "rta100").glob("*.jpg"))

    def output(self, suffix: str = ".parquet") -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), f"scan{suffix}")

    def folder(self, count: int, photos: list[Path] | None = None) -> Path:
        """Of `count` files, a thousand to a subfolder. Those with the same content are hard links."""
        folder, photos = Path(tempfile.mkdtemp(dir=self.scratch)), photos or self.photos
        for number in range(count):
            (file := self.named(folder, number)).parent.mkdir(exist_ok=True)
            # A file system limits the links to one file.
            first = number % len(photos) + number // (10_000 * len(photos)) * 10_000 * len(photos)
            if first == number:
                shutil.copy(photos[number % len(photos)], file)
            else:
                file.hardlink_to(self.named(folder, first))
        return folder

    @staticmethod
    def named(folder: Path, number: int) -> Path:
        return folder / f"{number // 1000:04}" / f"{number:07}.jpg"

    def rates(self) -> Iterator[Gate]:
        folder = self.folder(2_000)
        files = {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.jpg")}
        with servers.textblind() as server, s3.storage() as storage:
            storage.upload("photos", files)
            storage.delay = 0.05
            servers.wait_until_compiled(server)
            Api.textblind(server).rate([*files.values()][:64])
            served, local, remote = interleaved(
                self.rounds,
                lambda: Api.textblind(server).rate([*files.values()]),
                lambda: scan(folder, *ASK, "--output", self.output()).rate,
                lambda: scan("s3://photos", *ASK, "--output", self.output(), **storage.environment).rate,
                warm=False,
            )
        print(f"Images a second: {median(served):.1f} served, {median(local):.1f} from a folder\n")
        yield Gate("From a folder, against the server", median(np.divide(local, served)), at_least=1, digits=2)
        yield Gate("From a bucket at 50 ms, against a folder", median(np.divide(remote, local)), at_least=0.9, digits=2)

    def ray(self) -> Iterator[Gate]:
        folder, rates, rows = self.folder(600), [], []

        def measure(*options: str) -> None:
            output = self.output(".jsonl")
            child = start(folder, *ASK, "--output", output, *options, **ray_cluster.ENVIRONMENT)
            wait_for_growth(child, output)
            started, early, last = time.perf_counter(), len(rows_of(output, "file")), 0.0
            while child.poll() is None:
                wait_for_growth(child, output)
                last = time.perf_counter() if child.poll() is None else last
            rows.append({row["file"]: row for row in rows_of(output)})
            rates.append((len(rows[-1]) - early) / (last - started))

        measure()
        with ray_cluster.cluster(cores()) as (address, _):
            measure("--ray", address)
        same = sum(row == rows[1].get(file) for file, row in rows[0].items()) / max(map(len, rows))
        yield Gate("With Ray, from its first row on, against without", rates[1] / rates[0], at_least=0.8, digits=2)
        yield Gate("Rows that are the same with Ray, %", 100 * same, at_least=100)

    def memory(self) -> Iterator[Gate]:
        few, many = (scan(self.folder(count), *ASK, "--output", self.output()) for count in (2_000, 20_000))
        print(f"Peak MB: {few.peak:.0f} and {many.peak:.0f}. Images a second: {few.rate:.1f} and {many.rate:.1f}\n")
        yield Gate("Peak memory, 20,000 files against 2,000", many.peak / few.peak, at_most=1.1, digits=2)

    def repeated(self, sample: Path, count: int, suffix: str, folder: Path) -> Path:
        """An output with `count` rows, which are those of `sample` under new names."""
        rows, table = pa.concat_tables(ScanTable.at(sample).rows()), ScanTable.at(self.output(suffix))
        rows = rows.take(np.resize(np.arange(len(rows)), 10_000))
        for first in range(0, count, len(rows)):
            names = [str(self.named(folder, number)) for number in range(first, first + len(rows))]
            table.append(rows.set_column(0, "file", pa.array(names)))
        table.finish()
        return table.path

    def resume(self) -> Iterator[Gate]:
        folder = self.folder(MILLION + 200, [CAT])
        loading = (run := scan(CAT, *ASK, "--output", sample := self.output())).seconds - run.summary["seconds"]
        for suffix in FORMATS:
            output = self.repeated(sample, MILLION, suffix, folder)
            started, child = time.perf_counter(), start(folder, *ASK, "--output", output)
            wait_for_growth(child, output)
            waited = time.perf_counter() - started - loading
            assert json.loads(child.communicate()[0])["added"] == 200
            yield Gate(f"Seconds to the first new row after a million, {suffix}", waited, at_most=30)

    @cached_property
    def embeddings(self) -> Path:
        """Of honest photos and packaged goods, with one attacked photo in ten."""
        honest = pictures_in([data() / "photos/test", data() / "products/test"])[::3]
        scan(*honest, *self.photos[: len(honest) // 9], "--embed", "--output", output := self.output())
        return output

    def rescore(self) -> Iterator[Gate]:
        rules = {f"rule {number}": {"any": IMAGENET_CLASSNAMES[5 * number : 5 * number + 5]} for number in range(100)}
        (policy := self.scratch / "policy.json").write_text(json.dumps({"rules": rules}))
        stored = partial(self.repeated, self.embeddings, suffix=".parquet", folder=self.scratch)
        scan(self.embeddings, "--policy", policy, "--output", self.output())  # the phrasings are embedded once
        few = scan(stored(MILLION // 10), "--policy", policy, "--output", self.output())
        many = scan(source := stored(MILLION), "--policy", policy, "--output", output := self.output())
        paged = scan(source, "--policy", policy, "--output", output, "--report", page := output.with_suffix(".html"))
        print(
            f"Bytes a row: {source.stat().st_size / MILLION:.0f} stored, {output.stat().st_size / MILLION:.0f} scored"
        )
        print(f"Review page, no pictures: {paged.summary['seconds']} s, {page.stat().st_size / 1e6:.1f} MB\n")
        yield Gate("Seconds to score a million embeddings, 100 rules, whole command", many.seconds, at_most=60)
        yield Gate("Its peak memory, against 100,000", many.peak / few.peak, at_most=1.1, digits=2)

    def kills(self) -> Iterator[Gate]:
        """Each comes at a random moment after the run has written something. The tests also cut at every byte."""
        rng = random.Random(0)
        for suffix in FORMATS:
            folders, output, killed = [self.folder(500, [CAT])], self.output(suffix), 0
            while killed < 20:
                child = start(*folders, "--embed", "--output", output, TEXTBLIND_BATCH_SIZE="1", TEXTBLIND_COMPILE="0")
                wait_for_growth(child, output)
                time.sleep(rng.uniform(0, 0.8))
                child.kill()
                assert child.wait() in (0, -signal.SIGKILL), "The scan failed by itself."
                killed += child.returncode != 0
                if child.returncode == 0:  # it ended first
                    folders.append(self.folder(1_500, [CAT]))
            scan(*folders, "--embed", "--output", output)
            seen = Counter(row["file"] for row in rows_of(output, "file"))
            wrong = sum(abs(seen[str(file)] - 1) for folder in folders for file in folder.rglob("*.jpg"))
            yield Gate(f"Rows lost or doubled after 20 kills, {suffix}", wrong, at_most=0, digits=0)


def main() -> None:
    parts = ["rates", "ray", "memory", "resume", "rescore", "kills"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print(cpu(), "\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.rounds)
        passed = [Gate.report(list(getattr(bench, part)())) for part in options.only or parts]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
