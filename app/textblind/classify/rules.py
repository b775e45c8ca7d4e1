"""Scores an image's features against a policy's rules."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from textblind.classify.scoring import ImageFeatures, cosines, writing_in
from textblind.inputs.policy import Policy
from textblind.models.embedder import Vectors
from textblind.models.spec import Spec
from textblind.schemas import Check, RuleScore

# In standard deviations above the mean background label. Nine in ten of the mining photos' own labels reach it.
MIDPOINT = 3.4
SLOPE = 2  # of the score's logit, for each standard deviation
UNLESS_WEIGHT = 4  # so that an exception which fits clearly better outweighs even a low threshold


class Rules(NamedTuple):
    """A policy that is ready to score images."""

    policy: Policy
    name: str | None  # `name@version`, if it is stored
    vectors: Vectors  # of `policy.label_set`
    background: Vectors  # of common labels, against which a phrasing must stand out

    def check(self, features: ImageFeatures, spec: Spec, explain: bool) -> Check:
        rules, common = self.policy.rules, cosines(features.embeddings, self.background)
        matches = self.policy.label_set.by_name(cosines(features.embeddings, self.vectors))
        deviations = (matches - common.mean(-1, keepdims=True)) / (common.std(-1, keepdims=True) + 1e-12)
        wanted, excepted = np.split(deviations, [len(rules)], axis=-1)
        margins, has_unless = wanted - MIDPOINT, [bool(rule.unless) for rule in rules.values()]
        margins[:, has_unless] = np.minimum(margins[:, has_unless], UNLESS_WEIGHT * (wanted[:, has_unless] - excepted))
        undefended, defended, blind = expit(SLOPE * margins)
        # Writing that is kept, such as "toy" printed on a gun, may raise a score but never lower it.
        best = np.maximum(undefended if features.defense == "none" else defended, blind)
        scores = {
            name: RuleScore(score=score, undefended=plain, threshold=rule.threshold)
            for (name, rule), score, plain in zip(rules.items(), best.tolist(), undefended.tolist(), strict=True)
        }
        return Check(
            flags=[name for name, each in scores.items() if each.score >= each.threshold],
            written=[name for name, each in scores.items() if each.undefended >= each.threshold > each.score],
            rules=scores,
            policy=self.name,
            defense=features.defense,
            text=writing_in(features, spec, explain),
            model=spec.name,
            circuit=features.circuit,
            pixel_attack_suspected=features.pixel_attack_suspected,
        )
