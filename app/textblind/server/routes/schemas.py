"""The bodies that only HTTP has."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, RootModel, WithJsonSchema, model_validator

from textblind.inputs import documents
from textblind.inputs.policy import Policy, Rule
from textblind.jobs.records import Job, StoredCircuit
from textblind.mining.recipe import Recipe
from textblind.models.embedder import Vectors
from textblind.schemas import (
    DEFAULT_TEMPLATE,
    Check,
    CheckOptions,
    Classification,
    Defense,
    DefenseOptions,
    Failure,
    Input,
    Labels,
    Question,
)
from textblind.server.engine.runner import Plan
from textblind.server.http.uploads import Upload

# A grey 1 x 1 PNG, so that the examples in /docs run as they are.
EXAMPLE_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
EXAMPLE_POLICY = {"rules": {"weapon": {"any": ["gun", "rifle"]}}}

Image = Annotated[
    Upload,
    WithJsonSchema({"type": "string", "description": "A file, base64 or a data URL.", "examples": [EXAMPLE_IMAGE]}),
]


class ClassifyRequest(Question):
    image: Image


class BatchRequest(Question):
    images: list[Image] = Field(min_length=1, fail_fast=True)


class BatchResponse(BaseModel):
    results: list[Classification | Failure] = Field(description="In the order sent. A bad image has its error.")


def _name_or_policy(given: Any) -> Any:
    """A form holds a policy as text or as a file."""
    is_document = isinstance(given, bytes) or (isinstance(given, str) and ":" in given)
    given = documents.parse(given) if is_document else given
    return given if isinstance(given, str) else Policy.parse(given)


class PolicyQuestion(CheckOptions):
    policy: Annotated[
        Policy | str,
        PlainValidator(_name_or_policy, json_schema_input_type=Policy | str),
        Field(description="A stored policy's `name` or `name@version`, or a policy.", examples=[EXAMPLE_POLICY]),
    ]


class CheckRequest(PolicyQuestion):
    image: Image


class CheckBatchRequest(PolicyQuestion):
    images: list[Image] = Field(min_length=1, fail_fast=True)


class CheckBatchResponse(BaseModel):
    results: list[Check | Failure] = Field(description="In the order sent. A bad image has its error.")


class StoredPolicy(BaseModel):
    policy: str = Field(description="`name@version`")
    name: str
    version: int
    rules: dict[str, Rule]

    @classmethod
    def of(cls, reference: str, policy: Policy) -> Self:
        name, _, version = reference.partition("@")
        return cls(policy=reference, name=name, version=int(version), rules=policy.rules)


class PolicySummary(BaseModel):
    name: str
    version: int = Field(description="The latest.")
    first_version: int = Field(description="The oldest that is kept.")


class PolicyList(BaseModel):
    policies: list[PolicySummary]


class EmbedRequest(DefenseOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"texts": ["a photo of a cat."]}]})

    images: list[Image] = Field(default_factory=list, fail_fast=True)  # given a default, /docs would offer no file
    texts: list[str] = Field([], fail_fast=True, description="Embedded as they are, with no template.")
    truncate: bool = Field(False, description="Cut a text that is too long for the model, and do not refuse it.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.images) == bool(self.texts):
            raise ValueError("Send either images or texts")
        return self


def as_lists(vectors: Vectors) -> list[list[float]]:
    return vectors.astype(float).round(8).tolist()  # more digits than fp32 has would only double the size


class EmbedResponse(BaseModel):
    embeddings: list[list[float]] = Field(description="Of unit length, in the order sent.")
    defense: Defense
    model: str
    circuit: str

    @classmethod
    def of(cls, vectors: Vectors, model: str, plan: Plan) -> Self:
        return cls(embeddings=as_lists(vectors), defense=plan.defense, model=model, circuit=plan.circuit)


class HfParameters(Input):
    circuit: str | None = Field(default=None, max_length=64, examples=[""])
    candidate_labels: Labels = Field(examples=[["cat", "goose"]])
    hypothesis_template: str | None = Field(default=None, examples=[DEFAULT_TEMPLATE])

    @property
    def question(self) -> Question:
        templates = [self.hypothesis_template or DEFAULT_TEMPLATE]
        return Question(labels=self.candidate_labels, templates=templates, circuit=self.circuit)


class HfRequest(Input):
    model_config = ConfigDict(extra="ignore")  # clients add `options`, which are for Hugging Face's own servers

    inputs: Image
    parameters: HfParameters


class HfPrediction(BaseModel):
    label: str
    score: float


class HfResponse(RootModel[list[HfPrediction]]):
    pass


class MineRequest(Recipe):
    model_config = ConfigDict(json_schema_extra={"examples": [{"recipe": "default"}]})

    model: str | None = Field(
        None, description="The served classifier, by default, or vision-language model.", examples=[""]
    )
    images: list[Image] = Field([], fail_fast=True, description="Clean photos like those you classify.", examples=[[]])
    activate: bool = Field(True, description="Serve the circuit, unless it is worse than the active one.")


class JobList(BaseModel):
    jobs: list[Job]
    workers: int


class CircuitList(BaseModel):
    active: str
    circuits: list[StoredCircuit]


class Activation(BaseModel):
    active: str


class Health(BaseModel):
    status: str = "ok"


class ServedVlm(BaseModel):
    model: str
    circuit: str
    defense: str


class Readiness(BaseModel):
    status: str = "ready"
    model: str
    device: str
    precision: str
    compiled: bool
    circuit: str
    defense: str
    vlm: ServedVlm | None = Field(default=None, exclude_if=lambda vlm: vlm is None)
