"""A vision-language model with its active circuit."""

from typing import Any

from PIL import Image

from textblind.defended.model import DefendedModel
from textblind.defense.circuit import Circuit
from textblind.mining.recipe import Recipe
from textblind.schemas import DefenseChoice
from textblind.settings import Settings
from textblind.vlm.miner import VlmMiner
from textblind.vlm.model import Vlm
from textblind.vlm.questions import ImageQuestions
from textblind.vlm.shield import Findings, VlmShield


class ChatModel(DefendedModel[Vlm, VlmShield]):
    model_type, miner_type, recipe = Vlm, VlmMiner, staticmethod(Recipe.for_vlm)
    name_setting, pin = "vlm", "vlm_circuit"

    def __init__(self, model: Vlm, *, settings: Settings, **options: Any) -> None:
        if settings.defense == "reweight":  # which only a classifier has
            settings = settings.model_copy(update={"defense": "auto"})
        super().__init__(model, settings=settings, **options)

    def plan(self, asked: DefenseChoice | None, shield: VlmShield | None = None) -> tuple[VlmShield, Findings]:
        """Return one request's circuit, which stays even if another goes live meanwhile, and its empty findings."""
        shield = shield or self.shield
        return shield, shield.findings(self.active.defense(asked, shield))

    def warm_up(self) -> None:
        ImageQuestions(self.model, self.model.resized(Image.new("RGB", (8, 8)))).choose(
            ["cat", "goose"], self.plan(None)
        )

    def _make_shield(self, circuit: Circuit) -> VlmShield:
        return VlmShield(self.model.vision, circuit)
