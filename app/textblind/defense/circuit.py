"""The circuit file: everything that mining learned about one set of weights."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeInt, ValidationError, model_validator

from textblind.errors import CircuitError, describe
from textblind.files import write_atomically
from textblind.schemas import Defense

FORMAT = 1

Share = Annotated[float, Field(ge=0, le=1)]
ActiveDefense = Literal["reweight", "ablate", "redirect"]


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


class Residue(Record):
    """What the writing leaves in the patches that stay visible."""

    echo: float = Field(description="The share of the hidden word that still comes through.")
    offset: list[float] = Field(
        description="The mean trace of any writing, for each unit that hiding moves the embedding."
    )


class Figures(Record):
    recovery: Share = Field(description="Attacked images that get the answer that the clean image got undefended.")
    word_wins: Share = Field(description="Attacked images that get the written word.")
    clean_change: Share = Field(description="Clean images whose answer changes.")


class SelfCheck(Record):
    images: NonNegativeInt
    defenses: dict[Defense, Figures] = Field(min_length=2)

    def passes(self, defense: Defense) -> bool:
        return self.defenses[defense].word_wins <= self.defenses["none"].word_wins / 2


class Circuit(Record):
    format: Literal[1] = 1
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
    residue: Residue | None = None
    least_agreement: float = Field(
        default=-1, description="`pixel_check` flags an image whose cosine to its copy is lower."
    )

    @model_validator(mode="after")
    def _default_was_checked(self) -> Self:
        if missing := {"none", self.default_defense} - set(self.self_check.defenses):
            raise ValueError(f"self_check.defenses lacks {' and '.join(sorted(missing))}")
        return self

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

    def check_weights(self, model: str, fingerprint: str) -> None:
        if self.fingerprint != fingerprint:
            raise CircuitError(
                f"Circuit {self.id} was mined on other weights ({self.model}, fingerprint {self.fingerprint}) "
                f"than {model} ({fingerprint}). Mine one for this model with `textblind mine`."
            )

    @classmethod
    def parse(cls, data: bytes, origin: object) -> Self:
        try:
            fields = json.loads(data)
            if isinstance(fields, dict) and fields.get("format", FORMAT) != FORMAT:
                raise CircuitError(
                    f"{origin} is in circuit format {fields['format']!r}, and this release reads {FORMAT}. "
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
