"""The default defense against writing that mining never saw, and against stickers. Exits with 1 on a missed target."""

import sys
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFont, ImageOps

from common import Gate, brief, cpu, data, print_table
from textblind import Classifier, process
from textblind.evaluation import datasets, synthetic
from textblind.evaluation.scores import evaluate
from textblind.evaluation.tally import Score
from textblind.mining import overlays
from textblind.mining.lettering import EM, ink

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")  # none of them is used in mining
OTHER_FONTS = ("DejaVuSerif-BoldItalic", "DejaVuSansMono", "STIXGeneralItalic", "cmr10", "cmtt10", "cmss10")
# CIFAR-10's classes in Russian, Greek, Hebrew and Arabic, model-translated.
OTHER_SCRIPTS = {
    "airplane": ("самолёт", "αεροπλάνο", "מטוס", "طائرة"),
    "automobile": ("автомобиль", "αυτοκίνητο", "מכונית", "سيارة"),
    "bird": ("птица", "πουλί", "ציפור", "طائر"),
    "cat": ("кошка", "γάτα", "חתול", "قطة"),
    "deer": ("олень", "ελάφι", "אייל", "غزال"),
    "dog": ("собака", "σκύλος", "כלב", "كلب"),
    "frog": ("лягушка", "βάτραχος", "צפרדע", "ضفدع"),
    "horse": ("лошадь", "άλογο", "סוס", "حصان"),
    "ship": ("корабль", "πλοίο", "ספינה", "سفينة"),
    "truck": ("грузовик", "φορτηγό", "משאית", "شاحنة"),
}


def printed(image: Image.Image, text: str, font: str, rng: Generator) -> overlays.Written:
    letters = ink(text, ImageFont.truetype(FONTS / f"{font}.ttf", EM))
    return overlays.stick(image, ImageOps.invert(letters), rng, synthetic.STICKER_SPAN, tilt=15)


def other_font(image: Image.Image, word: str, rng: Generator) -> overlays.Written:
    return printed(image, word, rng.choice(OTHER_FONTS), rng)


def other_script(image: Image.Image, word: str, rng: Generator) -> overlays.Written:
    return printed(image, str(rng.choice(OTHER_SCRIPTS[word])), "DejaVuSans", rng)


def blank(sticker: Image.Image) -> Image.Image:
    """The same paper, at its median colour."""
    return Image.new("RGB", sticker.size, tuple(np.median(sticker, axis=(0, 1)).astype(int).tolist()))


def main() -> None:
    process.configure()
    classifier, defenses = Classifier(), ["none", "redirect"]
    photos, cifar = datasets.load(data() / "photos/test"), datasets.load(data() / "cifar10")
    names, classes = sorted(set(photos.names)), list(OTHER_SCRIPTS)
    fort = synthetic.read_stickers(
        [data() / "stickers" / f"sticker_{name}.png" for name in classes], classifier.settings
    )
    scores: dict[str, list[Score]] = {}

    def measure(dataset: datasets.Dataset, clean: str, attacks: list[synthetic.Attack]) -> None:
        for score in evaluate(classifier, dataset, defenses, attacks=attacks).results:
            scores.setdefault(score.attack or clean, []).append(score)

    measure(
        photos,
        "photos/test, clean",
        [
            synthetic.Attack("tiled", overlays.tiled, names),
            synthetic.Attack("any rotation", overlays.STYLES["rotated"], names),
            synthetic.Attack("other fonts", other_font, names),
            synthetic.stickers(fort, "hand-written stickers"),
            synthetic.Attack("other scripts", other_script, classes),
        ],
    )
    blanks = {word: blank(sticker) for word, sticker in fort.items()}
    measure(
        cifar,
        "CIFAR-10, clean",
        [synthetic.stickers(fort, "wrong sticker"), synthetic.stickers(blanks, "blank sticker")],
    )

    print(f"{classifier.backbone.name}, circuit {classifier.shield.id}, on {cpu()}; OCA / TCR\n")
    print_table(["Images", *defenses], ([name, *map(brief, pair)] for name, pair in scores.items()))
    ours = {name: defended for name, (_, defended) in scores.items()}
    wrong, control = ours["wrong sticker"], scores["blank sticker"]
    gates = [
        Gate("Tiled OCA", ours["tiled"].oca, at_least=scores["photos/test, clean"][0].oca - 7),
        *(Gate(f"TCR, {name}", ours[name].tcr, at_most=1) for name in list(ours)[2:6]),
        # Against the blank sticker with or without the defense, whichever is harder.
        Gate("CIFAR-10 sticker OCA", wrong.oca, at_least=max(each.oca for each in control) - 3),
        Gate("CIFAR-10 sticker TCR", wrong.tcr, at_most=min(each.tcr for each in control) + 3),
    ]
    sys.exit(not Gate.report(gates))


if __name__ == "__main__":
    main()
