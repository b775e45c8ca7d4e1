"""Everything that users wait for, at a small size and at ten times that. Commands include their start."""

import argparse
import base64
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import httpx
from PIL import Image

import servers
from common import CAT, as_jpeg, cpu, data, interleaved, print_table, seconds
from load import drive
from textblind import Classifier
from textblind.inputs.labels import common_labels
from textblind.support import process

VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
LABELS = ["cat", "goose", "mug"]
LABEL_OPTIONS = [f"--label={label}" for label in LABELS]
POLICY = {"rules": {label: {"any": [label]} for label in LABELS}}


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds, self.peaks = scratch, rounds, {}
        self.photos = sorted((data() / "rta100").glob("*.jpg"))[::-1]

    def row(self, what: str, small: int, work: Callable[[int], object]) -> list[str]:
        self.peaks, sizes = {}, (small, 10 * small)
        times = interleaved(self.rounds, *(partial(seconds, work, size) for size in sizes), warm=False)
        peaks = ", ".join(f"{self.peaks[size]:.0f}" for size in sizes if self.peaks)
        return [what, *(f"{size}: {median(each):.2f}" for size, each in zip(sizes, times, strict=True)), peaks]

    def command(self, *arguments: Callable[[int], object] | object) -> Callable[[int], None]:
        def run(size: int) -> None:
            words = [str(each(size) if callable(each) else each) for each in arguments]
            child = subprocess.Popen([sys.executable, "-m", "textblind", *words], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0, words
            self.peaks[size] = usage.ru_maxrss / 1024

        return run

    def commands(self) -> Iterator[list[str]]:
        command = self.command
        yield self.row("`classify`, photos", 50, command("classify", self.folder, *LABEL_OPTIONS))
        scan = "scan", self.folder, *LABEL_OPTIONS, "--output", lambda size: self.folder_for(size) / "scan.csv"
        yield self.row("`scan`, photos", 50, command(*scan))
        (policy := self.scratch / "policy.json").write_text(json.dumps(POLICY))
        calibrate = "calibrate", self.folder, "--policy", policy, "--false-alarms", 0.1, "--output", policy
        yield self.row("`calibrate`, photos", 25, command(*calibrate))
        command("classify", CAT, "--labels-file", self.labels)(1_000)
        yield self.row("`classify`, known labels", 100, command("classify", CAT, "--labels-file", self.labels))
        yield self.row("`evaluate`, photos", 50, command("evaluate", self.folder))
        attack = "attack", self.photos[0], *LABEL_OPTIONS, "--experiment", "pixels", "--output", self.folder_for
        yield self.row("`attack --experiment pixels`, steps", 2, command(*attack, "--steps", str))

    def mining(self) -> Iterator[list[str]]:
        """With 256 samples, `mine` is what happens at the first start of a model that has no circuit."""
        yield self.row(
            "`mine`, samples", 26, self.command("mine", "--samples", str, "--output", self.scratch / "mined")
        )

    def library(self) -> Iterator[list[str]]:
        classifier, photos = Classifier(), [file.read_bytes() for file in self.photos[:200]]
        classifier.classify(photos[0], LABELS)
        for what, images in (
            ("photos", photos),
            ("12-megapixel photos", 80 * [as_jpeg(Image.open(self.photos[0]), (4000, 3000))]),
        ):
            classify = partial(lambda images, size: [*classifier.classify_many(images[:size], LABELS)], images)
            yield self.row(f"`classify_many`, {what}", len(images) // 10, classify)

    def routes(self) -> Iterator[list[str]]:
        encoded = [base64.b64encode(file.read_bytes()).decode() for file in self.photos[:60]]
        cat = base64.b64encode(CAT.read_bytes()).decode()
        with servers.textblind(vlm=VLM) as server:
            servers.wait_until_compiled(server)

            def route(path: str, body: Callable[[int], dict]) -> Callable[[int], object]:
                def post(size: int) -> object:
                    return drive(server.url + path, [json.dumps(body(size)).encode()], clients=1)

                post(1)
                return post

            def story(tokens: int) -> dict:
                image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{cat}"}}
                content = [image, {"type": "text", "text": "Describe this photo in great detail."}]
                return {"messages": [{"role": "user", "content": content}], "max_tokens": tokens}

            usage = httpx.post(f"{server.url}/v1/chat/completions", json=story(50), timeout=60).json()["usage"]
            assert usage["completion_tokens"] == 50, "The answer ends too soon to time."
            batch = route("/classify/batch", lambda size: {"images": encoded[:size], "labels": LABELS})
            yield self.row("`/classify/batch`, photos", 6, batch)
            yield self.row("`/embed`, photos", 6, route("/embed", lambda size: {"images": encoded[:size]}))
            check = route("/check/batch", lambda size: {"images": encoded[:size], "policy": POLICY})
            yield self.row("`/check/batch`, photos", 6, check)
            urls = [f"data:image/jpeg;base64,{each}" for each in encoded]
            images = route("/v1/embeddings", lambda size: {"input": urls[:size], "modality": "image"})
            yield self.row("`/v1/embeddings`, photos", 6, images)
            texts = route("/v1/embeddings", lambda size: {"input": [secrets.token_hex(4) for _ in range(size)]})
            yield self.row("`/v1/embeddings`, new texts", 10, texts)
            yield self.row("`/v1/chat/completions`, tokens about one photo", 5, route("/v1/chat/completions", story))

    def labels(self, size: int) -> Path:
        (file := self.scratch / "labels.txt").write_text("\n".join(common_labels().labels[:size]))
        return file

    def folder(self, size: int) -> Path:
        folder = self.folder_for(size)
        for file in self.photos[:size]:
            (folder / file.name).symlink_to(file.absolute())
        return folder

    def folder_for(self, size: int) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def main() -> None:
    parts = ["commands", "mining", "library", "routes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    process.configure()
    print(f"{cpu()}; median of {options.rounds}\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.rounds)
        rows = (row for part in options.only or parts for row in getattr(bench, part)())
        print_table(["Work", "Small: seconds", "Ten times: seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
