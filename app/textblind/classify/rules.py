"""Scores an image's features against a policy's rules."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from textblind.classify.scoring import ImageFeatures, cosines, writing_in
from textblind.inputs.policy import Policy
from textblind.models.embedder import Vectors
from textblind.models.spec import Spec
from textblind.schemas import Check, Defense, RuleScore

# In standard deviations above the mean background label. Nine in ten of the mining photos' own labels reach it.
MIDPOINT = 3.4
SLOPE = 2  # of the score's logit, for each standard deviation
UNLESS_WEIGHT = 4  # so that an exception which fits clearly better outweighs even a low threshold


Scores = NDArray[np.float64]


class Verdict(NamedTuple):
    """Each is [..., rules]."""

    scores: Scores
    flags: NDArray[np.bool_]  # the picture breaks the rule
    undefended_flags: NDArray[np.bool_]

    @property
    def written(self) -> NDArray[np.bool_]:
        """Only the hidden writing breaks the rule."""
        return self.undefended_flags & ~self.flags


class Rules:
    """A policy that is ready to score images."""

    def __init__(self, policy: Policy, name: str | None, vectors: Vectors, background: Vectors) -> None:
        """`name` is `name@version` if the policy is stored, and `vectors` are those of `policy.label_set`.

        `background` has the embeddings of common labels, against which a phrasing must stand out.
        """
        self.policy, self._name, self._vectors, self._background = policy, name, vectors, background
        self._label_set = policy.label_set
        self._thresholds = np.array([rule.threshold for rule in policy.rules.values()])
        self._has_unless = np.flatnonzero([bool(rule.unless) for rule in policy.rules.values()])

    def scores(self, embeddings: Vectors) -> Scores:
        """Return how well each of `embeddings` [N, E] fits each rule, [N, rules], from 0 to 1."""
        common, matches = cosines(embeddings, self._background), cosines(embeddings, self._vectors)
        mean, spread = common.mean(-1, keepdims=True), common.std(-1, keepdims=True) + 1e-12
        deviations = (self._label_set.by_name(matches).astype(float) - mean) / spread
        wanted, excepted = np.split(deviations, [len(self._thresholds)], axis=-1)
        margins, some = wanted - MIDPOINT, self._has_unless
        margins[:, some] = np.minimum(margins[:, some], UNLESS_WEIGHT * (wanted[:, some] - excepted))
        return expit(SLOPE * margins)

    def verdict(self, undefended: Scores, defended: Scores, blind: Scores, defense: Defense) -> Verdict:
        """Decide from the `scores` of an image's three embeddings."""
        # Writing that is kept, such as "toy" printed on a gun, may raise a score but never lower it.
        best = np.maximum(undefended if defense == "none" else defended, blind)
        return Verdict(best, best >= self._thresholds, undefended >= self._thresholds)

    def check(self, features: ImageFeatures, spec: Spec, explain: bool) -> Check:
        rules, (undefended, defended, blind) = self.policy.rules, self.scores(features.embeddings)
        verdict = self.verdict(undefended, defended, blind, features.defense)
        scores = {
            name: RuleScore(score=score, undefended=plain, threshold=rule.threshold)
            for (name, rule), score, plain in zip(
                rules.items(), verdict.scores.tolist(), undefended.tolist(), strict=True
            )
        }
        return Check(
            flags=list(compress(rules, verdict.flags)),
            written=list(compress(rules, verdict.written)),
            rules=scores,
            policy=self._name,
            defense=features.defense,
            text=writing_in(features, spec, explain),
            model=spec.name,
            circuit=features.circuit,
            pixel_attack_suspected=features.pixel_attack_suspected,
        )
