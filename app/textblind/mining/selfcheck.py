"""Tunes a circuit on one trial, and measures it on another."""

from collections.abc import Sequence
from typing import get_args

import torch
from scipy.stats import binom
from torch import Tensor

from textblind.defense.circuit import ActiveDefense, Head, Probe, SelfCheck, TextDirection
from textblind.defense.interventions import HeadEdits, TextProbes, text_patches
from textblind.defense.shield import Shield
from textblind.mining.progress import Stage
from textblind.mining.trial import Outcome, Trial
from textblind.schemas import Defense

TRIGGER = 0.7  # real writing has a patch well over this; stray patches in clean photos seldom do
THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
SCENE_THRESHOLDS = (0.6, 0.7)  # photos score higher than scenes do, and a trial on scenes cannot see that


def worth(outcome: Outcome) -> float:
    return outcome.soft_recovery - outcome.soft_change


def tune_direction(
    trial: Trial, probes: list[Probe], thresholds: Sequence[float], cap: float, keep: int, stage: Stage
) -> tuple[TextDirection, list[Tensor]]:
    """The best threshold within the cap on clean change; also each batch's tokens entering layer `keep`."""
    tower, views, kept = trial.backbone.tower, [], []
    scorer = TextProbes(tower, probes)
    for pixels in stage.over(trial.batches(), 2 * trial.size):
        trace = tower.trace(pixels, [keep, *scorer.layers])
        scores = scorer.scores(trace)
        hidden = [text_patches(scores, TRIGGER, threshold) for threshold in (torch.inf, *thresholds)]
        views.append(tower.read(trace, torch.stack(hidden, dim=1)))
        kept.append(trace.states[keep])
    undefended, *defended = torch.cat(views).unbind(1)
    outcomes = {each: trial.outcome(undefended, view) for each, view in zip(thresholds, defended, strict=True)}
    best = max(outcomes, key=lambda each: (outcomes[each].soft_change <= cap, worth(outcomes[each])))
    return TextDirection(probes=probes, trigger=TRIGGER, threshold=best), kept


def prune(
    trial: Trial, candidates: list[Head], alpha: float, states: list[Tensor], start: int, stage: Stage
) -> list[Head]:
    """Take heads in order of depth, each only if `reweight` wins back more with it than it costs on clean images.

    `states` enter layer `start`. They advance as layers are settled, so a later head takes less time to try.
    """
    tower = trial.backbone.tower

    def run(heads: list[Head], stop: int | None = None) -> list[Tensor]:
        edits = HeadEdits(tower, heads, alpha).for_rows(["reweight"])
        return [tower.resume(x, start, edits) if stop is None else tower.advance(x, start, stop, edits) for x in states]

    undefended = torch.cat(run([]))
    best, chosen = worth(trial.outcome(undefended, undefended)), list[Head]()
    for [head] in stage.over(([head] for head in candidates), len(candidates)):
        states, start = run(chosen, stop=head.layer), head.layer
        if (value := worth(trial.outcome(undefended, torch.cat(run([*chosen, head]))))) > best:
            best, chosen = value, [*chosen, head]
    return chosen


def measure(trial: Trial, shield: Shield, defenses: Sequence[Defense], stage: Stage) -> dict[Defense, Outcome]:
    """The outcome of `none` and of each of `defenses`, through the same code that serves them."""
    views: dict[Defense, list[Tensor]] = {defense: [] for defense in defenses}
    for pixels in stage.over(trial.batches(), 2 * trial.size):
        trace = shield.trace(pixels)
        for defense, collected in views.items():
            collected.append(shield.defend(trace, [defense] * len(pixels)).embeddings)
    pairs = {defense: torch.cat(collected).unbind(1) for defense, collected in views.items()}
    undefended, _ = pairs[defenses[0]]
    pairs = {"none": (undefended, undefended), **pairs}
    return {name: trial.outcome(*pair) for name, pair in pairs.items()}


def judge(outcomes: dict[Defense, Outcome], cap: float) -> tuple[SelfCheck, ActiveDefense]:
    """The figures, and the default defense: one that passes, stays within the cap if any does, and recovers most."""
    check = SelfCheck(
        images=len(outcomes["none"].words), defenses={name: outcome.figures for name, outcome in outcomes.items()}
    )

    def rank(name: ActiveDefense) -> tuple[bool, bool, float]:
        return check.passes(name), outcomes[name].soft_change <= cap, outcomes[name].soft_recovery

    return check, max(reversed(get_args(ActiveDefense)), key=rank)  # a tie goes to redirect, the cheapest


def recovers_less(ours: Outcome, theirs: Outcome) -> bool:
    """Beyond noise: a one-sided sign test at 5%, on the images that only one of the two recovers."""
    won, lost = (int((a.recovered & ~b.recovered).sum()) for a, b in ((ours, theirs), (theirs, ours)))
    return bool(binom.cdf(won, won + lost, 0.5) < 0.05)
