"""A vision tower and a circuit, joined. A defense is a set of hooks that lasts for one `with` block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Lock, local
from typing import Any

import torch
from torch import Tensor, nn

from textblind.defense.circuit import Circuit
from textblind.defense.interventions import ablate, normalised
from textblind.errors import CircuitError, Conflict, InvalidInput
from textblind.schemas import Defense
from textblind.vlm.interventions import fill_in, text_mask
from textblind.vlm.vision import Vision

DEFENSES: tuple[Defense, ...] = ("ablate", "redirect")

_defended: set[nn.Module] = set()
_claiming = Lock()


@dataclass
class Findings:
    """What was seen in the images so far."""

    defense: Defense
    circuit: str
    masks: list[Tensor] = field(default_factory=list)  # for each frame, True on text, [rows, columns]

    @property
    def text_found(self) -> bool:
        return any(mask.any() for mask in self.masks)

    @property
    def text_hidden(self) -> bool:
        return self.defense == "redirect" and self.text_found

    @property
    def coverage(self) -> float:
        return sum(int(mask.sum()) for mask in self.masks) / max(1, sum(mask.numel() for mask in self.masks))


class _Pass(local):
    """One run of the tower. Each thread has its own, so several may use a defended model at once."""

    def __init__(self) -> None:
        self.scores: dict[int, Tensor] = {}
        self.tapped: dict[int, Tensor] = {}


class VlmShield:
    def __init__(self, vision: Vision, circuit: Circuit) -> None:
        _check_fit(vision, circuit)
        self.vision, self.circuit, self.id = vision, circuit, circuit.id
        self._probes = [(each.layer, torch.tensor(each.weights), each.bias) for each in circuit.text_direction.probes]
        self._members = {head.layer: torch.zeros(vision.heads, 1, dtype=torch.bool) for head in circuit.heads}
        for head in circuit.heads:
            self._members[head.layer][head.head] = True

    def first_edited(self, defense: Defense) -> int:
        """The blocks before this one compute what they would with no defense."""
        return min(self._members, default=self.vision.depth) if defense == "ablate" else self.vision.depth

    @contextmanager
    def applied(self, findings: Findings) -> Iterator[None]:
        """Defend the model as `findings.defense` says, and add what it sees to `findings`."""
        vision, seen = self.vision, _Pass()

        def score(index: int, tokens: Tensor) -> None:
            _, weights, bias = self._probes[index]
            seen.scores[index] = normalised(tokens.detach()) @ weights.to(tokens.device) + bias

        def tap(block: int, tokens: Tensor) -> None:
            seen.tapped[block] = tokens

        def finish(output: Any, grids: list[Tensor]) -> None:
            scores = torch.stack([each.to(grids[0].device) for each in seen.scores.values()]).mean(0)
            masks = [text_mask(scores[grid], self.circuit.text_direction) for grid in grids]
            findings.masks.extend([mask.cpu() for mask in masks])
            if findings.defense == "redirect" and any(mask.any() for mask in masks):
                vision.family.rewrite(vision.tower, output, seen.tapped, partial(fill_in, grids=grids, masks=masks))
            seen.tapped.clear()

        with _alone_on(vision), ExitStack() as hooks:
            for index, (layer, _, _) in enumerate(self._probes):
                hooks.enter_context(vision.entering(layer, partial(score, index)))
            for block in vision.family.taps(vision.tower):
                hooks.enter_context(vision.leaving(block, partial(tap, block)))
            for layer in self._members if findings.defense == "ablate" else ():
                hooks.enter_context(vision.editing_heads(layer, partial(self._ablate, layer)))
            hooks.enter_context(vision.finishing(finish))
            yield

    def findings(self, defense: Defense) -> Findings:
        if defense not in ("none", *DEFENSES):
            raise InvalidInput(
                f"A vision-language model has no defense {defense!r}. Use one of: auto, none, {', '.join(DEFENSES)}."
            )
        return Findings(defense, self.id)

    def _ablate(self, layer: int, heads: Tensor) -> Tensor:
        return ablate(heads, self._members[layer].to(heads.device))


@contextmanager
def _alone_on(vision: Vision) -> Iterator[None]:
    with _claiming:
        if vision.tower in _defended:
            raise Conflict(f"{vision.name} is already defended. Leave that `with` block first, or work inside it.")
        _defended.add(vision.tower)
    try:
        yield
    finally:
        _defended.remove(vision.tower)


def _check_fit(vision: Vision, circuit: Circuit) -> None:
    circuit.check_weights(vision.name, vision.fingerprint)
    heads_fit = all(head.layer < vision.depth and head.head < vision.heads for head in circuit.heads)
    probes_fit = all(
        probe.layer < vision.depth and len(probe.weights) == vision.width for probe in circuit.text_direction.probes
    )
    if not (heads_fit and probes_fit and circuit.default_defense in DEFENSES):
        raise CircuitError(
            f"Circuit {circuit.id} names layers, heads or a defense that {vision.name} lacks. Mine it again."
        )
