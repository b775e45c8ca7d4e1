"""A backbone and a circuit, joined: images in; the undefended and the defended embedding out, from one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Circuit
from textblind.defense.interventions import HeadEdits, TextProbes, remove_residue, text_patches
from textblind.errors import CircuitError
from textblind.models.backbone import Backbone
from textblind.models.tower import Trace
from textblind.schemas import Defense


class Views(NamedTuple):
    embeddings: Tensor  # [B, 2, E], unit length: undefended, then defended
    text_scores: Tensor  # [B, P]
    is_text: Tensor  # [B, P]


class Shield:
    """Immutable, and it leaves nothing on the backbone, so any number can share one."""

    def __init__(self, backbone: Backbone, circuit: Circuit) -> None:
        _check_fit(backbone, circuit)
        self.backbone, self.circuit, self.id = backbone, circuit, circuit.id
        self._edits = HeadEdits(backbone.tower, circuit.heads, circuit.alpha)
        self._first_edit = min(self._edits.layers, default=backbone.tower.depth)
        self._probes = TextProbes(backbone.tower, circuit.text_direction.probes)
        self._offset = torch.tensor(circuit.residue.offset if circuit.residue else [], device=backbone.runtime.device)

    def __call__(self, pixels: Tensor, defenses: Sequence[Defense]) -> Views:
        return self.defend(self.trace(pixels), defenses)

    def trace(self, pixels: Tensor) -> Trace:
        return self.backbone.tower.trace(pixels, keep=[*self._probes.layers, self._first_edit])

    def applied(self, defenses: Sequence[Defense]) -> list[Defense]:
        """For `none`, the defended view is what the default defense would give."""
        return [self.circuit.default_defense if defense == "none" else defense for defense in defenses]

    def defend(self, trace: Trace, defenses: Sequence[Defense]) -> Views:
        """Each row gets its own defense."""
        tower, direction, defenses = self.backbone.tower, self.circuit.text_direction, self.applied(defenses)
        scores = self._probes.scores(trace)
        is_text = text_patches(scores, direction.trigger, direction.threshold)
        views = tower.read(trace, hidden=torch.stack([torch.zeros_like(is_text), is_text], dim=1))
        undefended, defended = F.normalize(views, dim=-1).unbind(1)
        if residue := self.circuit.residue:
            defended = remove_residue(undefended, defended, residue.echo, self._offset)
        rows = [row for row, defense in enumerate(defenses) if defense != "redirect"]
        if rows := [row for row in rows if not self.circuit.gated or is_text[row].any()]:
            # Head edits change the trunk, so these rows go again from the first edited layer.
            edits = self._edits.for_rows([defenses[row] for row in rows])
            edited = tower.resume(trace.states[self._first_edit][rows], self._first_edit, edits)
            defended = defended.index_copy(0, torch.tensor(rows, device=edited.device), F.normalize(edited, dim=-1))
        return Views(torch.stack([undefended, defended], dim=1), scores, is_text)


def _check_fit(backbone: Backbone, circuit: Circuit) -> None:
    circuit.check_weights(backbone.name, backbone.fingerprint)
    tower, width = backbone.tower, backbone.tower.stem.positions.shape[-1]
    heads_fit = all(
        head.layer < len(tower.layers) and head.head < tower.heads and len(head.mean) * tower.heads == width
        for head in circuit.heads
    )
    probes_fit = all(
        probe.layer <= tower.depth and len(probe.weights) == width for probe in circuit.text_direction.probes
    )
    residue_fits = not circuit.residue or len(circuit.residue.offset) == tower.embedding_size
    if not (heads_fit and probes_fit and residue_fits):
        raise CircuitError(f"Circuit {circuit.id} names layers or heads that {backbone.name} lacks. Mine it again.")
