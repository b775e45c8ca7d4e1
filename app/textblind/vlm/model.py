"""A vision-language checkpoint, loaded by name, and its way of turning a conversation into tensors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from jinja2 import TemplateError
from PIL import Image
from torch import Tensor
from transformers import AttentionInterface, AutoModelForImageTextToText, AutoProcessor, PreTrainedConfig

from textblind.errors import InvalidInput, ModelError, TooLarge, quoted
from textblind.inputs.labels import SURROGATE
from textblind.models.loading.from_transformers import load_complete
from textblind.models.loading.hub import loading
from textblind.models.runtime.device import Runtime
from textblind.models.tower import HAS_AMX, attention
from textblind.settings import Settings
from textblind.vlm.families import Inputs, family_of
from textblind.vlm.vision import VisionTower

MOST_LETTERS_A_TOKEN = 16  # prose has about 4; longer text is refused without being tokenised


class Turn(NamedTuple):
    role: str
    parts: Sequence[str | Image.Image]  # images as `Vlm.resized` gives them


class Vlm:
    def __init__(self, name: str, model: Any, processor: Any, runtime: Runtime, settings: Settings) -> None:
        self.name, self.processor, self.tokenizer, self.runtime = name, processor, processor.tokenizer, runtime
        self.model = model.requires_grad_(False).eval().to(runtime.device)
        self.vision = VisionTower(model)
        self.family, self.fingerprint, self.depth = self.vision.family, self.vision.fingerprint, self.vision.depth
        self.side, self._cell = self.family.mining_side(model.config), self.family.cell(model.config)
        self.most_side = self._cell * min(max(1, settings.vlm_max_side // self._cell), self.family.most_across)
        self.context = min(model.config.get_text_config().max_position_embeddings, settings.max_chat_tokens)
        ends = model.generation_config.eos_token_id
        self.end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        controls = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        self._controls = re.compile("|".join(map(re.escape, {*controls, processor.image_token})))

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Load `settings.model`: a Hugging Face id or a folder. Raises `ModelError` if that fails."""
        name = settings.model
        runtime, source = Runtime.choose(settings), str(Path(name).expanduser())
        if settings.precision == "auto" and runtime.dtype == torch.float16:  # many language models overflow in it
            runtime = replace(runtime, dtype=torch.float32)
        runtime.set_up()
        with loading(name, "vision-language model"):
            family_of(name, PreTrainedConfig.get_config_dict(source)[0].get("model_type"))
            model = load_complete(AutoModelForImageTextToText, source, runtime.dtype)
            processor = AutoProcessor.from_pretrained(source)
        if not processor.chat_template:
            raise ModelError(f"{name} has no chat template. Use the checkpoint that is tuned to follow instructions.")
        if runtime.device.type == "cpu" and runtime.dtype == torch.bfloat16 and not HAS_AMX:
            AttentionInterface.register("textblind", _unmasked_attention)
            model.set_attn_implementation({"vision_config": "textblind"})
        return cls(name, model, processor, runtime, settings)

    def fit(self, image: Image.Image) -> Image.Image:
        """Return `image` scaled to one square frame, for mining."""
        return image.resize((self.side, self.side), Image.Resampling.LANCZOS, reducing_gap=3)

    def resized(self, image: Image.Image) -> Image.Image:
        """Return `image` scaled to whole cells: as many along the longer side as its pixels fill, and at least one."""
        longest = max(image.size)
        across = max(1, min(longest, self.most_side) // self._cell)
        width, height = (self._cell * ceil(across * length / longest) for length in image.size)
        return image.resize((width, height), self.processor.image_processor.resample, reducing_gap=3)

    def frames(self, resized: Image.Image) -> int:
        return self.family.frames(self._cells(resized))

    def image_tokens(self, resized: Image.Image) -> int:
        return self.family.image_tokens(self.processor, self._cells(resized))

    def check_text(self, texts: Sequence[str]) -> None:
        self.check_length(sum(map(len, texts)) // MOST_LETTERS_A_TOKEN)
        for text in texts:
            if SURROGATE.search(text):
                raise InvalidInput(f"{quoted(text)} is not valid Unicode. Send messages whole, as UTF-8.")
            if control := self._controls.search(text):
                raise InvalidInput(f"{quoted(control[0])} is a control token of {self.name}. Leave it out of the text.")

    def check_length(self, tokens: int) -> None:
        if tokens >= self.context:
            raise TooLarge(
                f"The conversation takes at least {tokens} tokens, and with its answer it must fit in {self.context}. "
                "Send less text, or fewer or smaller images."
            )

    def prompt(self, turns: Sequence[Turn], opening: str = "") -> Inputs:
        """Return the model's inputs for the next answer, which starts with `opening`.

        Raises `InvalidInput` or `TooLarge`.
        """
        self.check_text(["".join(part for part in turn.parts if isinstance(part, str)) for turn in turns])
        images = [part for turn in turns for part in turn.parts if not isinstance(part, str)]
        messages = [{"role": turn.role, "content": list(map(_content, turn.parts))} for turn in turns]
        try:
            text = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        except TemplateError as error:
            raise InvalidInput(f"{self.name} does not take these messages: {error}") from None
        if opening:  # as the model would write it: SmolVLM answers much worse with no space after its `Assistant:`
            text += opening if text[-1].isspace() else f" {opening}"
        if images and text.count(self.processor.image_token) != len(images):
            raise InvalidInput(f"{self.name} does not take an image in that message. Put it in a user's message.")
        options = {"images": [images], **self.family.processor_options()} if images else {}
        # The template has written the special tokens.
        inputs = self.processor(text=[text], add_special_tokens=False, return_tensors="pt", **options)
        self.check_length(inputs["input_ids"].shape[1])
        return dict(inputs.to(self.runtime.device, dtype=self.runtime.dtype))

    def _cells(self, resized: Image.Image) -> int:
        return resized.width * resized.height // self._cell**2


def _content(part: str | Image.Image) -> dict[str, str]:
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}


def _unmasked_attention(module: object, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
    """Compute a vision tower's attention head by head, to save memory.

    Frames are never padded here, so it has no mask.
    """
    heads = [attention(*parts) for parts in zip(q.split(1, 1), k.split(1, 1), v.split(1, 1), strict=True)]
    return torch.cat(heads, dim=1).transpose(1, 2), None
