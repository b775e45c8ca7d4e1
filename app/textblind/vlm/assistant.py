"""A vision-language model with its active circuit: what `Classifier` is to a backbone."""

from PIL import Image

from textblind.defense import policy, shelf
from textblind.defense.circuit import Circuit
from textblind.mining.progress import Report
from textblind.schemas import DefenseChoice
from textblind.settings import Settings
from textblind.vlm.model import Vlm
from textblind.vlm.questions import Interview
from textblind.vlm.shield import Findings, VlmShield


class Assistant:
    def __init__(
        self, vlm: Vlm, settings: Settings, circuit: Circuit | None = None, report: Report = lambda stage, done: None
    ) -> None:
        """A model with no circuit is mined first; `report` follows that."""
        self.vlm, self.settings = vlm, settings
        self.shield = self.shield_for(circuit or self._find_circuit(report))
        self.plan(None)

    def shield_for(self, circuit: Circuit) -> VlmShield:
        """Refuses a circuit for other weights, and one that failed its self-check."""
        shield = VlmShield(self.vlm.vision, circuit)
        policy.refuse_failed(circuit, self.settings)
        return shield

    def plan(self, asked: DefenseChoice | None) -> tuple[VlmShield, Findings]:
        """One request's circuit, which stays even if another goes live meanwhile, and its defense."""
        shield = self.shield
        if not asked and self.settings.defense == "reweight":  # which only a classifier has
            asked = "auto"
        return shield, shield.findings(policy.choose(asked, shield.circuit, self.settings))

    def warm_up(self) -> None:
        """Pay the first pass's set-up before a caller does."""
        Interview(self.vlm, self.vlm.resized(Image.new("RGB", (8, 8)))).choose(["cat", "goose"], self.plan(None))

    def _find_circuit(self, report: Report) -> Circuit:
        def mine() -> Circuit:
            from textblind.vlm.miner import VlmMiner  # open_clip's vocabulary takes a second to import

            return VlmMiner(self.vlm, limits=self.settings, report=report).run()

        settings, vlm = self.settings, self.vlm
        return shelf.find_or_mine(settings.vlm_circuit, settings.data_dir, vlm.fingerprint, vlm.name, mine)
