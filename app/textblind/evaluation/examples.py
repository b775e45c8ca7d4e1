"""Images that are labelled with the rules of a policy that they break."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from textblind.errors import InvalidInput, quoted
from textblind.evaluation import datasets
from textblind.inputs.folders import pictures_in
from textblind.inputs.labels import identity
from textblind.inputs.policy import Policy
from textblind.support.files import read_table

YES, NO = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n", "-"}


class Examples(NamedTuple):
    broken: dict[Path, set[str]]  # by image, the rules that it breaks
    other_labels: Counter[str]  # those that name no rule, with their numbers of images
    unlabelled: list[Path]


def load(path: Path, policy: Policy) -> Examples:
    """Read a folder with a folder for each label, or a CSV file. Raises `InvalidInput`.

    A label stands for the rule of that name, or else for those that have it among their phrasings.
    """
    by_phrasing = defaultdict[str, set[str]](set)
    for name, rule in policy.rules.items():
        for phrasing in rule.any:
            by_phrasing[_stem(phrasing)].add(name)
    meanings = by_phrasing | {_stem(name): {name} for name in policy.rules}
    examples, first_copies = Examples({}, Counter(), []), dict[object, Path]()
    for file, label in _labelled(path, policy):
        if label is None:
            examples.unlabelled.append(file)
            continue
        parts = [label] if _stem(label) in meanings else re.split("[,;|]", label)
        named = {label} & {*policy.rules} or {rule for part in parts for rule in meanings.get(_stem(part), ())}
        examples.other_labels.update([] if named else [label])
        # A copy in a second folder is the same example with a second label.
        examples.broken.setdefault(first_copies.setdefault(_digest(file), file), set()).update(named)
    if not examples.broken:
        raise InvalidInput(
            f"{path} has no labelled images. Sort them into a folder for each rule and one for the rest, "
            "or list them in a labels.csv with the columns file and label."
        )
    return examples


def _labelled(path: Path, policy: Policy) -> Iterator[tuple[Path, str | None]]:
    if table := datasets.table_of(path):
        yield from _from_table(table, policy)
        return
    for file in pictures_in([path], each_once=False):
        folders, named = file.relative_to(path).parts[:-1], datasets.RTA_NAME.fullmatch(file.stem)
        yield file, named["label"] if named else folders[0] if folders else None


def _from_table(table: Path, policy: Policy) -> Iterator[tuple[Path, str]]:
    """The labels are in one column, or each rule has a column of yes and no."""
    rows = read_table(table, required={"file"}, synonyms=datasets.COLUMN_SYNONYMS)
    headers = {_stem(header): header for _, row in rows for header in row}
    columns = {name: headers[_stem(name)] for name in policy.rules if _stem(name) in headers}
    if rows and not (columns or "label" in headers):
        raise InvalidInput(f"{table} has no column named label, and none named after a rule. Add one.")
    for line, row in rows:
        if not row.get("file"):
            raise InvalidInput(f"{table}, line {line}, lacks a file. Fill it in, or remove the line.")
        cells = {name: row.get(column, "").lower() for name, column in columns.items()}
        if unclear := [cell for cell in cells.values() if cell not in YES | NO]:
            raise InvalidInput(f"{table}, line {line}, has {quoted(unclear[0])} under a rule. Write yes or no.")
        labels = [*filter(None, [row.get("label")]), *(name for name, cell in cells.items() if cell in YES)]
        yield from ((datasets.file_in(table, row), label) for label in labels or [""])


def _stem(label: str) -> str:
    """Return a key that is equal for `Wine_Bottles` and `wine bottle`."""
    return re.sub(r"(?<=ss)es$|(?<=[xh])es$|(?<!s)s$", "", identity(re.sub("[_-]", " ", label)))


def _digest(file: Path) -> object:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()
    except OSError:  # checking it will say why
        return file
