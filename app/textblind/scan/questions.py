"""What a scan asks of each image: its label, the rules that it breaks, or its embedding.

Each works on a table of features, which is either fresh from the model or read from an earlier scan.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import softmax

from textblind.classify.classifier import Classifier
from textblind.classify.scoring import is_confused, label_logits
from textblind.errors import InvalidInput
from textblind.inputs.labels import LabelSet
from textblind.inputs.policy import Policy
from textblind.models.embedder import Vectors
from textblind.scan.columns import FINDINGS, RULE_PREFIX, VIEW_COLUMNS, table_of
from textblind.scan.provenance import EMBED, Provenance

DECIMALS = 6  # of the scores that are written; flags and labels are decided before rounding

Columns = dict[str, Any]
Answerer = Callable[[pa.Table], Columns]  # the features of images that have no error, to their answers


class ScanQuestion(ABC):
    id: str  # the same for two questions that give the same answers
    names: Sequence[str]  # of its labels or rules

    @abstractmethod
    def _answerer(self, classifier: Classifier, made: Provenance) -> Answerer: ...

    def scorer(self, classifier: Classifier, made: Provenance) -> Callable[[pa.Table], pa.Table]:
        """Return the function that turns features into rows of the output. Raises `InvalidInput` for a bad label."""
        answer = self._answerer(classifier, made)

        def rows(features: pa.Table) -> pa.Table:
            is_good = features["error"].is_null().to_numpy()
            answers = table_of(answer(features if is_good.all() else features.filter(is_good)))
            if not is_good.all():
                answers = answers.take(pa.array(is_good.cumsum() - 1, mask=~is_good))
            columns = {"file": features["file"]} | dict(zip(answers.column_names, answers.columns, strict=True))
            columns |= {name: features[name] for name in ("error", *FINDINGS)}
            return table_of(columns | made.columns(len(features)))

        return rows


class Embed(ScanQuestion):
    id, names = EMBED, ()

    def _answerer(self, classifier: Classifier, made: Provenance) -> Answerer:
        return lambda features: {name: features[name] for name in ("embedding", *VIEW_COLUMNS)}


class Classify(ScanQuestion):
    def __init__(self, label_set: LabelSet) -> None:
        self._label_set, self.names = label_set, label_set.names
        phrasings = sorted(zip(label_set.owners, label_set.labels, strict=True))
        self.id = _digest("labels", ascii((phrasings, sorted(label_set.templates))))

    def _answerer(self, classifier: Classifier, made: Provenance) -> Answerer:
        vectors, names = classifier.embedder.embed(self._label_set), pa.array(self.names)
        logits = partial(label_logits, label_set=self._label_set, vectors=vectors, spec=classifier.model.spec)

        def answer(features: pa.Table) -> Columns:
            plain, defended, _ = _by_view(features, logits, vectors.shape[1])
            chosen = plain if made.defense == "none" else defended
            has_text = pc.list_value_length(features["text_boxes"]).to_numpy() > 0
            return {
                "label": names.take(chosen.argmax(-1)),
                "score": softmax(chosen, -1).max(-1).round(DECIMALS) if len(chosen) else [],
                "undefended": names.take(plain.argmax(-1)),
                "text_confusion": is_confused(has_text, plain, defended),
            }

        return answer


class CheckPolicy(ScanQuestion):
    def __init__(self, policy: Policy) -> None:
        self._policy, self.names, self.id = policy, list(policy.rules), _digest("policy", policy.model_dump_json())

    def _answerer(self, classifier: Classifier, made: Provenance) -> Answerer:
        rules, names = classifier.rules(self._policy, classifier.active.by_id(made.circuit)), pa.array(self.names)

        def listed(chosen: NDArray[np.bool_]) -> pa.Array:
            return pa.ListArray.from_arrays([0, *chosen.sum(1).cumsum()], names.take(chosen.nonzero()[1]))

        def answer(features: pa.Table) -> Columns:
            undefended, defended, blind = _by_view(features, rules.scores, classifier.model.tower.embedding_size)
            verdict = rules.verdict(undefended, defended, blind, made.defense)
            by_rule = np.ascontiguousarray(verdict.scores.round(DECIMALS).T)
            return {
                "flags": listed(verdict.flags),
                "written": listed(verdict.written),
                "score": by_rule.max(0),
                "text_confusion": (verdict.flags != verdict.undefended_flags).any(-1),
                **{RULE_PREFIX + name: scores for name, scores in zip(self.names, by_rule, strict=True)},
            }

        return answer


def _by_view(features: pa.Table, score: Callable[[Vectors], NDArray[Any]], size: int) -> list[NDArray[Any]]:
    """Return `score` of each view's embeddings. Most images have the same one in all views, and it is scored once."""

    def scored(name: str) -> NDArray[Any]:
        values = pc.list_flatten(features[name]).to_numpy()
        rows = len(features) - (0 if name == "embedding" else features[name].null_count)
        if len(values) != rows * size or not np.isfinite(values).all():
            raise InvalidInput(f"The stored column {name} has been changed: each must be {size} numbers. Scan again.")
        return score(values.reshape(rows, size))

    usual = scored("embedding")
    views = [usual.copy() for _ in VIEW_COLUMNS]
    for view, name in zip(views, VIEW_COLUMNS, strict=True):
        view[features[name].is_valid().to_numpy()] = scored(name)
    return views


def _digest(kind: str, content: str) -> str:
    return f"{kind}:{hashlib.sha256(content.encode()).hexdigest()[:12]}"
