"""The one ViT forward that serving, mining and evaluation share.

Shapes: B images, T tokens (the class token first, if there is one), P patches, D width, H heads of size d,
V views of an image, E embedding size. Layers are numbered from 0; a pooling head is the layer after the last block.
"""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textblind.models.dense import Dense

# Queries, keys and values [B, H, T, d] to each head's output [B, H, T, d].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is None and q.is_cpu and q.dtype == torch.bfloat16 and not HAS_AMX:
        return attention_weights(q, k) @ v  # twice as fast as the fused kernel, which needs AMX for bf16
    return F.scaled_dot_product_attention(q, k, v, bias)


def attention_weights(q: Tensor, k: Tensor) -> Tensor:
    """[B, H, queries, T]"""
    return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1)


def split_heads(x: Tensor, parts: int, heads: int) -> Tensor:
    """[B, T, parts * D] to [parts, B, H, T, d]"""
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4)


def merge_heads(x: Tensor) -> Tensor:
    """[B, H, T, d] to [B, T, D]"""
    return x.transpose(1, 2).flatten(2)


class Stem(nn.Module):
    """Normalised pixels [B, height, width, 3] to tokens [B, T, D]."""

    positions: Tensor
    class_token: Tensor | None

    def __init__(
        self, kernel: Tensor, bias: Tensor | None, positions: Tensor, class_token: Tensor | None, norm: nn.Module
    ) -> None:
        super().__init__()
        self.patch = kernel.shape[-1]
        self.project = Dense(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        self.register_buffer("positions", positions.detach())
        self.register_buffer("class_token", None if class_token is None else class_token.detach())
        self.norm = norm

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.project(patches(pixels, self.patch).to(self.positions.dtype))
        if self.class_token is not None:
            x = torch.cat([self.class_token.expand(len(x), 1, -1), x], dim=1)
        return self.norm(x + self.positions)


def patches(images: Tensor, size: int) -> Tensor:
    """[B, height, width, C] to [B, P, size * size * C], dropping any remainder as a strided convolution does."""
    return images.unfold(1, size, size).unfold(2, size, size).permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)


class Block(nn.Module):
    def __init__(self, heads: int, norm1: nn.Module, qkv: Dense, out: Dense, mlp: nn.Sequential) -> None:
        super().__init__()
        self.heads, self.norm1, self.qkv, self.out, self.mlp = heads, norm1, qkv, out, mlp

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = split_heads(self.qkv(self.norm1(x)), 3, self.heads)
        return q, k, v

    def forward(self, x: Tensor, attend: Attend = attention) -> tuple[Tensor, Tensor, Tensor]:
        """The next tokens, and this block's keys and values."""
        q, k, v = self.project(x)
        x = x + self.out(merge_heads(attend(q, k, v)))
        return x + self.mlp(x), k, v


class Pool(nn.Module):
    """SigLIP's readout: one learned query attends to the patches."""

    query: Tensor
    folded_keys: Tensor
    values: Tensor

    def __init__(self, heads: int, norm: nn.Module, latent: Tensor, q: Dense, kv: Dense, out: Dense, mlp: nn.Module):
        super().__init__()
        self.heads, self.norm, self.q, self.kv, self.out, self.mlp = heads, norm, q, kv, out, mlp
        self.register_buffer("query", latent.detach())
        keys, values = kv.weight.unflatten(0, (2, heads, -1))
        asked = q(self.query).view(heads, 1, -1) * keys.shape[1] ** -0.5
        self.register_buffer("folded_keys", (asked @ keys)[:, 0], persistent=False)  # [H, D]
        self.register_buffer("values", values.mT.contiguous(), persistent=False)  # [H, D, d]

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (q,) = split_heads(self.q(self.query), 1, self.heads)
        k, v = split_heads(self.kv(self.norm(x)), 2, self.heads)
        return q.repeat(len(x), 1, 1, 1), k, v

    def forward(self, x: Tensor, attend: Attend = attention) -> Tensor:
        return self._finish(attend(*self.project(x)))

    def read(self, x: Tensor, bias: Tensor) -> Tensor:
        """Like `forward`, for V views whose attention has `bias` [B, 1, V, T] added. No patch is projected.

        The query is fixed, so it folds into the keys' weights. The values' projection can follow the weighted sum.
        """
        x = self.norm(x).float()
        weights = ((self.folded_keys.float() @ x.mT)[:, :, None] + bias).softmax(-1)  # [B, H, V, T]
        pooled = (weights.flatten(1, 2) @ x).unflatten(1, weights.shape[1:3]).to(self.values.dtype)  # [B, H, V, D]
        heads = torch.einsum("bhvw,hwd->bhvd", pooled, self.values)
        return self._finish(heads + self.kv.bias.view(2, self.heads, 1, -1)[1])

    def _finish(self, heads: Tensor) -> Tensor:
        x = self.out(merge_heads(heads))
        return x + self.mlp(x)


class Trace(NamedTuple):
    states: dict[int, Tensor]  # tokens [B, T, D] entering the layers that were asked for, and a pooling head
    memory: list[tuple[Tensor, Tensor]]  # each block's keys and values, in a class-token tower


class Tower(nn.Module):
    """A ViT that reads its answer out through a class token or, given `pool`, through attention pooling."""

    def __init__(self, stem: Stem, blocks: list[Block], pool: Pool | None, head: nn.Module) -> None:
        super().__init__()
        self.stem, self.pool, self.head = stem, pool, head
        self.blocks = blocks
        self._registered = nn.ModuleList(blocks)
        self.layers: list[Block | Pool] = [*blocks, pool] if pool else [*blocks]
        self.depth, self.heads, self.width = len(blocks), blocks[0].heads, stem.positions.shape[-1]
        projections = [layer for layer in head.modules() if isinstance(layer, Dense)]
        self.embedding_size = len(projections[-1].bias) if projections else self.width
        self.first_patch = 0 if pool else 1
        self.run_block: Callable[[Block, Tensor], tuple[Tensor, Tensor, Tensor]] = Block.forward

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalised pixels [B, height, width, 3] to embeddings [B, E], as the source library computes them."""
        return self.resume(self.stem(pixels), 0, {})

    def resume(self, x: Tensor, start: int, edits: Mapping[int, Attend]) -> Tensor:
        """Tokens entering layer `start` to embeddings [B, E], with the attention of some layers replaced."""
        x = self.advance(x, start, self.depth, edits)
        readout = self.pool(x, edits.get(self.depth, attention)) if self.pool else x
        return self.head(readout[:, 0]).float()

    def advance(self, x: Tensor, start: int, stop: int, edits: Mapping[int, Attend]) -> Tensor:
        """Tokens entering layer `start` to tokens entering layer `stop`."""
        for index, block in enumerate(self.blocks[start:stop], start):
            x, _, _ = block(x, edits[index]) if index in edits else self.run_block(block, x)
        return x

    def trace(self, pixels: Tensor, keep: Container[int]) -> Trace:
        """Run the blocks unedited, keeping what `read` needs and the tokens that enter the layers in `keep`."""
        x, trace = self.stem(pixels), Trace({}, [])
        for index, block in enumerate(self.blocks):
            if index in keep:
                trace.states[index] = x
            if not self.pool and index == self.depth - 1 and self.depth not in keep:
                trace.memory.append(block.project(x)[1:])  # only the class token goes on, and `read` replays it
                return trace
            x, k, v = self.run_block(block, x)
            if not self.pool:
                trace.memory.append((k, v))
        trace.states[self.depth] = x
        return trace

    def read(self, trace: Trace, hidden: Tensor) -> Tensor:
        """Return embeddings [B, V, E] of V views, each without its `hidden` [B, V, P] patches.

        A view costs one token's work.
        """
        bias = self.stem.positions.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)[:, None]
        readout = self.pool.read(trace.states[self.depth], bias) if self.pool else self._replay_class_token(trace, bias)
        return self.head(readout).float()

    def _replay_class_token(self, trace: Trace, bias: Tensor) -> Tensor:
        """Run a copy of the class token for each view.

        It attends to itself and its visible patches, and no token to it.
        """
        assert self.stem.class_token is not None
        count, _, views, _ = bias.shape
        only_itself = torch.eye(views, dtype=bias.dtype, device=bias.device).log().expand(count, 1, -1, -1)
        bias = torch.cat([only_itself, bias], dim=-1)
        twins = self.stem.norm(self.stem.class_token + self.stem.positions[0]).expand(count, views, -1)
        for block, (keys, values) in zip(self.blocks, trace.memory, strict=True):

            def attend(q: Tensor, k: Tensor, v: Tensor, keys: Tensor = keys, values: Tensor = values) -> Tensor:
                return attention(q, torch.cat([k, keys[:, :, 1:]], 2), torch.cat([v, values[:, :, 1:]], 2), bias)

            twins, _, _ = block(twins, attend)
        return twins
