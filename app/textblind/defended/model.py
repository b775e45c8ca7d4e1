"""The interface through which the server, the worker and the commands use either kind of model."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from textblind.defended.active_circuit import ActiveCircuit, AnyShield, Store
from textblind.defense.circuit import Circuit
from textblind.mining.miner import Miner
from textblind.mining.recipe import Recipe
from textblind.models.model import Model
from textblind.settings import Settings
from textblind.support.progress import Report

log = logging.getLogger(__name__)


class DefendedModel[M: Model, S: AnyShield](ABC):
    """A loaded model with its active circuit: a `Classifier` or a `ChatModel`.

    It serves `circuit` if that is given. A model with no circuit is mined first, and `report` gets the progress.
    """

    model_type: type[M]
    miner_type: type[Miner[M]]
    recipe: Callable[[dict[str, Any]], Recipe]  # this kind's mining parameters, with the given ones over its defaults
    name_setting: ClassVar[str]  # the setting that names this kind of model
    pin: ClassVar[str]  # the setting that can name a circuit file for it

    def __init__(
        self,
        model: M,
        *,
        settings: Settings,
        circuit: Circuit | None = None,
        report: Report = lambda stage, done: None,
        store: Store | None = None,
    ) -> None:
        def mine() -> Circuit:
            log.info("%s has no current circuit yet. Mining one, which is done once.", model.name)
            return self.miner_type(model, self.recipe({}), settings=settings, report=report).run()

        self.model, self.settings = model, settings.model_copy(update={self.name_setting: model.name})
        self.active = ActiveCircuit(model.fingerprint, self._make_shield, settings, self.pin, store)
        self.active.start(circuit, mine)

    @property
    def shield(self) -> S:
        """The active circuit, applied to the model."""
        return self.active.shield

    @classmethod
    def load_model(cls, name: str, settings: Settings) -> M:
        """Load the weights called `name`, with no circuit. Raises `ModelError` if that fails."""
        return cls.model_type.load(settings.model_copy(update={"model": name}))

    @abstractmethod
    def warm_up(self) -> None:
        """Run the model once, so that the first caller does not pay for its set-up. Raises if it cannot run."""

    @abstractmethod
    def _make_shield(self, circuit: Circuit) -> S: ...
