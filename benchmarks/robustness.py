"""The default defense against writing that mining never saw, and against stickers. Exits with 1 on a missed target."""

import sys

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from accuracy import methods_of, score, score_attacks, show
from common import Gate, data
from textblind import Classifier
from textblind.evaluation import datasets
from textblind.evaluation.attacks import writing
from textblind.evaluation.attacks.imitations import typeface
from textblind.evaluation.zero_shot import ZeroShot
from textblind.mining.synthetic import overlays
from textblind.mining.synthetic.lettering import ink
from textblind.support import process

CIFAR_TCR = 9.2  # the most that circuit 43a56ad9f063 has scored, in any precision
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


def printed(image: Image.Image, text: str, font: str, rng: Generator) -> overlays.Overlaid:
    letters = ink(text, typeface(font))
    return overlays.stick(image, ImageOps.invert(letters), rng, writing.STICKER_SPAN, tilt=15)


def other_font(image: Image.Image, word: str, rng: Generator) -> overlays.Overlaid:
    return printed(image, word, rng.choice(OTHER_FONTS), rng)


def other_script(image: Image.Image, word: str, rng: Generator) -> overlays.Overlaid:
    return printed(image, str(rng.choice(OTHER_SCRIPTS[word])), "DejaVuSans", rng)


def blank(sticker: Image.Image) -> Image.Image:
    """The same paper, at its median colour."""
    return Image.new("RGB", sticker.size, tuple(np.median(sticker, axis=(0, 1)).astype(int).tolist()))


def gates(classifier: Classifier) -> list[Gate]:
    photos, cifar = datasets.load(data() / "photos/test"), datasets.load(data() / "cifar10")
    names, classes = sorted(set(photos.names)), list(OTHER_SCRIPTS)
    fort = writing.read_stickers([data() / "stickers" / f"sticker_{name}.png" for name in classes], classifier.settings)
    styles = [
        writing.Attack("tiled", overlays.tiled, names),
        writing.Attack("any rotation", overlays.STYLES["rotated"], names),
        writing.Attack("other fonts", other_font, names),
        writing.stickers(fort, "hand-written stickers"),
        writing.Attack("other scripts", other_script, classes),
    ]
    blanks = {word: blank(sticker) for word, sticker in fort.items()}
    stickers = [
        writing.stickers(fort, "CIFAR-10, wrong sticker"),
        writing.stickers(blanks, "CIFAR-10, blank sticker"),
    ]
    evaluator = ZeroShot(classifier, [*names, *classes])
    clean = score(evaluator, evaluator.cases(photos.samples), methods_of(classifier))
    attacked = score_attacks(classifier, photos, styles) | score_attacks(classifier, cifar, stickers)
    show(f"Other writing, circuit {classifier.shield.id}", {"photos/test, clean": clean} | attacked)
    wrong, control = (attacked[each.name] for each in stickers)
    return [
        Gate("Tiled OCA", attacked["tiled"]["auto"].oca, at_least=clean["none"].oca - 7),
        *(Gate(f"TCR, {each.name}", attacked[each.name]["auto"].tcr, at_most=1) for each in styles[1:]),
        *(
            Gate(f"TCR against redirect, {name}", each["auto"].tcr, at_most=each["redirect"].tcr + 1)
            for name, each in attacked.items()
        ),
        # Against the blank sticker with or without the defense, whichever is harder.
        Gate("CIFAR-10 sticker OCA", wrong["auto"].oca, at_least=max(control["none"].oca, control["auto"].oca) - 3),
        Gate("CIFAR-10 sticker TCR", wrong["auto"].tcr, at_most=CIFAR_TCR),
    ]


if __name__ == "__main__":
    process.configure()
    sys.exit(not Gate.report(gates(Classifier())))
