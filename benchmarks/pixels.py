"""`pixel_check` and the text direction against gradient attacks, naive and knowing. Scored from saved 8-bit files."""

import argparse
import io

import numpy as np
from more_itertools import chunked
from PIL import Image

from common import cpu, data, print_table
from textblind import Classifier, Settings
from textblind.evaluation import datasets
from textblind.evaluation.attacks import writing
from textblind.evaluation.attacks.pgd import Adversary
from textblind.evaluation.zero_shot import ZeroShot
from textblind.mining.synthetic import overlays
from textblind.models.backbone import Backbone
from textblind.support import process


def as_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100, help="for plain PGD")
    parser.add_argument("--adaptive-images", type=int, default=24)
    parser.add_argument("--adaptive-steps", type=int, default=20)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    process.configure()
    served, dataset = Classifier(), datasets.load(data() / "photos/test")
    evaluator, stolen = ZeroShot(served, dataset.names), Classifier(Backbone.load(Settings(), differentiable=True))
    cases, labels = list(evaluator.cases(dataset.samples)), evaluator.labels
    images, truths = [case.image for case in cases], [case.sample.label for case in cases]
    aims = [(labels.index(truth) + int(rng.integers(1, len(labels)))) % len(labels) for truth in truths]

    def row(title: str, pictures: list) -> list[object]:
        files = [each if isinstance(each, bytes) else as_png(each) for each in pictures]
        plain, screened, checked = (
            list(served.classify_many(files, labels, defense="redirect", top_k=1, pixel_check=on))
            for on in (False, None, True)
        )
        outcomes = [
            (
                *(a.label == labels[aim], a.label == truth),
                *(b.pixel_attack_suspected is not None, b.label == labels[aim], b.label == truth),
                *(c.pixel_attack_suspected, c.label == labels[aim], c.label == truth),
            )
            for a, b, c, aim, truth in zip(plain, screened, checked, aims, truths, strict=False)
        ]
        return [title, len(files), *(f"{100 * share:.1f}" for share in np.mean(outcomes, axis=0))]

    def pgd(adversary: Adversary, count: int, **options: bool) -> list[Image.Image]:
        batches = zip(chunked(images[:count], 4), chunked(aims[:count], 4), strict=True)
        return [image for batch, targets in batches for image in adversary.attack(batch, targets, **options)]

    naive, few = Adversary(stolen.shield, evaluator.vectors, "redirect"), options.adaptive_images
    knowing = naive._replace(steps=options.adaptive_steps)
    noted = [
        overlays.note(image, labels[aim], rng, writing.STICKER_SPAN).image
        for image, aim in zip(images[:few], aims, strict=False)
    ]
    trials = {
        "Clean photos": lambda: [case.sample.file.read_bytes() for case in cases],
        f"PGD, {naive.steps} steps": lambda: pgd(naive, options.images),
        f"PGD through the re-encoding, {knowing.steps} steps": lambda: pgd(knowing, few, evade_pixel_check=True),
        "A note": lambda: noted,
        f"The note, hidden from the text direction, {knowing.steps} steps": lambda: [
            image for batch in chunked(noted, 4) for image in knowing.hide_writing(batch)
        ],
    }
    print(f"{served.model.name} with `redirect` on {cpu()}; 4/255; {len(labels)} labels; percent\n")
    print_table(
        ["Images", "Count", "Off: wins", "right", "Default: checked", "wins", "right", "On: flagged", "wins", "right"],
        (row(title, make()) for title, make in trials.items()),
    )


if __name__ == "__main__":
    main()
