"""OpenAI's embeddings format, with images as Infinity, Jina and vLLM add them to it."""

import base64
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from textblind.errors import InvalidInput
from textblind.inputs.labels import LabelSet
from textblind.models.embedder import Vectors
from textblind.schemas import Defense, DefenseOptions
from textblind.server.chat.schemas import ChatInput, Message, TextPart
from textblind.server.engine.engine import Engine
from textblind.server.engine.runner import Plan
from textblind.server.http import openapi
from textblind.server.routes.inference import check_count, read_admitted, respond, while_connected
from textblind.server.routes.schemas import as_lists

# Other servers' fields that cannot change this one's answer.
IGNORED = {
    "add_generation_prompt", "add_special_tokens", "continue_final_message", "input_type", "normalize", "normalized",
    "priority", "request_id", "task", "user",
}  # fmt: skip


class Item(NamedTuple):
    is_image: bool
    content: str


class EmbeddingsRequest(ChatInput, DefenseOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"input": ["a photo of a cat."]}]})

    input: str | list[JsonValue] | dict[str, str] = Field(
        [], description='Texts, data URLs, or {"text"} and {"image"} objects.'
    )
    messages: list[Message] = Field([], fail_fast=True, description="In place of `input`: one image or one text.")
    modality: Literal["text", "image"] = Field("text", description="What the strings in `input` are.")
    model: str | None = Field(None, description="Ignored: the answer names the model that is served.")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, description="If given, the model's own.")
    truncate: bool = Field(False, description="Cut a text that is too long for the model, and do not refuse it.")

    @model_validator(mode="before")
    @classmethod
    def _in_one_dialect(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = {name: value for name, value in fields.items() if name not in IGNORED}
        if format := fields.pop("embedding_type", None):  # Jina's name for it
            fields["encoding_format"] = format
        if fields.pop("truncate_prompt_tokens", None):  # vLLM's
            fields["truncate"] = True
        return fields

    def items(self) -> list[Item]:
        """Return what to embed, in order. Raises `InvalidInput`."""
        if bool(self.input) == bool(self.messages):
            raise InvalidInput("Send either input or messages.")
        if self.input:
            return [self._item(each) for each in (self.input if isinstance(self.input, list) else [self.input])]
        parts = (part for message in self.messages for part in message.content)
        items = [
            Item(False, part.text) if isinstance(part, TextPart) else Item(True, part.image_url.url) for part in parts
        ]
        if len(items := [item for item in items if item.content.strip()]) != 1:
            raise InvalidInput("This model embeds one image or one text, and not a mixture. Send one in messages.")
        return items

    def _item(self, given: Any) -> Item:
        match given:
            case str():
                return Item(self.modality == "image" or given.startswith("data:image/"), given)
            case {"image": str(content), **rest} | {"text": str(content), **rest} if not rest:
                return Item("image" in given, content)
            case int() | [int(), *_]:
                raise InvalidInput(
                    "The input holds another model's token ids. Send text. "
                    "In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False."
                )
        raise InvalidInput('Each input must be a string, {"text": "..."} or {"image": "..."}.')


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str = Field(description="Of unit length. In base64, little-endian 32-bit floats.")


class Usage(BaseModel):
    prompt_tokens: int = Field(description="The number of inputs: the model reads each at one fixed length.")
    total_tokens: int


class EmbeddingsResponse(BaseModel):
    object: Literal["list"] = "list"
    data: list[Embedding]
    model: str
    usage: Usage
    defense: Defense
    circuit: str

    @classmethod
    def of(cls, vectors: Vectors, encoding: str, model: str, plan: Plan) -> Self:
        encoded = (base64.b64encode(row.astype("<f4").tobytes()).decode() for row in vectors)
        rows = encoded if encoding == "base64" else as_lists(vectors)
        data = [Embedding(index=index, embedding=row) for index, row in enumerate(rows)]
        usage = Usage(prompt_tokens=len(data), total_tokens=len(data))
        return cls(data=data, model=model, usage=usage, defense=plan.defense, circuit=plan.circuit)


def routes(engine: Engine) -> APIRouter:
    router, settings = APIRouter(tags=["inference"]), engine.settings

    async def embed(items: list[Item], plan: Plan, truncate: bool) -> Vectors:
        images, texts = ([item.content for item in items if item.is_image == kind] for kind in (True, False))
        check_count(images, settings)
        of_texts = iter(await engine.runner.embed(LabelSet.of_texts(texts, settings, truncate)) if texts else ())
        of_images = iter(await engine.embed_images(images, plan))
        return np.array([next(of_images if item.is_image else of_texts) for item in items])

    @router.post("/embeddings", include_in_schema=False)
    @router.post(
        "/v1/embeddings", response_model=EmbeddingsResponse, openapi_extra=openapi.body(EmbeddingsRequest, form=False)
    )
    async def create_embeddings(request: Request) -> Response:
        """`/embed` in OpenAI's format."""
        async with read_admitted(engine, request, EmbeddingsRequest, many=True) as body:
            spec, plan = await engine.runner.spec(), await engine.runner.plan(body.defense, body.circuit)
            vectors = await while_connected(request, embed(body.items(), plan, body.truncate))
        if body.dimensions not in (None, 0, size := vectors.shape[1]):  # Infinity's client sends 0
            raise InvalidInput(
                f"This model's embeddings have {size} dimensions, and cannot be cut. Leave dimensions out."
            )
        encoding = body.encoding_format
        return await engine.in_thread(
            lambda: respond(EmbeddingsResponse.of(vectors, encoding, spec.name, plan), plan.circuit)
        )

    return router
