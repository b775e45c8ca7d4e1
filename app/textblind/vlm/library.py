"""Defends a transformers model that the caller has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from textblind.defense import policy, shelf
from textblind.defense.circuit import Circuit
from textblind.errors import CircuitError
from textblind.schemas import DefenseChoice
from textblind.settings import Settings
from textblind.vlm.shield import Findings, VlmShield
from textblind.vlm.vision import Vision


@contextmanager
def defend(
    model: Any, defense: DefenseChoice = "auto", *, circuit: Circuit | str | PathLike[str] | None = None
) -> Iterator[Findings]:
    """Inside the block, on every thread, `model` answers for what a picture shows. Afterwards it is as it was.

    with defend(model) as findings:
        tokens = model.generate(**inputs)
    """
    vision, settings = Vision(model), Settings.read()
    if not isinstance(circuit, Circuit):
        circuit = shelf.find(settings.data_dir, vision.fingerprint, Path(circuit) if circuit else settings.vlm_circuit)
    if circuit is None:
        raise CircuitError(
            f"There is no circuit for the weights of {vision.name}. Mine one with "
            f"`textblind mine --model {vision.name} --output FILE`, and pass circuit=FILE."
        )
    shield = VlmShield(vision, circuit)
    policy.refuse_failed(circuit, settings)
    findings = shield.findings(circuit.default_defense if defense == "auto" else defense)
    with shield.applied(findings):
        yield findings
