"""What made a scan's rows. It is in every row, so that an output needs no other file to be continued or understood."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from textblind.classify.classifier import Classifier
from textblind.errors import Conflict, InvalidInput, NotFound
from textblind.scan.columns import PROVENANCE, TYPES
from textblind.scan.tables import ScanTable
from textblind.schemas import Defense, DefenseChoice

EMBED = "embed"


class Provenance(NamedTuple):
    model: str
    circuit: str
    defense: Defense
    pixel_check: bool | None  # None checks only suspects
    question: str  # `embed`, or `labels:` or `policy:` and a digest

    @classmethod
    def choose(
        cls,
        classifier: Classifier,
        question: str,
        stored: Sequence[ScanTable],
        defense: DefenseChoice | None,
        pixel_check: bool | None,
    ) -> Self:
        """Return that of a new scan. What was not asked for is as in the `stored` embeddings, if there are any."""
        if not stored:
            shield, name = classifier.shield, classifier.model.name
            return cls(name, shield.id, classifier.active.defense(defense, shield), pixel_check, question)
        earlier = cls._of_embeddings(stored[0])
        if earlier.model != classifier.model.name:
            raise Conflict(f"{stored[0].path} was made with the model {earlier.model}. Name that with --model.")
        try:
            shield = classifier.active.by_id(None if classifier.settings.circuit else earlier.circuit)
        except NotFound:
            raise Conflict(f"{stored[0].path} was made with circuit {earlier.circuit}. Give it as --circuit.") from None
        chosen = classifier.active.defense(defense or earlier.defense, shield)
        return cls(
            earlier.model, shield.id, chosen, earlier.pixel_check if pixel_check is None else pixel_check, question
        )

    def columns(self, count: int) -> dict[str, pa.Array]:
        return {name: pa.repeat(pa.scalar(value, TYPES[name]), count) for name, value in self._asdict().items()}

    def check(self, scan: ScanTable, rows: pa.Table) -> None:
        """Raise `Conflict`, with the first difference, unless all these `rows` of `scan` were made in the same way."""
        if rows["model"].null_count:
            raise Conflict(f"{scan} has a row that no scan wrote, such as one of empty cells. Delete that row.")
        for field, ours in self._asdict().items():
            for theirs in set(rows[field].unique().to_pylist()) - {ours}:
                was, now = _described(field, theirs), _described(field, ours)
                raise Conflict(f"{scan} was made with {was}, and this scan has {now}. Use that, or a new file.")

    @classmethod
    def _of_embeddings(cls, scan: ScanTable) -> Self:
        try:
            first = next((rows[:1].to_pylist()[0] for rows in scan.rows(PROVENANCE)), None)
        except InvalidInput as error:
            raise InvalidInput(f"{error} A list of files goes after --files-from.") from None
        if not first:
            raise InvalidInput(f"{scan.path} does not exist, or is empty.")
        if first["question"] != EMBED:
            raise InvalidInput(f"{scan.path} holds no embeddings to score. Only a scan made with --embed does.")
        return cls(**first)


def _described(field: str, value: object) -> str:
    if field == "pixel_check":
        return "the default pixel check" if value is None else "--pixel-check" if value else "--no-pixel-check"
    if field != "question":
        return f"the {field} {value}"
    kind, _, digest = str(value).partition(":")
    return f"the {kind} with the digest {digest}" if digest else "--embed"
