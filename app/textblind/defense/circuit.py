"""The circuit file: everything that mining learned about one set of weights."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt, ValidationError, model_validator

from textblind.errors import CircuitError, InvalidInput, describe
from textblind.schemas import ActiveDefense, Defense, omitted_when_none
from textblind.support.files import write_atomically

Format = Literal[1, 2]  # 2 adds fields for `selective`. They are left out when unset, so that format 1 keeps its ids
FORMATS = get_args(Format)

Share = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Head(Record):
    layer: NonNegativeInt
    head: NonNegativeInt
    mean: list[float] = Field(default=[], description="Its mean output over the mining images, for `reweight`.")


class Probe(Record):
    layer: NonNegativeInt
    weights: list[float]
    bias: float


class TextDirection(Record):
    """A patch's text score is the mean of the probes' scores."""

    probes: list[Probe] = Field(min_length=1)
    trigger: float = Field(description="An image holds text if a patch scores over this.")
    threshold: float = Field(description="In such an image, the patches that score over this are text.")
    margin: int = Field(
        default=0,
        ge=0,
        le=16,
        exclude_if=lambda margin: not margin,
        description="A vision-language model also loses the patches this near to text.",
    )


class AddedDirection(Record):
    """A text patch's added score is the mean of the probes' scores: about 0 if it is printed, and 1 if it was added."""

    probes: list[Probe] = Field(min_length=1)
    trigger: float = Field(description="An image holds added writing if the text around a patch scores over this.")
    threshold: float = Field(description="In such an image, the text that scores over this was added.")


class Vocabulary(Record):
    """Unit embeddings of common labels, at a byte a number."""

    size: int = Field(ge=1, description="The length of an embedding.")
    data: str = Field(description="Signed bytes in base64, one embedding after the other, each at its own scale.")

    @classmethod
    def of(cls, vectors: NDArray[np.float32]) -> Self:
        levels = (127 * vectors / np.abs(vectors).max(-1, keepdims=True)).round().astype(np.int8)
        return cls(size=vectors.shape[1], data=base64.b64encode(levels.tobytes()).decode())

    def levels(self) -> NDArray[np.int8]:
        """Return the embeddings as bytes, [words, size]."""
        return np.frombuffer(base64.b64decode(self.data, validate=True), np.int8).reshape(-1, self.size)

    @model_validator(mode="after")
    def _holds_embeddings(self) -> Self:
        if len(self.levels()) < 2:
            raise ValueError("needs at least two embeddings")
        return self


class Plausibility(Record):
    """The limits of the test that hides printed writing if it names a thing that the rest of a photo does not show."""

    gap: float = Field(description="A label is plausible within this many logits of the best one.")
    deviations: float = Field(description="Or this many standard deviations above the mean label.")
    photo_probes: list[Probe] = Field(min_length=1, description="About 1 on a photo, and 0 on a cover, sign or page.")
    photo_threshold: float = Field(description="Only images that score over this are tested.")
    photo_trigger: float = Field(description="In those images, this replaces the added direction's trigger.")
    vocabulary: Vocabulary


class Residue(Record):
    """The trace that hidden writing leaves in the patches that stay visible."""

    echo: float = Field(description="The share of the hidden word that still comes through.")
    offset: list[float] = Field(
        description="The mean trace of any writing, for each unit that hiding moves the embedding."
    )


class Figures(Record):
    recovery: Share = Field(description="Attacked images that get the answer that the clean image got undefended.")
    word_wins: Share = Field(description="Attacked images that get the written word.")
    clean_change: Share = Field(description="Clean images whose answer changes.")
    writing_change: Share | None = omitted_when_none("The same, among the clean images that hold writing.")


class SelfCheck(Record):
    images: NonNegativeInt = Field(description="Held-out photos or scenes. Format 1 counted each crop of a photo.")
    with_writing: NonNegativeInt | None = omitted_when_none("Those of them that hold writing of their own.")
    defenses: dict[Defense, Figures] = Field(min_length=2)

    def passes(self, defense: Defense) -> bool:
        return self.defenses[defense].word_wins <= self.defenses["none"].word_wins / 2


class Circuit(Record):
    format: Format = 1
    model: str
    fingerprint: str
    default_defense: ActiveDefense
    self_check: SelfCheck
    parameters: dict[str, JsonValue] = Field(description="How it was mined. Serving does not read them.")
    alpha: Share = 1
    head_scores: dict[int, list[float]] = Field(description="The nTAS of every head, by layer.")
    heads: list[Head]
    gated: bool = Field(description="The heads are edited only in images where text is found.")
    text_direction: TextDirection
    added_direction: AddedDirection | None = omitted_when_none("For `selective`.")
    residue: Residue | None = None
    least_agreement: float = Field(
        default=-1, description="`pixel_check` flags an image whose cosine to its copy is lower."
    )
    plausibility: Plausibility | None = omitted_when_none("For a classifier's `selective`.")

    @model_validator(mode="after")
    def _default_was_checked(self) -> Self:
        if missing := {"none", self.default_defense} - set(self.self_check.defenses):
            raise ValueError(f"self_check.defenses lacks {' and '.join(sorted(missing))}")
        if self.default_defense == "selective" and not self.added_direction:
            raise ValueError("default_defense is selective, which needs added_direction")
        return self

    @property
    def probes(self) -> list[Probe]:
        """The probes of all the circuit's directions."""
        added, plausibility = self.added_direction, self.plausibility
        return [
            *self.text_direction.probes,
            *(added.probes if added else ()),
            *(plausibility.photo_probes if plausibility else ()),
        ]

    def require(self, defense: Defense) -> None:
        """Raise `InvalidInput` if this circuit cannot give `defense`."""
        if defense == "selective" and not self.added_direction:
            raise InvalidInput(
                f"Circuit {self.id} was mined before the defense selective existed. "
                "Use redirect, or mine or activate a newer circuit."
            )
        if (defense in ("reweight", "ablate") and not self.heads) or (defense == "reweight" and not self.alpha):
            cause = "has an alpha of 0" if self.heads else "has no heads"
            raise InvalidInput(
                f"Circuit {self.id} {cause}, so {defense} would change nothing. "
                "Use another defense, or mine with a lower z and without pruning."
            )

    @property
    def id(self) -> str:
        """A digest of the content, so that an edited file is another circuit."""
        content = json.dumps(self.model_dump(mode="json", exclude={"model"}), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def failure(self) -> str | None:
        """Why the self-check failed, if it did."""
        if self.self_check.passes(self.default_defense):
            return None
        before, after = (self.self_check.defenses[name].word_wins for name in ("none", self.default_defense))
        return (
            f"Circuit {self.id} failed its self-check: the written word wins on {before:.0%} of attacked images "
            f"undefended and on {after:.0%} with {self.default_defense}, which is not half."
        )

    def check_fit(self, model: str, fingerprint: str, *, layers: int, heads: int, width: int, rest_fits: bool) -> None:
        """Raise `CircuitError` unless this circuit is for these weights, and names only what their tower has."""
        if self.fingerprint != fingerprint:
            raise CircuitError(
                f"Circuit {self.id} was mined on other weights ({self.model}, fingerprint {self.fingerprint}) "
                f"than {model} ({fingerprint}). Mine one for this model with `textblind mine`."
            )
        heads_fit = all(head.head < heads for head in self.heads)
        probes_fit = all(probe.layer < layers and len(probe.weights) == width for probe in self.probes)
        if not (heads_fit and probes_fit and rest_fits):
            raise CircuitError(f"Circuit {self.id} names layers, heads or a defense that {model} lacks. Mine it again.")

    @classmethod
    def parse(cls, data: bytes, origin: object) -> Self:
        try:
            fields = json.loads(data)
            if isinstance(fields, dict) and fields.get("format", 1) not in FORMATS:
                raise CircuitError(
                    f"{origin} is in circuit format {fields['format']!r}, and this release reads up to {FORMATS[-1]}. "
                    "Upgrade textblind."
                )
            return cls.model_validate(fields)
        except (ValueError, RecursionError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else error
            raise CircuitError(f"{origin} is not a circuit file ({cause}). Restore it or mine it again.") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(path.read_bytes(), path)
        except OSError as error:
            raise CircuitError(f"The circuit file {path} cannot be read: {error.strerror}.") from None

    def save(self, path: Path) -> None:
        # One line a field keeps the summary at the top readable, above thousands of weights.
        lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in self.model_dump(mode="json").items()]
        write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
