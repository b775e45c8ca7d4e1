"""The columns of a scan's output. docs/scanning.md describes each."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from textblind.classify.scoring import VIEWS

EMBEDDING, NAMES, BOXES = pa.list_(pa.float32()), pa.list_(pa.string()), pa.list_(pa.list_(pa.int32()))

RULE_PREFIX = "score."  # and a rule's name
VIEW_COLUMNS = [f"{view}_embedding" for view in VIEWS]  # each is null where it equals `embedding`
FINDINGS = ["text_boxes", "hidden_boxes", "pixel_attack_suspected"]  # what is found whatever the question is
PROVENANCE = ["model", "circuit", "defense", "pixel_check", "question"]

TYPES = {
    **dict.fromkeys(["file", "error", "label", "undefended", "model", "circuit", "defense", "question"], pa.string()),
    **dict.fromkeys(["text_confusion", "pixel_attack_suspected", "pixel_check", "postponed"], pa.bool_()),
    **dict.fromkeys(["embedding", *VIEW_COLUMNS], EMBEDDING),
    **dict.fromkeys(["flags", "written"], NAMES),
    **dict.fromkeys(["text_boxes", "hidden_boxes"], BOXES),
}  # any other column is a score


def schema_of(names: Iterable[str]) -> pa.Schema:
    return pa.schema([(name, TYPES.get(name, pa.float64())) for name in names])


def table_of(columns: Mapping[str, Any]) -> pa.Table:
    return pa.table(dict(columns), schema_of(columns))
