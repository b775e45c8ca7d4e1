"""Defends a transformers model that the caller has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from textblind.defended.active_circuit import ActiveCircuit
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError
from textblind.schemas import DefenseChoice
from textblind.settings import Settings
from textblind.vlm.shield import Findings, VlmShield
from textblind.vlm.vision import VisionTower


@contextmanager
def defend(
    model: Any, defense: DefenseChoice = "auto", *, circuit: Circuit | str | PathLike[str] | None = None
) -> Iterator[Findings]:
    """Defend `model` against writing in images, on every thread, until the block ends. Yields the `Findings`.

    Raises `TextblindError` if the model is not supported or has no usable circuit. Use it as `with defend(model) as
    findings: model.generate(**inputs)`.
    """

    def refuse_to_mine() -> NoReturn:
        raise CircuitError(
            f"There is no circuit for the weights of {vision.name}. Mine one with "
            f"`textblind mine --model {vision.name} --output FILE`, and pass circuit=FILE."
        )

    # The caller owns the model, so a server's choice of defenses does not bind it.
    vision, settings = VisionTower(model), Settings.read(defense="auto", allowed_defenses=["auto"])
    active = ActiveCircuit(vision.fingerprint, partial(VlmShield, vision), settings, "vlm_circuit", store=None)
    active.start(Circuit.load(Path(circuit)) if isinstance(circuit, str | PathLike) else circuit, refuse_to_mine)
    shield = active.shield
    findings = shield.findings(active.defense(defense) if defense == "auto" else defense)
    with shield.applied(findings):
        yield findings
