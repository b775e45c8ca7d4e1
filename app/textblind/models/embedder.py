"""Label embeddings: computed in short steps, and kept in bounded caches."""

import hashlib
from collections.abc import Callable, Generator
from threading import Lock

import numpy as np
from cachetools import LRUCache
from more_itertools import chunked, take
from numpy.typing import NDArray

from textblind.errors import InferenceFailed, InvalidInput, quoted
from textblind.inputs.labels import AS_IT_IS, LabelSet, prompt
from textblind.models.backbone import Backbone

Vectors = NDArray[np.float32]

CHECKED_AT_ONCE = 64  # labels


class LabelSetCache:
    """The vectors of whole label sets, up to `size` labels in all."""

    def __init__(self, size: int) -> None:
        self._sets: LRUCache[bytes, Vectors] = LRUCache(size, getsizeof=len)
        self._lock = Lock()

    def get(self, label_set: LabelSet) -> Vectors | None:
        with self._lock:
            return self._sets.get(_key(label_set))

    def keep(self, label_set: LabelSet, vectors: Vectors) -> Vectors:
        if len(vectors) <= self._sets.maxsize:
            with self._lock:
                self._sets[_key(label_set)] = vectors
        return vectors


class LabelEmbedder:
    def __init__(self, backbone: Backbone, cache_size: int) -> None:
        self._text = backbone.text
        self._step = 4 * backbone.runtime.batch_size  # prompts that take about as long as a batch of images
        self._rows: LRUCache[bytes, Vectors] = LRUCache(cache_size)
        self._sets = LabelSetCache(cache_size)
        self._lock = Lock()
        self.on_lookup: Callable[[int, int], None] = lambda hits, misses: None

    def embed(self, label_set: LabelSet) -> Vectors:
        """Return one unit vector for each label, [labels, E].

        Raises `InvalidInput` for a label that is too long for the model, or that it cannot tell from another.
        """
        if (known := self.known(label_set)) is not None:
            return known
        steps = self.steps(label_set)
        while (vectors := next(steps)) is None:
            pass
        return vectors

    def known(self, label_set: LabelSet) -> Vectors | None:
        if (vectors := self._sets.get(label_set)) is not None:
            self.on_lookup(len(vectors), 0)
        return vectors

    def _check(self, label_set: LabelSet) -> Generator[None]:
        template = max(label_set.templates, key=lambda each: len(self._text.tokenize(prompt(each, "label"))))
        blank, seen = self._text.tokenize(prompt(template, "")), dict[tuple[int, ...], tuple[str, str]]()
        for number, (label, owner) in enumerate(zip(label_set.labels, label_set.owners, strict=True), 1):
            if number % CHECKED_AT_ONCE == 0:
                yield None
            tokens = self._tokenize(template, label, label_set)
            if not label_set.distinct:
                continue
            if tokens == blank:
                raise InvalidInput(f"The label {quoted(label)} is empty to this model. Remove it, or use words.")
            twin, its_owner = seen.setdefault(tokens, (label, owner))
            if its_owner != owner and twin == label:
                raise InvalidInput(f"{quoted(label)} is a phrasing of both {quoted(its_owner)} and {quoted(owner)}.")
            if its_owner != owner:
                raise InvalidInput(
                    f"The labels {quoted(twin)} and {quoted(label)} are the same to this model, "
                    "which ignores what sets them apart. Spell the difference out in words."
                )

    def steps(self, label_set: LabelSet, is_shared: Callable[[], bool] = lambda: False) -> Generator[Vectors | None]:
        """Like `embed`, but yield None after each step, so that other work can go between, and then the vectors.

        The steps are shorter while the model `is_shared` with other callers.
        """
        yield from self._check(label_set)
        labels, templates = label_set.labels, label_set.templates
        rows, templates_key = dict[str, Vectors](), _key(templates)
        for group in chunked(labels, max(1, self._step // len(templates))):
            keys = {label: _key((templates_key, label)) for label in group}
            with self._lock:
                rows |= {label: self._rows[key] for label, key in keys.items() if key in self._rows}
            missing = [label for label in group if label not in rows]
            self.on_lookup(len(group) - len(missing), len(missing))
            if missing:
                rows |= yield from self._compute(missing, label_set, is_shared)
                with self._lock:
                    self._rows.update({keys[label]: rows[label] for label in missing})
                yield None
        yield self._sets.keep(label_set, np.stack([rows[label] for label in labels]))

    def _compute(
        self, labels: list[str], label_set: LabelSet, is_shared: Callable[[], bool]
    ) -> Generator[None, None, dict[str, Vectors]]:
        parts, templates = list[Vectors](), label_set.templates
        waiting = (self._tokenize(each, label, label_set) for label in labels for each in templates)
        while prompts := take(max(1, self._step // 8) if is_shared() else self._step, waiting):
            if parts:
                yield None
            parts.append(self._text.embed(prompts).numpy())
        means = np.concatenate(parts).reshape(len(labels), len(templates), -1).mean(axis=1)
        if not np.isfinite(means).all():
            raise InferenceFailed("The text tower gave a non-finite result. Try TEXTBLIND_PRECISION=fp32.")
        return {label: mean / np.linalg.norm(mean) for label, mean in zip(labels, means, strict=True)}

    def _tokenize(self, template: str, label: str, label_set: LabelSet) -> tuple[int, ...]:
        tokens = self._text.tokenize(prompt(template, label))
        if label_set.truncate:
            tokens = (*tokens[:-1][: self._text.context - 1], tokens[-1])  # the last marks the end
        if len(tokens) > self._text.context:
            where = "" if template == AS_IT_IS else f" in the template {quoted(template)}"
            raise InvalidInput(
                f"{quoted(label)}{where} is {len(tokens)} tokens long, and this model reads {self._text.context}. "
                f"{label_set.remedy}"
            )
        if tokens.count(tokens[-1]) > 1:
            raise InvalidInput(f"{quoted(prompt(template, label))} holds the model's end-of-text mark. Remove it.")
        return tokens


def _key(texts: object) -> bytes:
    """Return a digest, so that a cache entry's size does not depend on what callers send."""
    return hashlib.blake2b(repr(texts).encode(), digest_size=16).digest()
