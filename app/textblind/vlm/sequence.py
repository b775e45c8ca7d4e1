"""One conversation's pass through the model, in steps short enough to share a thread with other work."""

from collections import deque
from contextlib import nullcontext
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from textblind.errors import InferenceFailed
from textblind.vlm.families import Inputs
from textblind.vlm.model import Vlm
from textblind.vlm.shield import Findings, VlmShield

STEP_TOKENS = 256


class TokenSequence:
    """One conversation's tokens and key-value cache. Between two steps, none of its state is on the model."""

    def __init__(self, vlm: Vlm, inputs: Inputs, defense: tuple[VlmShield, Findings] | None = None) -> None:
        self._vlm, self._defense, self._cache = vlm, defense, None
        self._tokens, self._types = inputs["input_ids"], inputs.get("token_type_ids")
        self._positions = vlm.family.positions(vlm.model, inputs)
        self._next_position = int(self._positions.max()) + 1
        self._frames, self._done = deque(_frames(vlm, inputs)), 0
        self.prompt_tokens: int = self._tokens.shape[1]

    def step(self) -> Tensor | None:
        """Read at most one frame and a little text. The last step gives the logits of the answer's first token."""
        start, stop, pixels = self._done, min(self._done + STEP_TOKENS, self.prompt_tokens), Inputs()
        if self._frames and self._frames[0][0].start < stop:
            span, pixels = self._frames.popleft()
            stop = max(stop, span.stop)
            if self._frames:
                stop = min(stop, self._frames[0][0].start)
            if self._types is not None:  # Gemma 3 finds an image's tokens by their place in the whole prompt
                pixels = pixels | {"token_type_ids": self._types[:, :stop]}
        with self._defense[0].applied(self._defense[1]) if pixels and self._defense else nullcontext():
            logits = self._forward(self._tokens[:, start:stop], self._positions[..., start:stop], **pixels)
        self._done = stop
        return logits if stop == self.prompt_tokens else None

    def finish(self) -> Tensor:
        while (logits := self.step()) is None:
            pass
        return logits

    def append(self, token: int) -> Tensor:
        """Add `token` after the prompt has been read, and return the logits of the next one."""
        position = torch.full_like(self._positions[..., :1], self._next_position)
        self._next_position += 1
        return self._forward(self._tokens.new_tensor([[token]]), position)

    @torch.inference_mode()
    def _forward(self, tokens: Tensor, positions: Tensor, **pixels: Any) -> Tensor:
        output = self._vlm.model(
            input_ids=tokens, position_ids=positions, cache=self._cache, use_cache=True, logits_to_keep=1, **pixels
        )
        self._cache, logits = output.cache, output.logits[0, -1].float().cpu()
        if not logits.isfinite().all():
            raise InferenceFailed("The model gave a non-finite result. Try TEXTBLIND_PRECISION=fp32.")
        return logits


def _frames(vlm: Vlm, inputs: Inputs) -> list[tuple[range, Inputs]]:
    """Return each frame's place in the prompt, and its pixels."""
    if "pixel_values" not in inputs:
        return []
    places = (inputs["input_ids"][0] == vlm.model.config.image_token_id).nonzero().flatten().tolist()
    frames, sizes = zip(*vlm.family.split(inputs), strict=True)
    ends = [len(places) * size // sum(sizes) for size in accumulate(sizes)]
    return [
        (range(places[start], places[end - 1] + 1), frame)
        for start, end, frame in zip([0, *ends], ends, frames, strict=False)
    ]
