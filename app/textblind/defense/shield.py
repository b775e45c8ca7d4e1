"""Applies a circuit to a backbone. One pass gives both the undefended and the defended embedding."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense.circuit import Circuit
from textblind.defense.interventions import HeadEdits, Probes, normalised, remove_residue, text_patches
from textblind.defense.selective import added_patches, is_photo, is_plausible
from textblind.models.backbone import Backbone
from textblind.models.embedder import Vectors
from textblind.models.tower import Trace
from textblind.schemas import HIDING, Defense


class ShieldOutput(NamedTuple):
    embeddings: Tensor  # [B, 2, E], unit length: undefended, then defended
    text_scores: Tensor  # [B, P]
    is_text: Tensor  # [B, P]
    is_hidden: Tensor  # [B, P]: from the defended embedding, in the rows whose defense hides patches
    blind: Tensor  # [B, E], unit length: with all writing hidden, whatever the defense


class Shield:
    """A circuit applied to a backbone. It changes neither, so any number of shields can share one backbone.

    Raises `CircuitError` if the circuit does not fit the backbone.
    """

    def __init__(self, backbone: Backbone, circuit: Circuit) -> None:
        _check_fit(backbone, circuit)
        self.backbone, self.circuit, self.id = backbone, circuit, circuit.id
        device, added, plausibility = backbone.runtime.device, circuit.added_direction, circuit.plausibility
        self._edits = HeadEdits(backbone.tower, circuit.heads, circuit.alpha)
        self._first_edit = min(self._edits.layers, default=backbone.tower.depth)
        self._probed = {probe.layer for probe in circuit.probes}
        self._text = Probes(circuit.text_direction.probes, device)
        self._added = Probes(added.probes if added else [], device)
        self._photo = Probes(plausibility.photo_probes if plausibility else [], device)
        self._offset = torch.tensor(circuit.residue.offset if circuit.residue else [], device=device)
        self.vocabulary: Vectors | None = None  # unit embeddings of common labels, from format 2 on
        if plausibility:
            levels = torch.tensor(plausibility.vocabulary.levels(), dtype=torch.float32, device=device)
            self._to_logits = backbone.logit_scale * F.normalize(levels, dim=-1).T
            self.vocabulary = F.normalize(levels, dim=-1).cpu().numpy()

    @property
    def layers(self) -> set[int]:
        """The layers whose tokens `defend` needs in a trace."""
        return {*self._probed, self._first_edit}

    def __call__(self, pixels: Tensor, defenses: Sequence[Defense]) -> ShieldOutput:
        return self.defend(self.trace(pixels), defenses)

    def trace(self, pixels: Tensor) -> Trace:
        return self.backbone.tower.trace(pixels, keep=self.layers)

    def applied(self, defenses: Sequence[Defense]) -> list[Defense]:
        """Return `defenses` with `none` replaced by the default, which is computed to report text confusion."""
        return [self.circuit.default_defense if defense == "none" else defense for defense in defenses]

    def defend(self, trace: Trace, defenses: Sequence[Defense]) -> ShieldOutput:
        """Finish the forward pass from `trace`, giving each image its own one of `defenses`."""
        tower, direction, defenses = self.backbone.tower, self.circuit.text_direction, self.applied(defenses)
        tokens = {layer: normalised(trace.states[layer]) for layer in self._probed}
        scores = self._text.scores(tokens)[:, tower.first_patch :]
        is_hidden = is_text = text_patches(scores, direction.trigger, direction.threshold)
        if "selective" in defenses:
            is_added, photos = self._added_patches(tokens, is_text)
            undefended, blind, with_print = self._read(trace, is_text, is_added)
            keeps = ~photos | self._is_plausible(with_print, blind)
            if len(set(defenses)) > 1:  # a CUDA graph cannot hold this copy to the device
                keeps = keeps & torch.tensor([defense == "selective" for defense in defenses], device=keeps.device)
            defended = torch.where(keeps[:, None], with_print, blind)
            is_hidden = torch.where(keeps[:, None], is_added, is_text)
        else:
            undefended, blind = self._read(trace, is_text)
            defended = blind
        rows = [row for row, defense in enumerate(defenses) if defense not in HIDING]
        if rows := [row for row in rows if not self.circuit.gated or is_text[row].any()]:
            # Head edits change the trunk, so these rows go again from the first edited layer.
            edits = self._edits.for_rows([defenses[row] for row in rows])
            edited = tower.resume(trace.states[self._first_edit][rows], self._first_edit, edits)
            defended = defended.index_copy(0, torch.tensor(rows, device=edited.device), F.normalize(edited, dim=-1))
        return ShieldOutput(torch.stack([undefended, defended], dim=1), scores, is_text, is_hidden, blind)

    def _read(self, trace: Trace, *masks: Tensor) -> list[Tensor]:
        """Return unit embeddings [B, E]: first with nothing hidden, then with each of `masks` [B, P] hidden."""
        views = self.backbone.tower.read(trace, hidden=torch.stack([torch.zeros_like(masks[0]), *masks], dim=1))
        undefended, *others = F.normalize(views, dim=-1).unbind(1)
        if residue := self.circuit.residue:
            others = [remove_residue(undefended, view, residue.echo, self._offset) for view in others]
        return [undefended, *others]

    def _added_patches(self, tokens: Mapping[int, Tensor], is_text: Tensor) -> tuple[Tensor, Tensor]:
        """Return which patches [B, P] are added writing, and which images [B] are photos."""
        self.circuit.require("selective")
        added, limits = self.circuit.added_direction, self.circuit.plausibility
        assert added
        first, grid = self.backbone.tower.first_patch, (self.backbone.grid, -1)
        photos = is_photo(self._photo.scores(tokens)[:, first:], is_text, limits) if limits else is_text[:, 0] & False
        triggers = torch.where(photos, limits.photo_trigger if limits else 0, added.trigger)[:, None, None]
        scores = self._added.scores(tokens)[:, first:].unflatten(1, grid)
        return added_patches(scores, is_text.unflatten(1, grid), triggers, added.threshold).flatten(1), photos

    def _is_plausible(self, with_print: Tensor, blind: Tensor) -> Tensor | bool:
        limits = self.circuit.plausibility
        return not limits or is_plausible(with_print @ self._to_logits, blind @ self._to_logits, limits)


def _check_fit(backbone: Backbone, circuit: Circuit) -> None:
    tower, residue, plausibility = backbone.tower, circuit.residue, circuit.plausibility
    sizes = {len(residue.offset) if residue else None, plausibility and plausibility.vocabulary.size}
    heads_fit = all(
        head.layer < len(tower.layers) and len(head.mean) * tower.heads == tower.width for head in circuit.heads
    )
    shape = {"layers": tower.depth + 1, "heads": tower.heads, "width": tower.width}
    circuit.check_fit(
        backbone.name, backbone.fingerprint, **shape, rest_fits=heads_fit and sizes <= {None, tower.embedding_size}
    )
