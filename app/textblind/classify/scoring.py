"""Turns an image's features into the answer that the caller gets."""

from collections.abc import Iterable
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from textblind.errors import TextblindError
from textblind.inputs.labels import LabelSet
from textblind.models.embedder import Vectors
from textblind.models.preprocess import Window
from textblind.models.spec import Spec
from textblind.schemas import Box, Classification, Defense, Prediction, Question, Writing

VIEWS = ("undefended", "defended", "blind")  # an image's embeddings; in the last, all writing is hidden


class ImageFeatures(NamedTuple):
    """What the forward pass gives for one image."""

    embeddings: Vectors  # [3, E]: one for each of VIEWS
    text_scores: NDArray[np.float32]  # [rows, columns]
    is_text: NDArray[np.bool_]
    is_hidden: NDArray[np.bool_]
    size: tuple[int, int]  # of the upright image as sent
    defense: Defense
    circuit: str
    pixel_attack_suspected: bool | None

    @property
    def embedding(self) -> Vectors:
        """The defended embedding, or the undefended one if the defense is `none`."""
        return self.embeddings[int(self.defense != "none")]


def answer(
    features: ImageFeatures, label_set: LabelSet, vectors: Vectors, question: Question, spec: Spec
) -> Classification:
    """Score the labels, whose embeddings are `vectors`, against one image."""
    plain, defended = label_logits(features.embeddings[:2], label_set, vectors, spec)
    labels = label_set.names

    def ranked(logits: NDArray[np.float64]) -> list[Prediction]:
        order, scores = np.argsort(-logits, kind="stable")[: question.top_k], special.softmax(logits)
        matches = None if spec.logit_bias is None else special.expit(logits + spec.logit_bias)
        return [
            Prediction(label=labels[i], score=scores[i], match=None if matches is None else matches[i]) for i in order
        ]

    predictions = ranked(plain if features.defense == "none" else defended)
    return Classification(
        label=predictions[0].label,
        predictions=predictions,
        defense=features.defense,
        undefended=Prediction(label=labels[plain.argmax()], score=special.softmax(plain).max()),
        undefended_predictions=ranked(plain) if question.explain else None,
        text_confusion=bool(is_confused(features.is_text.any(), plain, defended)),
        text=writing_in(features, spec, question.explain),
        model=spec.name,
        circuit=features.circuit,
        pixel_attack_suspected=features.pixel_attack_suspected,
    )


def label_logits(embeddings: Vectors, label_set: LabelSet, vectors: Vectors, spec: Spec) -> NDArray[np.float64]:
    """Return the logits [N, names] of embeddings [N, E]."""
    return spec.logit_scale * label_set.by_name(cosines(embeddings, vectors)).astype(float)


def is_confused(has_text: Any, undefended: NDArray[np.float64], defended: NDArray[np.float64]) -> Any:
    """Return [...] whether an image holds text, and defending changes the best of its logits [..., names]."""
    return has_text & (undefended.argmax(-1) != defended.argmax(-1))


def cosines(embeddings: Vectors, vectors: Vectors) -> Vectors:
    """Return [N, labels] for embeddings [N, E]."""
    if len(embeddings) <= len(VIEWS):
        # einsum stays on this thread; a matrix product would wake a thread pool that competes with the model's.
        return np.einsum("ve,le->vl", embeddings, vectors)
    return embeddings @ vectors.T


def embeddings(encoded: Iterable[ImageFeatures | TextblindError]) -> Vectors:
    """Return one embedding for each image. Any image's error is raised, since a missing row would misalign an index."""
    rows = []
    for number, features in enumerate(encoded, 1):
        if isinstance(features, TextblindError):
            raise type(features)(f"Image {number}: {features}")
        rows.append(features.embedding)
    return np.array(rows, np.float32)


def writing_in(features: ImageFeatures, spec: Spec, explain: bool) -> Writing:
    window = spec.preprocess.window(*features.size)
    share = spec.patch / spec.preprocess.side

    def box(rows: slice, columns: slice) -> Box:
        return _box(window, columns.start * share, rows.start * share, columns.stop * share, rows.stop * share)

    def boxes(patches: NDArray[np.bool_]) -> list[Box]:
        regions, _ = ndimage.label(patches, structure=np.ones((3, 3)))
        return [box(*span) for span in ndimage.find_objects(regions)]

    writing = Writing(coverage=features.is_text.mean(), boxes=boxes(features.is_text), hidden=boxes(features.is_hidden))
    if explain:
        writing.hidden_patches = features.is_hidden.tolist()
        writing.scores = features.text_scores.astype(float).round(3).tolist()
        writing.window = box(*(slice(0, count) for count in features.is_text.shape))
    return writing


def _box(window: Window, left: float, top: float, right: float, bottom: float) -> Box:
    """Convert fractions of `window` to the whole pixels that cover them."""
    x0, x1 = np.interp([left, right], [0, 1], window[0::2]).round(6)
    y0, y1 = np.interp([top, bottom], [0, 1], window[1::2]).round(6)
    return floor(x0), floor(y0), ceil(x1), ceil(y1)
