"""Compiles the tower's block while the model is serving."""

import logging
import time
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from textblind.models.backbone import Backbone
from textblind.models.runtime.torch_internals import mark_dynamic, tracing_this_thread_only
from textblind.models.tower import Block

log = logging.getLogger(__name__)


@torch.no_grad()
def compile_blocks(backbone: Backbone) -> bool:
    """Compile the blocks, check them against the uncompiled ones, and use them. Return whether that worked.

    It is safe to call on another thread while the tower serves. The weights are arguments and the batch size is
    symbolic, so one graph serves every block, batch and circuit. It has no guards, so no request can cause a
    recompilation.
    """
    tower, started = backbone.tower, time.monotonic()
    typical = tower.blocks[tower.depth // 2]
    options: dict[str, Any] = {
        "guard_filter_fn": torch.compiler.skip_all_guards_unsafe,
        "pattern_matcher": backbone.runtime.device.type == "cuda",  # on a CPU it would undo `attention`'s kernel
        "cpp.use_decompose_tanh": True,  # a third of the time, and as exact as a GELU needs
    }
    try:
        pixels = noise(3, backbone.preprocess.side).to(backbone.runtime.device)
        tokens = tower.advance(tower.stem(pixels), 0, tower.depth - 1, {})
        example = tokens.clone()
        mark_dynamic(example, 0)
        # Left to itself, a second model's compilation makes whatever differs from the first symbolic, and fails.
        graph = torch.compile(Block.forward, fullgraph=True, dynamic=False, options=options)
        with tracing_this_thread_only():
            compiled = graph.aot_compile(((typical, example), {}))  # type: ignore[attr-defined]
        for batch in tokens[:1], tokens[:2]:
            for ours, theirs in zip(compiled(tower.blocks[-1], batch), tower.blocks[-1](batch), strict=True):
                if not F.cosine_similarity(ours.flatten().float(), theirs.flatten().float(), dim=0) > 0.999:
                    raise ArithmeticError("the compiled block gives other results")
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        log.warning("Running uncompiled, which is a little slower: %s", cause)
        return False
    kind = type(typical.qkv)  # in int8 the first block is of another
    tower.run_block = lambda block, x: compiled(block, x) if type(block.qkv) is kind else block(x)
    log.info("Compiled the image tower in %.0f s", time.monotonic() - started)
    return True


def noise(count: int, side: int) -> Tensor:
    """Return a fixed input for a tower, [count, side, side, 3], with detail at every scale as in a photo."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(count, 3, 2**power, 2**power, generator=generator) for power in range(1, 8)]
    return torch.stack([F.interpolate(each, side, mode="bilinear") for each in octaves]).sum(0).permute(0, 2, 3, 1) / 4
