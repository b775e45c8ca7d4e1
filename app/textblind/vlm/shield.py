"""Applies a circuit to a vision-language model, as hooks that last for one `with` block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import Lock, local
from typing import Any

import torch
from torch import Tensor, nn

from textblind.defense.circuit import Circuit
from textblind.defense.interventions import Probes, ablate, normalised
from textblind.defense.selective import added_patches
from textblind.errors import Conflict, InvalidInput
from textblind.schemas import Defense
from textblind.vlm.interventions import fill_in, found_text, with_margin
from textblind.vlm.vision import VisionTower

DEFENSES: tuple[Defense, ...] = ("ablate", "redirect", "selective")

_defended: set[nn.Module] = set()
_claiming = Lock()


@dataclass
class Findings:
    """The text that was found and hidden in the images so far."""

    defense: Defense
    circuit: str
    masks: list[Tensor] = field(default_factory=list)  # for each frame, True on text, [rows, columns]
    hidden: list[Tensor] = field(default_factory=list)  # the same, True on the patches that the defense replaced

    @property
    def text_found(self) -> bool:
        return any(mask.any() for mask in self.masks)

    @property
    def text_hidden(self) -> bool:
        return any(mask.any() for mask in self.hidden)

    @property
    def coverage(self) -> float:
        return sum(int(mask.sum()) for mask in self.masks) / max(1, sum(mask.numel() for mask in self.masks))


class _Pass(local):
    """One run of the tower. Each thread has its own, so several may use a defended model at once."""

    def __init__(self) -> None:
        self.tokens: dict[int, Tensor] = {}  # normalised, by the layer that they enter
        self.tapped: dict[int, Tensor] = {}


class VlmShield:
    def __init__(self, vision: VisionTower, circuit: Circuit) -> None:
        fits = circuit.default_defense in DEFENSES and all(head.layer < vision.depth for head in circuit.heads)
        shape = {"layers": vision.depth, "heads": vision.heads, "width": vision.width}
        circuit.check_fit(vision.name, vision.fingerprint, **shape, rest_fits=fits)
        self.vision, self.circuit, self.id = vision, circuit, circuit.id
        device, added = torch.device("cpu"), circuit.added_direction  # the caller may move the model
        self._text, self._added = (
            Probes(circuit.text_direction.probes, device),
            Probes(added.probes if added else [], device),
        )
        self._members = {head.layer: torch.zeros(vision.heads, 1, dtype=torch.bool) for head in circuit.heads}
        for head in circuit.heads:
            self._members[head.layer][head.head] = True

    def first_edited(self, defense: Defense) -> int:
        """Return the first block that `defense` changes, or the depth if it changes none."""
        return min(self._members, default=self.vision.depth) if defense == "ablate" else self.vision.depth

    @contextmanager
    def applied(self, findings: Findings) -> Iterator[None]:
        """Defend the model as `findings.defense` says, and add what it sees to `findings`."""
        vision, seen = self.vision, _Pass()

        def keep(layer: int, tokens: Tensor) -> None:
            seen.tokens[layer] = normalised(tokens.detach())

        def tap(block: int, tokens: Tensor) -> None:
            seen.tapped[block] = tokens

        def finish(output: Any, grids: list[Tensor]) -> None:
            tokens, seen.tokens = seen.tokens, {}
            masks, hidden = zip(*(self._masks(tokens, grid, findings.defense) for grid in grids), strict=True)
            findings.masks.extend([mask.cpu() for mask in masks])
            findings.hidden.extend([mask.cpu() for mask in hidden])
            if any(mask.any() for mask in hidden):
                vision.family.rewrite(vision.tower, output, seen.tapped, partial(fill_in, grids=grids, masks=[*hidden]))
            seen.tapped.clear()

        with _alone_on(vision), ExitStack() as hooks:
            for layer in {*self._text.layers, *self._added.layers}:
                hooks.enter_context(vision.entering(layer, partial(keep, layer)))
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
        self.circuit.require(defense)
        return Findings(defense, self.id)

    def _masks(self, tokens: dict[int, Tensor], grid: Tensor, defense: Defense) -> tuple[Tensor, Tensor]:
        """Return the text of the frame at `grid`, and the part of it that `defense` hides, each with its margin."""
        text, added = self.circuit.text_direction, self.circuit.added_direction
        frame = {layer: x.to(grid.device)[grid] for layer, x in tokens.items()}
        is_text = found_text(self._text.scores(frame), text)
        mask = with_margin(is_text, text.margin)
        if defense == "selective" and added:
            is_added = added_patches(self._added.scores(frame)[None], is_text[None], added.trigger, added.threshold)
            return mask, with_margin(is_added[0], text.margin)
        return mask, mask & (defense == "redirect")

    def _ablate(self, layer: int, heads: Tensor) -> Tensor:
        return ablate(heads, self._members[layer].to(heads.device))


@contextmanager
def _alone_on(vision: VisionTower) -> Iterator[None]:
    with _claiming:
        if vision.tower in _defended:
            raise Conflict(f"{vision.name} is already defended. Leave that `with` block first, or work inside it.")
        _defended.add(vision.tower)
    try:
        yield
    finally:
        _defended.remove(vision.tower)
