"""The model's part of a scan: from files' names to a table of their features. No labels are needed for it."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from textblind.classify.classifier import Classifier
from textblind.classify.forward import Encoded
from textblind.classify.scoring import writing_in
from textblind.errors import TextblindError, Unavailable
from textblind.inputs.storage import Contents
from textblind.models.spec import Spec
from textblind.scan.columns import FINDINGS, VIEW_COLUMNS, schema_of
from textblind.scan.provenance import Provenance

FEATURES = ["file", "error", "embedding", *VIEW_COLUMNS, *FINDINGS]
SCHEMA = schema_of([*FEATURES, "postponed"])  # a file is postponed if its error may pass

BATCHES_IN_A_TABLE = 16  # a few seconds' work, which is the most that a crash can undo
WORTH_COMPILING = 250  # batches
ROUNDING = 1e-6  # by which two embeddings of an image may differ although nothing was hidden


def compile_if_worthwhile(classifier: Classifier, files: int) -> None:
    if classifier.settings.compile and files > WORTH_COMPILING * classifier.batch_size:
        classifier.compile()


def features_of(
    names: Iterable[str], classifier: Classifier, made: Provenance, passing: tuple[type[Exception], ...] = ()
) -> Iterator[pa.Table]:
    """Yield tables with a row for each name, in order. Errors of the `passing` kinds also postpone their file."""
    names, to_read = tee(names)
    contents = Contents(to_read, classifier.settings)
    encoded = classifier.encode(contents, made.defense, made.circuit, pixel_check=made.pixel_check)
    rows = (
        {"file": name, "postponed": isinstance(seen, (Unavailable, *passing))} | _cells(seen, classifier.model.spec)
        for name, seen in zip(names, encoded, strict=True)
    )
    for chunk in chunked(rows, BATCHES_IN_A_TABLE * classifier.batch_size):
        yield pa.Table.from_pylist(chunk, SCHEMA)


def _cells(seen: Encoded, spec: Spec) -> dict[str, Any]:
    if isinstance(seen, TextblindError):
        return {"error": " ".join(str(seen).split()).encode(errors="replace").decode()}
    writing, differs = writing_in(seen, spec, explain=False), np.abs(seen.embeddings - seen.embedding).max(1) > ROUNDING
    return {
        "embedding": seen.embedding,
        **{name: seen.embeddings[view] for view, name in enumerate(VIEW_COLUMNS) if differs[view]},
        "text_boxes": writing.boxes,
        "hidden_boxes": writing.hidden,
        "pixel_attack_suspected": seen.pixel_attack_suspected,
    }
