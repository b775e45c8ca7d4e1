"""Prompts to embeddings, through the source library's own tokenizer and text tower."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass
class TextEncoder:
    module: nn.Module
    encode: Callable[[Tensor], Tensor]  # padded tokens [N, context] to features [N, E]
    tokenizer: Callable[[str], list[int]]  # with special tokens, neither padded nor cut
    context: int
    padding: int
    needs_full_context: bool = True  # SigLIP reads its last position. A causal tower never looks past the text.
    _lock: Lock = field(default_factory=Lock)  # tokenizers keep caches that are not thread-safe

    def tokenize(self, prompt: str) -> tuple[int, ...]:
        with self._lock:
            return tuple(self.tokenizer(prompt))

    def embed(self, prompts: list[tuple[int, ...]]) -> Tensor:
        """Return unit vectors [N, E] on the CPU for tokenised prompts."""
        length = self.context if self.needs_full_context else max(map(len, prompts))
        padded = [[*tokens, *[self.padding] * (length - len(tokens))] for tokens in prompts]
        device = next(self.module.parameters()).device
        return F.normalize(self.encode(torch.tensor(padded, device=device)).float(), dim=-1).cpu()
