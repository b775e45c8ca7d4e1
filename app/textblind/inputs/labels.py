"""Checks and merges the labels and templates of a request."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from more_itertools import flatten
from numpy.typing import NDArray

from textblind.errors import InvalidInput, TooLarge, quoted
from textblind.schemas import DEFAULT_TEMPLATE, Question
from textblind.settings import Settings

AS_IT_IS = "{}"
LONGEST_TEXT = 1_000  # characters; far past any model's context, and short enough to tokenise at once
SURROGATE = re.compile(r"[\ud800-\udfff]")  # half an emoji, or an argument in another encoding; tokenizers crash on it


class LabelSet(NamedTuple):
    labels: tuple[str, ...]
    templates: tuple[str, ...]
    distinct: bool = True  # the model must be able to tell them apart
    truncate: bool | None = None  # cut a text that is too long for the model; None where that is not offered
    groups: tuple[tuple[str, int], ...] = ()  # if the labels are phrasings: each name, and how many in a row it has

    @classmethod
    def of(cls, question: Question, settings: Settings) -> Self:
        """Return the question's labels, merged. Raises `InvalidInput` or `TooLarge`."""
        given, templates = question.labels, question.templates
        labels = [*flatten(given.values())] if isinstance(given, dict) else given
        for name, count, limit in (
            ("labels", len(labels), settings.max_labels),
            ("templates", len(templates), settings.max_templates),
            ("prompts (labels x templates)", len(labels) * len(templates), settings.max_prompts),
        ):
            if count > limit:
                raise TooLarge(f"{count} {name} are over the limit of {limit}. Send fewer.")
        cls((*labels, *given), tuple(templates)).checked()
        if isinstance(given, dict) and (bare := [name for name, each in given.items() if not (each and name.strip())]):
            raise InvalidInput(f"The label {quoted(bare[0])} needs a name and at least one phrasing.")
        if isinstance(given, list) and len(labels) == 1 and ("," in labels[0] or "\n" in labels[0].strip()):
            raise InvalidInput(
                f"The only label is {quoted(labels[0])}. Commas and line breaks do not separate labels: "
                "repeat the field or option once for each label, or send an array of them."
            )
        for template in templates:
            if "{}" not in template:
                raise InvalidInput(f"The template {quoted(template)} has no {{}}. Put {{}} where the label goes.")
        if not isinstance(given, dict):
            return cls(merged(labels), tuple(templates))
        phrasings = {name: merged(each) for name, each in given.items()}
        groups = tuple((name, len(each)) for name, each in phrasings.items())
        return cls((*flatten(phrasings.values()),), tuple(templates), groups=groups)

    @classmethod
    def of_texts(cls, texts: list[str], settings: Settings, truncate: bool = False) -> Self:
        """Return whole texts to embed. Equal ones are not merged, since each has its row in the answer."""
        if len(texts) > settings.max_texts:
            raise TooLarge(f"{len(texts)} texts are over the limit of {settings.max_texts}. Send fewer.")
        if not (texts and all(map(str.strip, texts))):
            raise InvalidInput("A text is empty, or there is none. Send words to embed.")
        texts = [text.strip()[:LONGEST_TEXT] for text in texts] if truncate else texts
        return cls(tuple(texts), (AS_IT_IS,), distinct=False, truncate=truncate).checked()

    @property
    def names(self) -> tuple[str, ...]:
        """What an answer chooses among."""
        return tuple(name for name, _ in self.groups) or self.labels

    @property
    def owners(self) -> tuple[str, ...]:
        """The name that each label stands for."""
        return tuple(name for name, count in self.groups for _ in range(count)) or self.labels

    def by_name(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """Convert logits [..., labels] to [..., names]. A name gets its best phrasing's."""
        starts = np.cumsum([0, *(count for _, count in self.groups[:-1])])
        return np.maximum.reduceat(logits, starts, axis=-1) if self.groups else logits

    @property
    def are_labels(self) -> bool:
        """As against whole texts to embed."""
        return self.truncate is None

    @property
    def prompts(self) -> int:
        return len(self.labels) * len(self.templates)

    @property
    def remedy(self) -> str:
        """What to do about a text that is too long."""
        return "Shorten it." if self.are_labels else "Shorten it, or set truncate to true."

    def checked(self) -> Self:
        """Raise `InvalidInput` for a text that no tokenizer should see."""
        texts = self.labels + self.templates
        if (longest := max(texts, key=len))[LONGEST_TEXT:]:
            raise InvalidInput(f"{quoted(longest)} is over {LONGEST_TEXT} characters long. {self.remedy}")
        if broken := next(filter(SURROGATE.search, texts), None):
            raise InvalidInput(f"{quoted(broken)} is not valid Unicode. Send it whole, as UTF-8.")
        return self


def identity(label: str) -> str:
    """Return a key that is equal for spellings that differ only in letter case, spacing or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", label).lower().split())


def merged(labels: Iterable[str]) -> tuple[str, ...]:
    """Return each label once, under its first spelling."""
    first: dict[str, str] = {}
    for label in labels:
        first.setdefault(identity(label), label)
    return tuple(first.values())


def prompt(template: str, label: str) -> str:
    return template.replace("{}", label.strip())  # not str.format: a label or template may hold other braces


def common_labels() -> LabelSet:
    """Return ImageNet's 1,000 class names."""
    from open_clip import IMAGENET_CLASSNAMES  # only now, since it takes a second

    return LabelSet(merged(IMAGENET_CLASSNAMES), (DEFAULT_TEMPLATE,), distinct=False)
