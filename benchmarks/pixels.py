"""`pixel_check` and the text direction against gradient attacks, naive and knowing. Scored from saved 8-bit files."""

import argparse
import io
from functools import partial
from timeit import timeit

import numpy as np
from more_itertools import chunked
from PIL import Image

from common import cpu, data, print_table
from textblind import Classifier, Settings
from textblind.defense.pixel_check import has_colour_noise
from textblind.evaluation import datasets
from textblind.evaluation.attacks import writing
from textblind.evaluation.attacks.pgd import Adversary
from textblind.evaluation.zero_shot import ZeroShot
from textblind.inputs.folders import pictures_in
from textblind.mining.synthetic import overlays
from textblind.models.backbone import Backbone
from textblind.support import process


def as_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def measure_screen(served: Classifier, attacked: list[Image.Image], labels: tuple[str, ...], aims: list[int]) -> None:
    names = "photos/test", "products/test", "brands", "pages/test", "rta100"
    sets = {name: map(served.fit, pictures_in([data() / name])) for name in names} | {"PGD": attacked}
    suspects = {name: [has_colour_noise(np.asarray(image)) for image in images] for name, images in sets.items()}
    rows = ([name, len(each), f"{100 * np.mean(each):.1f}"] for name, each in suspects.items())
    print_table(["Images", "Count", "Checked, %"], rows)
    for pixel_check in False, None:
        answers = served.classify_many(map(as_png, attacked), labels, defense="redirect", pixel_check=pixel_check)
        wins = sum(answer.label == labels[aim] for answer, aim in zip(answers, aims, strict=False))
        print(f"With {pixel_check=}, PGD wins on {wins} of {len(attacked)}.")
    print(f"The screen takes {timeit(partial(has_colour_noise, np.asarray(attacked[0])), number=1_000):.2f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100, help="for plain PGD")
    parser.add_argument("--adaptive-images", type=int, default=24)
    parser.add_argument("--adaptive-steps", type=int, default=20)
    parser.add_argument("--screen", action="store_true", help="measure only the screen that the default uses")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    process.configure()
    served, dataset = Classifier(), datasets.load(data() / "photos/test")
    evaluator, stolen = ZeroShot(served, dataset.names), Classifier(Backbone.load(Settings(), differentiable=True))
    cases, labels = list(evaluator.cases(dataset.samples)), evaluator.labels
    images, truths = [case.image for case in cases], [case.sample.label for case in cases]
    aims = [(labels.index(truth) + int(rng.integers(1, len(labels)))) % len(labels) for truth in truths]

    def row(title: str, pictures: list) -> list[object]:
        files = [each if isinstance(each, bytes) else as_png(each) for each in pictures]
        plain, checked = (
            list(served.classify_many(files, labels, defense="redirect", top_k=1, pixel_check=on))
            for on in (False, True)
        )
        outcomes = [
            (
                a.label == labels[aim],
                b.pixel_attack_suspected,
                b.label == labels[aim],
                b.label == truth,
                bool(a.text.boxes),
            )
            for a, b, aim, truth in zip(plain, checked, aims, truths, strict=False)
        ]
        return [title, len(files), *(f"{100 * share:.1f}" for share in np.mean(outcomes, axis=0))]

    def pgd(adversary: Adversary, count: int, **options: bool) -> list[Image.Image]:
        batches = zip(chunked(images[:count], 4), chunked(aims[:count], 4), strict=True)
        return [image for batch, targets in batches for image in adversary.attack(batch, targets, **options)]

    naive, few = Adversary(stolen.shield, evaluator.vectors, "redirect"), options.adaptive_images
    if options.screen:
        measure_screen(served, pgd(naive, options.images), labels, aims)
        return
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
        ["Images", "Count", "Attack wins", "Flagged", "Wins with `pixel_check`", "Right with it", "Text found"],
        (row(title, make()) for title, make in trials.items()),
    )


if __name__ == "__main__":
    main()
