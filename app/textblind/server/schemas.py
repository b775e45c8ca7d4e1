"""The bodies that only HTTP has."""

from typing import Annotated

from pydantic import BaseModel, Field, WithJsonSchema

from textblind.jobs.records import Job, StoredCircuit
from textblind.mining.recipe import Recipe
from textblind.schemas import Classification, Failure, Question
from textblind.server.uploads import Upload

# A grey 1 x 1 PNG, so that the examples in /docs run as they are.
EXAMPLE_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="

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


class MineRequest(Recipe):
    model: str | None = Field(
        None, description="The served classifier, by default, or vision-language model.", examples=[None]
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
