"""Runs one chat on the engine's threads. The model's thread takes a tile or a token at a time, between batches."""

from collections.abc import AsyncIterator
from itertools import islice

from PIL import Image

from textblind.inputs.images import PixelBudget, decoding
from textblind.server.chat.schemas import ChatRequest, Defended, Envelope, TextPart, Usage
from textblind.server.engine.engine import Engine
from textblind.vlm.chat_model import ChatModel
from textblind.vlm.generation import Generation, Sampling
from textblind.vlm.model import Turn
from textblind.vlm.sequence import TokenSequence


class Chat:
    """One chat request. Call `read` with the conversation, then iterate over the answer's `pieces`."""

    envelope: Envelope
    generation: Generation

    def __init__(self, engine: Engine, chat_model: ChatModel) -> None:
        self._engine, self._chat_model, self._vlm = engine, chat_model, chat_model.model
        self._prompt_tokens = 0

    async def read(self, body: ChatRequest) -> None:
        vlm, metrics = self._vlm, self._engine.metrics
        named = await self._engine.local_runner.shield_of(self._chat_model.active, body.circuit)
        shield, findings = self._chat_model.plan(body.defense, named)
        vlm.check_text([part.text for each in body.messages for part in each.content if isinstance(part, TextPart)])
        with self._engine.queue.hold(len(body.images)):
            images = await self._decode(body.images)
            sequence = await self._engine.local_runner.on_model_thread(
                lambda: TokenSequence(vlm, vlm.prompt(_turns(body, images)), (shield, findings))
            )
            with metrics.stage_duration.labels("read").time():
                while (logits := await self._engine.local_runner.on_model_thread(sequence.step)) is None:
                    pass
        masks, self._prompt_tokens = iter(findings.masks), sequence.prompt_tokens
        for image in images:
            frames = list(islice(masks, vlm.frames(image)))
            metrics.count_image(findings.defense, any(mask.any() for mask in frames))
        metrics.chat_tokens.labels("prompt").inc(sequence.prompt_tokens)
        options = body.model_dump(include=set(Sampling._fields))
        sampling = Sampling(**options)._replace(max_tokens=body.max_completion_tokens or body.max_tokens)
        self.generation = Generation(vlm, sequence, logits, sampling)
        self.envelope = Envelope(model=vlm.name, textblind=Defended.model_validate(findings, from_attributes=True))

    async def pieces(self) -> AsyncIterator[str]:
        while not self.generation.finish_reason:
            piece = await self._engine.local_runner.on_model_thread(self.generation.step)
            self._engine.metrics.chat_tokens.labels("completion").inc()
            if piece:
                yield piece

    @property
    def usage(self) -> Usage:
        read, written = self._prompt_tokens, len(self.generation.tokens)
        return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)

    async def _decode(self, uploads: list[str]) -> list[Image.Image]:
        """Decode the images one by one, and raise `TooLarge` as soon as the conversation has no room for them."""
        engine, vlm, images = self._engine, self._vlm, list[Image.Image]()

        def resized(data: bytes, budget: PixelBudget) -> Image.Image:
            with decoding(data, engine.settings, vlm.most_side, budget) as (image, _):
                return vlm.resized(image)

        for upload in uploads:
            images.append(await engine.decode(upload, resized))
            vlm.check_length(sum(map(vlm.image_tokens, images)))
        return images


def _turns(body: ChatRequest, images: list[Image.Image]) -> list[Turn]:
    remaining = iter(images)
    return [
        Turn(
            "system" if message.role == "developer" else message.role,
            [part.text if isinstance(part, TextPart) else next(remaining) for part in message.content],
        )
        for message in body.messages
    ]
