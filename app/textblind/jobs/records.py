"""What is known about a job and about a stored circuit."""

from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field, JsonValue

from textblind.defense.circuit import SelfCheck

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
PENDING: tuple[Status, ...] = ("queued", "running")


def now() -> datetime:
    return datetime.now(UTC)


class Job(BaseModel):
    id: str
    model: str | None = None
    status: Status = "queued"
    progress: float = Field(default=0, description="From 0 to 1.")
    stage: str | None = None
    parameters: dict[str, JsonValue]
    activate: bool
    photos: int = Field(description="Usable uploaded photos. With none, scenes are generated.")
    skipped: list[str] = Field(description="The uploads that could not be read, and why.")
    replaces: str = Field(description="The circuit that was serving when the job was submitted.")
    attempts: int = 0
    created_at: datetime = Field(default_factory=now)
    ended_at: datetime | None = None
    circuit: str | None = None
    activated: bool | None = None
    reason: str | None = Field(default=None, description="Why the circuit was not activated, or why the job waits.")
    error: str | None = None


class StoredCircuit(BaseModel):
    id: str
    stored_at: datetime
    active: bool
    default_defense: str
    heads: list[tuple[int, int]]
    self_check: SelfCheck
    failure: str | None
