"""OpenAI's chat format, as far as it applies here."""

import secrets
import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, field_validator, model_validator

from textblind.schemas import Defense, DefenseChoice, Input

Stop = Annotated[str, StringConstraints(min_length=1, max_length=200)]
FinishReason = Literal["stop", "length"]

# OpenAI's fields that cannot change this server's answer.
IGNORED = {
    "functions", "logit_bias", "metadata", "parallel_tool_calls", "prompt_cache_key", "safety_identifier",
    "service_tier", "store", "tools",
}  # fmt: skip


class ChatInput(Input):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        """Drop null fields. Clients send unset options as null, and an earlier answer with all its empty fields."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None and value != []}


class TextPart(ChatInput):
    type: Literal["text"]
    text: str


class ImageUrl(ChatInput):
    url: str = Field(description="A data URL. The server fetches nothing.")
    detail: str = Field("auto", description="Ignored.")


class ImagePart(ChatInput):
    type: Literal["image_url"]
    image_url: ImageUrl


class Message(ChatInput):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] = Field(
        fail_fast=True, description="Parts, or one string."
    )
    name: str = Field("", description="Ignored.")

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class StreamOptions(ChatInput):
    include_usage: bool = False
    include_obfuscation: bool = Field(False, description="Ignored.")


class TextFormat(ChatInput):
    type: Literal["text"]


class ChatRequest(ChatInput):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 20}]}
    )

    model: str | None = Field(None, description="If given, the one that GET /v1/models lists.")
    messages: list[Message] = Field(max_length=1_000, fail_fast=True)
    defense: DefenseChoice | None = Field(None, description="By default, the server's. `none` reads the writing.")
    circuit: str | None = Field(None, max_length=64, description="A circuit's id. By default, the active one.")
    max_completion_tokens: PositiveInt | None = None
    max_tokens: PositiveInt = Field(1_024, description="The older name of `max_completion_tokens`.")
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[Stop] = Field([], max_length=4)
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str = Field("", description="Ignored.")
    response_format: TextFormat | None = None
    tool_choice: Literal["none", "auto"] = Field("none", description="There are no tools to choose.")
    modalities: list[Literal["text"]] = Field([], max_length=1)

    @model_validator(mode="before")
    @classmethod
    def _drop_harmless(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if (fields.get("tools") or fields.get("functions")) and fields.get("tool_choice") != "none":
            raise ValueError(
                'This model cannot call tools. Leave tools out, or send tool_choice "none". In Open WebUI, turn off '
                "Builtin Tools in the model's capabilities, and select no tool."
            )
        if fields.get("logit_bias"):
            raise ValueError("logit_bias is not supported. Leave it out.")
        return {name: value for name, value in fields.items() if name not in IGNORED}

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def images(self) -> list[str]:
        return [part.image_url.url for each in self.messages for part in each.content if isinstance(part, ImagePart)]


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Defended(BaseModel):
    defense: Defense
    circuit: str
    text_found: bool = Field(description="Some image holds writing.")
    text_hidden: bool = Field(description="That writing was replaced before the language model saw it.")
    coverage: float = Field(description="The share of the images' patches that are writing, or in its margin.")


class Reply(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class Choice(BaseModel):
    index: int = 0
    message: Reply
    finish_reason: FinishReason


class ChunkChoice(BaseModel):
    index: int = 0
    delta: dict[str, str]
    finish_reason: FinishReason | None = None


class Envelope(BaseModel):
    id: str = Field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    created: int = Field(default_factory=lambda: int(time.time()))
    model: str
    textblind: Defended


class Completion(Envelope):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[Choice]
    usage: Usage


class Chunk(Envelope):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChunkChoice]
    usage: Usage | None = None


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "textblind"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]
