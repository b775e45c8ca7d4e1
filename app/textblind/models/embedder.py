"""Label embeddings: computed in short steps, and kept in bounded caches in memory and on disk."""

import hashlib
from collections.abc import Callable, Generator
from threading import Lock

import numpy as np
from cachetools import LRUCache
from more_itertools import chunked, flatten, take
from numpy.typing import NDArray

from textblind.errors import InferenceFailed, InvalidInput, quoted
from textblind.inputs.labels import AS_IT_IS, LabelSet, prompt
from textblind.models.backbone import Backbone
from textblind.models.label_store import LabelStore
from textblind.settings import Settings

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
    def __init__(self, backbone: Backbone, settings: Settings) -> None:
        self._text, self._text_id, cache_size = backbone.text, backbone.text_id, settings.label_cache_size
        self._runtime, self._store = backbone.runtime, LabelStore(settings.data_dir / "labels.sqlite", cache_size)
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
        """Return the labels' vectors, from the disk or else from the text tower."""
        tokens = {label: [self._tokenize(each, label, label_set) for each in label_set.templates] for label in labels}
        keys = {label: _key((self._text_id, each)) for label, each in tokens.items()}
        found = self._store.get(keys.values()) if label_set.are_labels else {}
        if missing := [label for label in labels if keys[label] not in found]:
            parts, waiting = list[Vectors](), flatten(tokens[label] for label in missing)
            while prompts := take(max(1, self._step // 8) if is_shared() else self._step, waiting):
                if parts:
                    yield None
                parts += [each.numpy() for each in self._runtime.in_streams(self._text.embed, prompts)]
            means = np.concatenate(parts).reshape(len(missing), len(label_set.templates), -1).mean(axis=1)
            if not np.isfinite(means).all():
                raise InferenceFailed("The text tower gave a non-finite result. Try TEXTBLIND_PRECISION=fp32.")
            new = {keys[label]: mean / np.linalg.norm(mean) for label, mean in zip(missing, means, strict=True)}
            if label_set.are_labels:  # texts may be what people searched for
                self._store.keep(new)
            found |= new
        return {label: found[key] for label, key in keys.items()}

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
