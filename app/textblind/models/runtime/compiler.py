"""Compiles the tower's block while the model is serving."""

import logging
import time
from collections.abc import Callable
from typing import Any

import torch
from more_itertools import map_reduce
from torch import Tensor
from torch.nn import functional as F

from textblind.models.backbone import Backbone
from textblind.models.runtime.noise import noise
from textblind.models.runtime.torch_internals import mark_dynamic, tracing_this_thread_only
from textblind.models.tower import Block

log = logging.getLogger(__name__)


@torch.no_grad()
def compile_blocks(backbone: Backbone) -> bool:
    """Compile the blocks, check them against the uncompiled ones, and use them. Return whether that worked.

    It is safe to call on another thread while the tower serves. The weights are arguments and the batch size is
    symbolic, so one graph serves all blocks of a kind, with any batch and circuit. It has no guards, so no request
    can cause a recompilation.
    """
    tower, started = backbone.tower, time.monotonic()
    try:
        pixels = noise(3, backbone.preprocess.side).to(backbone.runtime.device)
        tokens = tower.advance(tower.stem(pixels), 0, tower.depth - 1, {})
        compiled = {kind: _compiled(blocks, tokens) for kind, blocks in map_reduce(tower.blocks, _kind).items()}
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        log.warning("Running uncompiled, which is slower: %s", cause)
        return False
    tower.run_block = lambda block, x: compiled[_kind(block)](block, x)
    log.info("Compiled the image tower in %.0f s", time.monotonic() - started)
    return True


def _kind(block: Block) -> type:
    """In int8, the first block differs from the rest in its last layer."""
    return type(block.mlp[-1])


def _compiled(blocks: list[Block], tokens: Tensor) -> Callable[[Block, Tensor], tuple[Tensor, Tensor, Tensor]]:
    """Compile the first of `blocks`, and check it on the last, which shows that no weight was compiled in."""
    options: dict[str, Any] = {
        "guard_filter_fn": torch.compiler.skip_all_guards_unsafe,
        "pattern_matcher": tokens.is_cuda,  # on a CPU it would undo `attention`'s kernel
        "cpp.use_decompose_tanh": True,  # a third of the time, and as exact as a GELU needs
        "cpp.enable_floating_point_contract_flag": "fast",  # multiply and add in one instruction
        "cpp.dynamic_threads": True,  # a stream has fewer than the whole machine
    }
    mark_dynamic(example := tokens.clone(), 0)
    # Left to itself, a second compilation makes whatever differs from the first symbolic, and fails.
    graph = torch.compile(Block.forward, fullgraph=True, dynamic=False, options=options)
    with tracing_this_thread_only():
        compiled = graph.aot_compile(((blocks[0], example), {}))  # type: ignore[attr-defined]
    for batch in tokens[:1], tokens[:2]:
        for ours, theirs in zip(compiled(blocks[-1], batch), blocks[-1](batch), strict=True):
            if not F.cosine_similarity(ours.flatten().float(), theirs.flatten().float(), dim=0) > 0.999:
                raise ArithmeticError("the compiled block gives other results")
    return compiled
