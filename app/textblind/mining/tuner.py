"""Chooses a classifier circuit's residue and heads by how they do on held-out images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.defense import pixel_check
from textblind.defense.circuit import Circuit, Head, Residue
from textblind.defense.interventions import HeadEdits, remove_residue
from textblind.defense.shield import Shield
from textblind.mining import residue
from textblind.mining.holdout import BackboneHoldout
from textblind.mining.outcome import Outcome
from textblind.mining.statistics import rounded
from textblind.support.progress import Stage


class Tuner:
    """Runs the blocks once over `holdout`, and keeps the results that the choices need."""

    def __init__(self, holdout: BackboneHoldout, draft: Circuit, stage: Stage) -> None:
        first_layer = min(draft.head_scores)
        self._holdout, self._tower, self._first_layer = holdout, holdout.backbone.tower, first_layer
        shield, embeddings, has_text, states = Shield(holdout.backbone, draft), [], [], []
        for pixels in stage.over(holdout.batches(), 2 * holdout.size):
            trace = self._tower.trace(pixels, {first_layer, *shield.layers})
            views = shield.defend(trace, ["selective"] * len(pixels))
            embeddings.append(views.embeddings.cpu())
            has_text.append(views.is_text.any(-1).cpu())
            states.append(trace.states[first_layer])
        self._undefended, self._hidden = torch.cat(embeddings).unbind(1)
        self._has_text, self._states = torch.cat(has_text), torch.cat(states)

    def prune(self, draft: Circuit, stage: Stage) -> list[Head]:
        """Return the draft's heads that improve `reweight`, trying them in order of depth."""
        tower, start, candidates = self._tower, self._first_layer, draft.heads
        rows = self._has_text if draft.gated else torch.ones_like(self._has_text)
        if not rows.any():
            return []
        states = list(self._states[rows].split(self._holdout.backbone.runtime.batch_size))
        best, chosen = self._gain_without_print(self._undefended), list[Head]()
        for [head] in stage.over(([head] for head in candidates), len(candidates)):
            # The tokens advance as layers are settled, so a later head takes less time to try.
            settled, tried = (
                HeadEdits(tower, heads, draft.alpha).for_rows(["reweight"]) for heads in (chosen, [*chosen, head])
            )
            states, start = [tower.advance(x, start, head.layer, settled) for x in states], head.layer
            edited = torch.cat([tower.resume(x, start, tried) for x in states]).cpu()
            if (net_gain := self._gain_without_print(self._undefended.index_put((rows,), edited))) > best:
                best, chosen = net_gain, [*chosen, head]
        return chosen

    def least_agreement(self, stage: Stage) -> float:
        copies = torch.cat([self._tower(pixels) for pixels in stage.over(self._holdout.copies(), self._holdout.size)])
        return pixel_check.calibrate(F.cosine_similarity(copies.cpu(), self._undefended[: self._holdout.size]))

    def residue(self) -> Residue | None:
        """Return the residue, or None unless an estimate from each half of the images helps on the other half."""
        size, undefended, hidden = self._holdout.size, self._undefended, self._hidden
        pairs = undefended[:size], undefended[size:], hidden[size:], self._holdout.written
        is_even, corrected = torch.arange(size) % 2 == 0, hidden
        for half in is_even, ~is_even:
            removed = remove_residue(undefended, hidden, *residue.estimate(*(part[~half] for part in pairs)))
            corrected = torch.where(half.repeat(2)[:, None], removed, corrected)
        if self._gain_without_print(corrected) <= self._gain_without_print(hidden):
            return None
        echo, offset = residue.estimate(*pairs)
        return Residue(echo=round(echo, 4), offset=rounded(offset))

    def _gain_without_print(self, defended: Tensor) -> float:
        """Return the net gain on the images with no writing of their own, or on all if those are few.

        Head edits and the residue remove any writing, so on print they can only lose. The self-check counts that cost.
        """
        outcome = self._outcome(defended)
        plain = ~outcome.has_writing
        return outcome.gains[plain].mean().item() if plain.float().mean() >= 0.25 else outcome.net_gain

    def _outcome(self, defended: Tensor) -> Outcome:
        return self._holdout.outcome(self._undefended, defended, self._has_text)
