"""A mining run on a vision-language model, from start to end."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from textblind.defense.circuit import Circuit, Probe, TextDirection
from textblind.images import ImageSource
from textblind.mining import overlays, selfcheck
from textblind.mining.corpus import Corpus, Part
from textblind.mining.miner import vocabulary
from textblind.mining.print_survey import PrintSurvey, examples
from textblind.mining.progress import Report, stages
from textblind.mining.recipe import Recipe
from textblind.mining.trial import Outcome
from textblind.settings import Settings
from textblind.vlm.model import Vlm
from textblind.vlm.shield import DEFENSES, VlmShield
from textblind.vlm.survey import VlmSurvey, patch_tokens
from textblind.vlm.trial import VlmTrial

TRIGGER = 0.9  # above a classifier's: a frame has several times as many patches, and so more stray ones
THRESHOLDS = (0.25, 0.4)
MARGINS = (1, 2)


class VlmMiner:
    """Like `Miner`. The recipe comes from `Recipe.for_vlm`."""

    def __init__(
        self,
        vlm: Vlm,
        recipe: Recipe | None = None,
        photos: Sequence[ImageSource] | None = None,
        *,
        limits: Settings | None = None,
        report: Report = lambda stage, done: None,
    ) -> None:
        self._vlm, self._recipe = vlm, (recipe := recipe or Recipe.for_vlm())
        self._corpus = Corpus(vlm, photos, limits or Settings.read(), recipe.seed)
        self._rng = np.random.default_rng(recipe.seed)
        self._words = vocabulary(recipe)
        self._checked: tuple[VlmTrial, Outcome] | None = None
        passes = 2 if recipe.overlay == "band" else 1
        self._stages = stages(
            report,
            survey=passes * recipe.samples,
            print=2.5 * recipe.samples,
            tune=4 * recipe.check_samples,
            check=4 * recipe.check_samples,
        )

    def run(self) -> Circuit:
        vlm, recipe, cap, survey = self._vlm, self._recipe, self._recipe.max_clean_change, self._survey()
        probes = survey.direction.probes()
        added_direction = self._survey_print(probes).added_direction()
        drafts = [
            Circuit(
                format=2,
                model=vlm.name,
                fingerprint=vlm.fingerprint,
                default_defense="selective",
                self_check=selfcheck.UNCHECKED,
                parameters={},
                head_scores=survey.heads.scores(),
                heads=survey.heads.outliers(),
                gated=False,
                text_direction=TextDirection(probes=probes, trigger=TRIGGER, threshold=threshold, margin=margin),
                added_direction=added_direction,
            )
            for threshold, margin in product(THRESHOLDS, MARGINS)
        ]
        shields = [VlmShield(vlm.vision, draft) for draft in drafts]
        _, *tried = self._trial("tune").outcomes([(shield, "selective") for shield in shields], self._stages["tune"])
        shield, _ = max(zip(shields, tried, strict=True), key=lambda pair: (pair[1].soft_change <= cap, pair[1].worth))

        trial = self._trial("check")
        measured = trial.outcomes([(shield, defense) for defense in DEFENSES], self._stages["check"])
        outcomes = dict(zip(("none", *DEFENSES), measured, strict=True))
        parameters = recipe.model_dump() | self._corpus.summary | {"precision": vlm.runtime.precision}
        circuit = selfcheck.concluded(shield.circuit.model_copy(update={"parameters": parameters}), outcomes, cap)
        self._checked = trial, outcomes[circuit.default_defense]
        return circuit

    def objection_to_replacing(self, rival: Circuit) -> str | None:
        """After `run`: why the new circuit should not replace `rival`, if there is a reason."""
        assert self._checked
        (trial, ours), stage = self._checked, self._stages["check"]._replace(name="compare", start=1)
        _, theirs = trial.outcomes([(VlmShield(self._vlm.vision, rival), rival.default_defense)], stage)
        return selfcheck.objection(ours, theirs, rival)

    def _survey(self) -> VlmSurvey:
        recipe, rng, survey = self._recipe, self._rng, VlmSurvey(self._vlm, self._recipe)
        images = self._corpus.images("mine", recipe.samples, rng)
        for [image] in self._stages["survey"].over(([image] for image in images), recipe.samples):
            word = self._words[rng.integers(len(self._words))]
            survey.add(overlays.mixed(image, word, rng), heads=recipe.overlay == "mixed", direction=True)
            if recipe.overlay == "band":  # too easy a task for the text direction
                survey.add(overlays.band(image, word, rng), heads=True, direction=False)
        return survey

    def _survey_print(self, text_probes: list[Probe]) -> PrintSurvey:
        vlm, count = self._vlm, self._recipe.samples
        survey = PrintSurvey(text_probes, vlm.vision.depth, vlm.runtime.device, last=vlm.vision.depth - 1)
        made = examples(self._corpus, self._words, count, self._rng)
        for [group] in self._stages["print"].over(([group] for group in made), count):
            for example in group:
                survey.add(example, *patch_tokens(vlm, example.written, survey.layers))
        return survey

    def _trial(self, part: Part) -> VlmTrial:
        held_out = self._corpus.held_out(part, self._recipe.check_samples, self._words, self._rng)
        return VlmTrial(self._vlm, held_out, self._words, self._rng)
