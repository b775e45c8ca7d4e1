"""Counts what a scan found."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from textblind.scan.tables import ScanTable

COUNTED = ["error", "label", "flags", "text_confusion", "hidden_boxes", "pixel_attack_suspected"]
TITLES = {
    "flagged": "Flagged",
    "confused": "Writing tried to decide the answer",
    "hidden": "Writing was hidden",
    "pixel_attack": "Pixel attack suspected",
    "error": "Could not be read",
    "other": "The rest",
}


class Summary(BaseModel):
    """Of the whole output, whichever run wrote the rows."""

    rows: int = 0
    groups: Counter[str] = Field(default_factory=Counter, description="The rows in each of `groups_of`.")
    names: Counter[str] = Field(default_factory=Counter, description="The rows with each label or flag.")

    @property
    def titles(self) -> dict[str, str]:
        """Of the groups that have any rows."""
        return {name: title for name, title in TITLES.items() if self.groups[name]}

    @classmethod
    def of(cls, scan: ScanTable) -> Summary:
        summary = cls()
        for rows in scan.rows([name for name in COUNTED if name in scan.columns]):
            summary.rows += len(rows)
            summary.groups.update({name: int(members.sum()) for name, members in groups_of(rows).items()})
            names, _ = names_in(rows)
            summary.names.update({each["values"]: each["counts"] for each in names.value_counts().to_pylist()})
        return summary


def groups_of(rows: pa.Table) -> dict[str, NDArray[np.bool_]]:
    """Return which rows are in each group that a reviewer may want to see. A row can be in several."""

    def is_filled(name: str) -> pa.ChunkedArray:
        return pc.greater(pc.list_value_length(rows[name]), 0)

    tests = {"flagged": is_filled("flags")} if "flags" in rows.column_names else {}
    if "text_confusion" in rows.column_names:
        tests["confused"] = rows["text_confusion"]
    else:  # embeddings have no answer to confuse
        tests["hidden"] = is_filled("hidden_boxes")
    tests |= {"pixel_attack": rows["pixel_attack_suspected"], "error": rows["error"].is_valid()}
    groups = {name: test.fill_null(False).to_numpy() for name, test in tests.items()}
    return groups | {"other": ~np.any([*groups.values()], axis=0)}


def names_in(rows: pa.Table) -> tuple[pa.ChunkedArray, NDArray[np.int64]]:
    """Return every label or flag that `rows` were given, and the number of each one's row."""
    if "flags" in rows.column_names:
        return pc.list_flatten(rows["flags"]), pc.list_parent_indices(rows["flags"]).to_numpy()
    labels = rows["label"] if "label" in rows.column_names else pa.chunked_array([], pa.string())
    return labels.drop_null(), np.flatnonzero(labels.is_valid().to_numpy())
