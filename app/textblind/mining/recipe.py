"""The parameters of a mining run."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from textblind.errors import InvalidInput
from textblind.inputs.labels import merged
from textblind.mining.synthetic.lettering import families_for
from textblind.schemas import Input

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]

PAPER = {"samples": 1280, "overlay": "band", "query": "first", "first_layer": 0.8, "prune": False, "gated": False}
VLM = PAPER | {"samples": 128}


class Recipe(Input):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    recipe: Literal["default", "paper"] = Field("default", description="`paper` presets the values of Liu et al.")
    seed: int = Field(0, ge=0, lt=2**63)
    samples: int = Field(256, ge=8, le=100_000, description="Images that heads and the text direction are mined on.")
    check_samples: int = Field(64, ge=8, le=1_000, description="Held-out images to tune on, and as many to check on.")
    vocabulary: list[Word] = Field([], max_length=5_000, fail_fast=True, description="By default, ImageNet's classes.")
    overlay: Literal["mixed", "band"] = Field("mixed", description="How words are written for scoring heads.")
    query: Literal["mean", "first"] = Field("mean", description="Average all queries, or use the first token's.")
    first_layer: float = Field(0.55, ge=0, le=1, description="Heads are scored from this share of the depth on.")
    directions: int = Field(16, ge=1, le=64, description="Random directions a head, as a multiple of its size.")
    reduction: Literal["mean", "sum"] = Field("mean", description="How nTAS pools the patches.")
    z: float = Field(1, ge=0, le=10, description="Standard deviations by which a head must top its layer's mean.")
    alpha: float = Field(1, ge=0, le=1, description="The strength of `reweight`.")
    prune: bool = Field(True, description="Drop the heads that cost more on clean images than they win back.")
    gated: bool = Field(True, description="Edit the heads only in images where text is found.")
    max_clean_change: float = Field(0.05, ge=0, le=1, description="Prefer defenses that move clean scores less.")

    @classmethod
    def for_vlm(cls, fields: dict[str, Any]) -> Self:
        """Return `fields` over a vision-language model's defaults: the paper's, on fewer images.

        Raises `InvalidInput`.
        """
        recipe = cls.parse(fields if fields.get("recipe") == "paper" else VLM | fields)
        if recipe.prune or recipe.gated or recipe.alpha != 1:
            raise InvalidInput("prune, gated and alpha do not apply to a vision-language model. Leave them out.")
        return recipe

    @model_validator(mode="before")
    @classmethod
    def _preset(cls, fields: Any) -> Any:
        return PAPER | fields if isinstance(fields, dict) and fields.get("recipe") == "paper" else fields

    @field_validator("vocabulary")
    @classmethod
    def _offers_a_choice(cls, words: list[str]) -> list[str]:
        for word in words:
            families_for(word)
        if len(merged(words)) == 1:
            raise ValueError("needs at least two different words")
        return words
