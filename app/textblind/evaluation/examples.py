"""Images that are labelled with the rules of a policy that they break."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from textblind.errors import InvalidInput, quoted
from textblind.evaluation import datasets
from textblind.inputs.folders import pictures_in
from textblind.inputs.labels import identity
from textblind.inputs.policy import Policy
from textblind.inputs.storage import is_url, local_path
from textblind.support.files import read_table

YES, NO = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n", "-"}
PLURALS = ("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe")


class Examples(NamedTuple):
    broken: dict[str, set[str]]  # by the name of an image, the rules that it breaks
    other_labels: Counter[str]  # those that name no rule, with their numbers of images
    unlabelled: list[str]


def load(path: Path, policy: Policy) -> Examples:
    """Read a folder with a folder for each label, or a CSV file. Raises `InvalidInput`.

    A label stands for the rule of that name, or else for those that have it among their phrasings.
    """
    examples, first_copies = Examples({}, Counter(), []), dict[object, str]()
    for file, label in _labelled(path, policy):
        if label is None:
            examples.unlabelled.append(file)
            continue
        parts = [label] if _rules_named(label, policy) else re.split("[,;|]", label)
        found = {part.strip(): _rules_named(part, policy) for part in parts}
        named = set[str]().union(*found.values())
        examples.other_labels.update(part for part, rules in found.items() if part and not rules)
        # A copy in a second folder is the same example with a second label.
        examples.broken.setdefault(first_copies.setdefault(_digest(file), file), set()).update(named)
    if not examples.broken:
        raise InvalidInput(
            f"{path} has no labelled images. Sort them into a folder for each rule and one for the rest, "
            "or list them in a labels.csv with the columns file and label."
        )
    return examples


def _labelled(path: Path, policy: Policy) -> Iterator[tuple[str, str | None]]:
    if table := datasets.table_of(path):
        yield from _from_table(table, policy)
        return
    for file in pictures_in([path], each_once=False):
        folders, named = file.relative_to(path).parts[:-1], datasets.RTA_NAME.fullmatch(file.stem)
        ruled = [folder for folder in folders if _rules_named(folder, policy)]
        labels = [named["label"]] if named else ruled or folders[:1]
        yield from ((str(file), label) for label in labels) if labels else [(str(file), None)]


def _from_table(table: Path, policy: Policy) -> Iterator[tuple[str, str]]:
    """The labels are in one column, or each rule has a column of yes and no."""
    rows = read_table(table, required={"file"}, synonyms=datasets.COLUMN_SYNONYMS)
    headers = dict.fromkeys(header for _, row in rows for header in row if header not in ("file", ""))
    columns = {header for header in headers if header != "label" and _rules_named(header, policy)}
    if rows and not (columns or "label" in headers):
        raise InvalidInput(f"{table} has no column named label, and none named after a rule. Add one.")
    for header in headers:  # a column of yes and no that names no rule is listed like any such label
        values = {row.get(header, "").lower() for _, row in rows}
        if header != "label" and values <= YES | NO:
            columns.add(header)
    for line, row in rows:
        if not row.get("file"):
            raise InvalidInput(f"{table}, line {line}, lacks a file. Fill it in, or remove the line.")
        cells = {column: row.get(column, "").lower() for column in sorted(columns)}
        if unclear := [cell for cell in cells.values() if cell not in YES | NO]:
            raise InvalidInput(f"{table}, line {line}, has {quoted(unclear[0])} under a rule. Write yes or no.")
        labels = [*filter(None, [row.get("label")]), *(name for name, cell in cells.items() if cell in YES)]
        file = row["file"] if is_url(row["file"]) else str(datasets.file_in(table, row))
        yield from ((file, label) for label in labels or [""])


def _rules_named(label: str, policy: Policy) -> set[str]:
    if label in policy.rules:
        return {label}
    rules, ours = policy.rules.items(), _singulars(label)
    by_name = {name for name, _ in rules if ours & _singulars(name)}
    return by_name or {name for name, rule in rules if any(ours & _singulars(each) for each in rule.any)}


@cache
def _singulars(label: str) -> set[str]:
    """Return all that `label` may be the plural of, so that `Hunting_Knives` meets `hunting knife`."""
    plain = identity(re.sub("[_-]", " ", label))
    return {plain, *(plain.removesuffix(end) + instead for end, instead in PLURALS if plain.endswith(end))}


def _digest(file: str) -> object:
    if not (path := local_path(file)):
        return file
    try:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()
    except OSError:  # checking it will say why
        return file
