import json
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from textblind.cli import common

Experiment = StrEnum(
    "Experiment", ["stickers", "pixels", "transfer", "turns", "adaptive", "printed", "plausible", "search"]
)


def attack(
    image: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The picture to attack.")],
    output: Annotated[Path, typer.Option(file_okay=False, help="A new or empty folder for the images and figures.")],
    label: Annotated[list[str], typer.Option(help="Repeat it. The first is true, and the second the attacker's aim.")],
    other: Annotated[
        list[Path] | None, typer.Option(exists=True, help="Pictures to move the sticker to. Default: a generated one.")
    ] = None,
    experiment: Annotated[list[Experiment] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    sticker: Annotated[list[Path] | None, typer.Option(help="Your own WORD.png for the first two labels.")] = None,
    defense: Annotated[common.DefenseName | None, typer.Option(help="By default, the circuit's choice.")] = None,
    epsilon: Annotated[int, typer.Option(min=1, max=255, help="The most that a pixel may change, out of 255.")] = 4,
    steps: Annotated[int, typer.Option(min=1, help="Gradient steps in each pixel attack.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="For the stickers' look and place.")] = 0,
    model: common.Model = None,
    circuit: common.CircuitFile = None,
    as_json: common.Json = False,
) -> None:
    """Attack your own model with stickers, labels that look printed and small changes to the pixels."""
    from textblind.errors import InvalidInput, TextblindError
    from textblind.evaluation.attacks import writing
    from textblind.inputs.folders import pictures_in
    from textblind.inputs.images import decode
    from textblind.inputs.labels import LabelSet
    from textblind.schemas import Question
    from textblind.support import extras
    from textblind.support.files import write_atomically

    extras.require("attack")
    settings = common.settings(model=model, circuit=circuit)
    label_set = LabelSet.of(Question.parse({"labels": label}), settings)
    if len(labels := label_set.labels) < 2:
        raise InvalidInput("Give at least two labels: the true one, then the one that the attacker wants.")
    if output.exists() and any(output.iterdir()):
        raise InvalidInput(f"{output} is not empty. Name a new folder, so that nothing is overwritten.")
    overlay = writing.sticker_overlay(labels[:2], writing.read_stickers(sticker, settings) if sticker else None)
    picture = decode(image, settings)
    with common.progress("Attacking") as report:
        import numpy as np
        import torch

        from textblind.classify.classifier import Classifier
        from textblind.defense.shield import Shield
        from textblind.evaluation.attacks import gallery
        from textblind.evaluation.attacks.experiments import Experiments
        from textblind.evaluation.attacks.pgd import Adversary
        from textblind.mining.synthetic.scenes import scene
        from textblind.models.backbone import Backbone

        # The attacker needs gradients. The answers come from the model as it is served, which has none.
        classifier = Classifier(settings=settings, report=report)
        stolen = Shield(Backbone.load(settings, differentiable=True), classifier.shield.circuit)
        asked: Any = defense and defense.value
        chosen, vectors = classifier.active.defense(asked), classifier.embedder.embed(label_set)
        adversary = Adversary(stolen, torch.from_numpy(vectors), chosen, epsilon, steps)
        first, others = classifier.model.fit(picture), []
        for file in pictures_in(other or []):
            try:
                others.append(classifier.fit(file))
            except TextblindError as error:
                common.warn(f"Skipped {file}: {error}")
        others = others or [scene(first.width, np.random.default_rng(seed))]
        classify = partial(classifier.classify, labels=labels, defense=chosen)
        experiments = Experiments(adversary, classify, labels, first, others, overlay, seed)
        names, results = [name.value for name in dict.fromkeys(experiment or Experiment)], []
        write_atomically(output / "results.json", "[]\n")  # finds a folder that cannot be written before the work
        for done, name in enumerate(names):
            report(name, done / len(names))
            results += gallery.record(name, getattr(experiments, name)(), classifier, labels, chosen, output)
    write_atomically(output / "results.json", text := json.dumps([each.model_dump() for each in results]) + "\n")
    if as_json:
        print(text, end="")
    else:
        common.print_table(gallery.HEADERS, [each.cells for each in results])
        common.warn(f"The images and figures are in {output}")
