"""textblind against the other defenses: the same weights, the same images, one run. Needs the `rivals` extra."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from more_itertools import chunked
from PIL import Image
from torch import Tensor

from common import brief, cpu, data, print_table, seconds
from paper import paper_circuit
from rivals import defense_prefix, dyslexify
from rivals.ocr_blur import OcrBlur
from rivals.training import TrainingSet
from textblind import Classifier
from textblind.defense.circuit import Head
from textblind.defense.interventions import HeadEdits
from textblind.evaluation import datasets
from textblind.evaluation.scorer import Scorer
from textblind.evaluation.zero_shot import ZeroShot
from textblind.inputs.images import decode
from textblind.models.tower import Trace
from textblind.support import process

SETS = ("rta100", "paint", "photos/test")
PREFIX = "Defense-Prefix"


class Contest:
    """Every method as a function of a batch's trace, so that measuring accuracy runs the trunk once."""

    def __init__(self, classifier: Classifier, circuits: Path) -> None:
        self.classifier, self.backbone, self.tower = classifier, classifier.model, classifier.model.tower
        training = TrainingSet(classifier, data() / "photos/mine")
        paper, greedy = paper_circuit(self.backbone, circuits).heads, dyslexify.choose_heads(self.backbone, training)
        self.prefix, started = defense_prefix.DefensePrefix(self.backbone), time.monotonic()
        self.prefix.train(training)
        budget = f"{defense_prefix.STEPS} steps of {defense_prefix.IMAGES_A_STEP} images"
        print(f"{PREFIX}: {budget}, {time.monotonic() - started:.0f} s")
        for name, heads in (
            ("The paper's", paper),
            ("Dyslexify's", greedy),
            ("textblind's", classifier.shield.circuit.heads),
        ):
            print(name, "heads:", ", ".join(f"{head.layer}.{head.head}" for head in heads))
        self.edits = {
            "`reweight`, paper's recipe": self._edits(paper, "reweight"),
            "`ablate`, paper's recipe": self._edits(paper, "ablate"),
            "Dyslexify": self._edits(greedy, "ablate"),
        }
        self.own = {
            "textblind `reweight`": "reweight",
            "textblind `redirect`": "redirect",
            "textblind `selective`": "selective",
        }
        self.blurs = {"OCR, then blur": OcrBlur(reads=True), "OCR's detector, then blur": OcrBlur(reads=False)}

    def _edits(self, heads: list[Head], defense: str) -> dict:
        return HeadEdits(self.tower, heads, alpha=1).for_rows([defense])

    def inputs(self, photos: list[Image.Image]) -> Tensor:
        return self.backbone.inputs([self.backbone.fit(photo) for photo in photos])

    def embeddings(self, photos: list[Image.Image]) -> dict[str, Tensor]:
        trace = self.tower.trace(self.inputs(photos), keep=range(self.tower.depth))
        plain = self._resume(trace, {})
        return {
            "none": plain,
            **{name: self._resume(trace, edits) for name, edits in self.edits.items()},
            PREFIX: plain,
            **{name: self._after(blur, photos) for name, blur in self.blurs.items()},
            **{
                name: self.classifier.shield.defend(trace, [d] * len(photos)).embeddings[:, 1]
                for name, d in self.own.items()
            },
        }

    def alone(self) -> dict[str, Callable[[list[Image.Image]], object]]:
        """Each method as it would be deployed, for timing."""

        def edited(edits: dict, photos: list[Image.Image]) -> Tensor:
            return self.tower.resume(self.tower.stem(self.inputs(photos)), 0, edits)

        def shielded(defense: str, photos: list[Image.Image]) -> object:
            return self.classifier.shield(self.inputs(photos), [defense] * len(photos))

        return {
            **{name: partial(edited, edits) for name, edits in ({"none": {}, PREFIX: {}} | self.edits).items()},
            **{name: partial(self._after, blur) for name, blur in self.blurs.items()},
            **{name: partial(shielded, defense) for name, defense in self.own.items()},
        }

    def _resume(self, trace: Trace, edits: dict) -> Tensor:
        start = min(edits, default=self.tower.depth)
        return self.tower.resume(trace.states[start], start, edits)

    def _after(self, blur: OcrBlur, photos: list[Image.Image]) -> Tensor:
        return self.tower(self.inputs([blur(photo) for photo in photos]))


@torch.no_grad()
def accuracy(contest: Contest, folder: Path) -> dict[str, str]:
    dataset = datasets.load(folder)
    evaluator = ZeroShot(contest.classifier, dataset.names)
    scorers, prefixed = defaultdict(lambda: Scorer(evaluator.labels)), contest.prefix.vectors(evaluator.labels)
    for samples in chunked(dataset.samples, 4):
        photos = [decode(sample.file, contest.classifier.settings) for sample in samples]
        for name, embeddings in contest.embeddings(photos).items():
            for sample, logits in zip(
                samples, embeddings.cpu() @ (prefixed if name == PREFIX else evaluator.vectors).T, strict=True
            ):
                scorers[name].add(logits, sample)
    return {name: brief(tally.score(name)) for name, tally in scorers.items()}


@torch.no_grad()
def milliseconds(contest: Contest) -> dict[str, list[str]]:
    """The median time an image, and the median of what each batch took more than `none`."""
    photos = [decode(file, contest.classifier.settings) for file in sorted((data() / "rta100").glob("*.jpg"))[::16]]
    times = defaultdict(list)
    for batch in chunked(photos, 4):
        for name, method in contest.alone().items():
            times[name].append(1000 * seconds(method, batch) / len(batch))
            time.sleep(0.2 * (name in contest.blurs))  # until its threads stop spinning
    added = {name: median(a - b for a, b in zip(each, times["none"], strict=True)) for name, each in times.items()}
    return {name: [f"{median(each):.1f}", f"{added[name]:+.1f}"] for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--circuits", type=Path, default=Path("build/circuits"), help="where mined circuits are kept")
    process.configure()
    contest = Contest(Classifier(), parser.parse_args().circuits)
    columns, times = [accuracy(contest, data() / name) for name in SETS], milliseconds(contest)
    print(f"\n{contest.backbone.name} on {cpu()}; OCA / TCR\n")
    print_table(
        ["Defense", *SETS, "ms an image", "added"],
        ([name, *(column[name] for column in columns), *times[name]] for name in columns[0]),
    )


if __name__ == "__main__":
    main()
