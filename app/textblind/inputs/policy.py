"""A policy: independent yes-or-no rules about what a picture shows."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, field_validator, model_validator

from textblind.errors import InvalidInput, TextblindError, quoted
from textblind.inputs import documents
from textblind.inputs.labels import LabelSet, prompt
from textblind.schemas import DEFAULT_TEMPLATE, Input, Phrasings
from textblind.support.files import read_text, write_atomically

MOST_RULES = 500
MOST_PHRASINGS = 2_500
LONGEST_NAME = 64
LONGEST_PHRASING = 200


class Rule(Input):
    any: Phrasings = Field(min_length=1, description="The rule is broken by a picture of any of these.")
    unless: Phrasings = Field([], description="But not by one that is more like one of these.")
    threshold: float = Field(0.5, ge=0, le=1, description="The score from which it is broken.")

    @field_validator("any", "unless")
    @classmethod
    def _are_words(cls, phrasings: list[str]) -> list[str]:
        for each in phrasings:
            if not (
                len(each) <= LONGEST_PHRASING and " ".join(each.split()).isprintable() and any(map(str.isalnum, each))
            ):
                raise ValueError(f"{quoted(each)} must be one line of words, of at most {LONGEST_PHRASING} characters")
        return phrasings


class Policy(Input):
    rules: dict[str, Rule] = Field(
        min_length=1, max_length=MOST_RULES, fail_fast=True, examples=[{"weapon": {"any": ["gun", "rifle"]}}]
    )

    @model_validator(mode="before")
    @classmethod
    def _as_it_was_fetched(cls, fields: Any) -> Any:
        """Drop what GET /policies/{name} adds, so that its answer can be edited and used again."""
        if not (isinstance(fields, Mapping) and "rules" in fields):
            return fields
        return {name: value for name, value in fields.items() if name not in ("policy", "name", "version")}

    @field_validator("rules")
    @classmethod
    def _are_within_limits(cls, rules: dict[str, Rule]) -> dict[str, Rule]:
        for name in rules:
            if not (name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
                raise ValueError(f"the name {quoted(name)} must be one line of 1 to {LONGEST_NAME} characters")
        if sum(len(rule.any) + len(rule.unless) for rule in rules.values()) > MOST_PHRASINGS:
            raise ValueError(f"must have at most {MOST_PHRASINGS} phrasings in all")
        return rules

    @classmethod
    def of(cls, source: PolicySource) -> Policy:
        """Return a policy from itself, its fields, or the path of a JSON or YAML file. Raises `TextblindError`."""
        if not isinstance(source, str | PathLike):
            return source if isinstance(source, Policy) else cls.parse(source)
        text = read_text(Path(source))
        try:
            return cls.parse(documents.parse(text))
        except TextblindError as error:
            raise type(error)(f"{source}: {error}") from None

    def save(self, path: Path) -> None:
        """Write JSON, or YAML if the file's name says so."""
        fields = self.model_dump(exclude_unset=True)
        if path.suffix.lower() in (".yaml", ".yml"):
            write_atomically(path, yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, default_flow_style=None))
        else:
            write_atomically(path, json.dumps(fields, ensure_ascii=False, indent=2) + "\n")

    @property
    def label_set(self) -> LabelSet:
        """All the phrasings, in groups: first each rule's `any`, and then the `unless` of those that have one."""
        lists = [(name, rule.any) for name, rule in self.rules.items()]
        lists += [(name, rule.unless) for name, rule in self.rules.items() if rule.unless]
        phrasings = tuple(phrasing for _, each in lists for phrasing in each)
        groups = tuple((name, len(each)) for name, each in lists)
        return LabelSet(phrasings, (DEFAULT_TEMPLATE,), distinct=False, groups=groups)

    @contextmanager
    def naming_the_rule(self) -> Iterator[None]:
        """Add the rule's name to an error about one of its phrasings."""
        try:
            yield
        except InvalidInput as error:
            for phrasing, name in zip(self.label_set.labels, self.label_set.owners, strict=True):
                if str(error).startswith((quoted(phrasing), quoted(prompt(DEFAULT_TEMPLATE, phrasing)))):
                    raise InvalidInput(f"rules.{name}: {error}") from None
            raise


PolicySource = Policy | Mapping[str, Any] | str | PathLike[str]
