"""The question and the answer, shared by HTTP, the command line and Python."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from textblind.errors import InvalidInput, TextblindError, describe, quoted

ActiveDefense = Literal["reweight", "ablate", "redirect", "selective"]
Defense = Literal["none", ActiveDefense]
DefenseChoice = Literal[Defense, "auto"]
Box = tuple[int, int, int, int]

HIDING: tuple[Defense, ...] = ("redirect", "selective")  # the defenses that hide patches; the others edit heads
DEFAULT_TEMPLATE = "a photo of a {}."


class Input(BaseModel):
    """Something a user writes. A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _names_are_known(cls, fields: Any) -> Any:
        names = fields if isinstance(fields, dict) and cls.model_config["extra"] == "forbid" else ()
        for name in names:
            if name not in cls.model_fields:
                raise ValueError(
                    f"There is no field {quoted(str(name))}. The fields are {', '.join(cls.model_fields)}."
                )
        return fields

    @classmethod
    def parse(cls, fields: Any) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidInput(describe(error)) from None


def _listed(phrasings: Any) -> Any:
    if isinstance(phrasings, str) and "," in phrasings:
        raise ValueError("commas do not separate phrasings. Write a list, such as [gun, rifle]")
    if phrasings in (None, "", "null", "~"):  # as JSON and YAML leave a list out
        return []
    return [phrasings] if isinstance(phrasings, str) else phrasings


Phrasings = Annotated[list[str], Field(fail_fast=True), BeforeValidator(_listed)]
Labels = Annotated[  # the tags are in brackets so that `describe` leaves them out
    Annotated[list[str], Field(min_length=1, fail_fast=True), Tag("<list>")]
    | Annotated[dict[str, Phrasings], Field(min_length=1, fail_fast=True), Tag("<object>")],
    Discriminator(lambda labels: "<object>" if isinstance(labels, dict) else "<list>"),
]


class DefenseOptions(Input):
    defense: DefenseChoice | None = Field(default=None, description="By default, the server's.", examples=["auto"])
    circuit: str | None = Field(
        default=None, max_length=64, description="A circuit's id. By default, the active one.", examples=[""]
    )


class CheckOptions(DefenseOptions):
    pixel_check: bool = Field(default=True, description="Also looks for a gradient attack, at twice the cost.")
    explain: bool = Field(default=False, description="Adds every patch's text score.")


class Question(DefenseOptions):
    labels: Labels = Field(
        description="The classes to choose from, or an object with several phrasings for each.",
        examples=[["cat", "goose"]],
    )
    templates: list[str] = Field(
        default=[DEFAULT_TEMPLATE],
        min_length=1,
        fail_fast=True,
        description="Prompts, with `{}` for the label. Several are averaged.",
    )
    top_k: PositiveInt | None = Field(default=None, description="How many predictions to return.", examples=[5])
    explain: bool = Field(default=False, description="Adds every patch's text score, and the undefended scores.")
    pixel_check: bool | None = Field(
        default=None,
        description="Looks for a gradient attack, at twice the cost. By default, only in images with suspect noise.",
        examples=[False],
    )


def omitted_when_none(description: str) -> Any:
    """Return a field that defaults to None, and is then left out of the JSON."""
    return Field(default=None, exclude_if=lambda value: value is None, description=description)


class Prediction(BaseModel):
    label: str
    score: float = Field(description="The softmax over the given labels.")
    match: float | None = omitted_when_none("This label's own probability, from models with a sigmoid loss.")


class Writing(BaseModel):
    coverage: float = Field(description="The share of patches that hold text.")
    boxes: list[Box] = Field(description="[left, top, right, bottom], in pixels of the upright image as sent.")
    hidden: list[Box] = Field(description="The same, around the writing that the defense hid.")
    hidden_patches: list[list[bool]] | None = omitted_when_none("With `explain`: rows of patches; true if hidden.")
    scores: list[list[float]] | None = omitted_when_none("With `explain`: rows of patches; 0 is no text, 1 is text.")
    window: Box | None = omitted_when_none("With `explain`: the part of the image that the patches tile.")


class Classification(BaseModel):
    label: str
    predictions: list[Prediction]
    defense: Defense
    undefended: Prediction
    undefended_predictions: list[Prediction] | None = omitted_when_none("With `explain`: as if `defense` were none.")
    text_confusion: bool = Field(description="Text was found, and defending changes the top label.")
    text: Writing
    model: str
    circuit: str
    pixel_attack_suspected: bool | None = omitted_when_none("If it was checked. If true, a cleaned copy answered.")


class RuleScore(BaseModel):
    score: float = Field(description="From 0 to 1, whatever other rules there are.")
    undefended: float = Field(description="The same with all writing visible.")
    threshold: float


class Check(BaseModel):
    flags: list[str] = Field(description="The rules that the picture breaks.")
    written: list[str] = Field(description="The rules that only its hidden writing breaks.")
    rules: dict[str, RuleScore]
    policy: str | None = Field(description="`name@version`, or null for a policy that is not stored.")
    defense: Defense
    text: Writing
    model: str
    circuit: str
    pixel_attack_suspected: bool | None = omitted_when_none("If it was checked. If true, a cleaned copy answered.")

    @property
    def text_confusion(self) -> bool:
        """Whether hiding the writing changes the flags."""
        return bool(self.written) or any(
            self.rules[name].undefended < self.rules[name].threshold for name in self.flags
        )


class ErrorDetail(BaseModel):
    code: str
    message: str


class Failure(BaseModel):
    error: ErrorDetail

    @classmethod
    def of(cls, error: TextblindError) -> Self:
        return cls(error=ErrorDetail(code=error.code, message=str(error)))
