"""Prompts to embeddings, through the source library's own tokenizer and text tower."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SAMPLE_PROMPTS = "a photo of a cat.", "a photo of a red bicycle.", "a receipt", "two people on a beach"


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

    def sample(self) -> Tensor:
        """Return the embeddings of a few fixed prompts."""
        return self.embed([self.tokenize(prompt)[: self.context] for prompt in SAMPLE_PROMPTS])

    def checksum(self) -> str:
        """Return a digest of the layers and of their weights' row sums, which are far quicker than the weights."""
        digest = hashlib.sha256(repr((self.context, self.padding, self.module)).encode())
        for _, tensor in sorted(self.module.state_dict().items()):
            digest.update(torch.atleast_2d(tensor).float().sum(-1).numpy().data)
        return digest.hexdigest()[:16]
