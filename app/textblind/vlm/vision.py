"""Finds the vision tower inside a transformers model, and adds temporary hooks to it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from textblind.errors import ModelError
from textblind.vlm.families import Inputs, family_of

_fingerprints: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


class VisionTower:
    def __init__(self, model: Any) -> None:
        config = getattr(model, "config", None)
        self.name: str = getattr(config, "name_or_path", "") or type(model).__name__
        self.family = family = family_of(self.name, getattr(config, "model_type", None))
        # By its last name, so that a wrapper such as PEFT's does not hide it.
        self.tower: Any = next(part for path, part in model.named_modules() if path.split(".")[-1] == family.tower)
        if getattr(config, "vision_feature_layer", -1) != -1:
            raise ModelError(f"{self.name} is not supported: it does not read its vision tower's last block.")
        self.blocks: list[nn.Module] = list(self.tower.get_submodule(family.blocks))
        self.depth, self.width = len(self.blocks), self.tower.config.hidden_size
        self.heads: int = self.attention(0).num_heads

    @property
    def fingerprint(self) -> str:
        """A digest of the tower's weights. A bf16 checkpoint has the same one in fp32 and in fp16."""
        if self.tower not in _fingerprints:
            digest = hashlib.sha256()
            for _, tensor in sorted(self.tower.named_parameters()):
                digest.update(tensor.detach().to("cpu", torch.bfloat16).half().contiguous().numpy().data)
            _fingerprints[self.tower] = digest.hexdigest()[:16]
        return _fingerprints[self.tower]

    def attention(self, layer: int) -> Any:
        return self.blocks[layer].get_submodule(self.family.attention)

    def entering(self, layer: int, see: Callable[[Tensor], object]) -> AbstractContextManager[object]:
        """Call `see` with the tokens [N, D] that enter a block."""

        def hook(block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            see(inputs[0].flatten(0, -2))

        return self.blocks[layer].register_forward_pre_hook(hook)

    def leaving(self, layer: int, see: Callable[[Tensor], object]) -> AbstractContextManager[object]:
        def hook(block: nn.Module, inputs: object, tokens: Tensor) -> None:
            see(tokens)

        return self.blocks[layer].register_forward_hook(hook)

    def projecting(self, layer: int, see: Callable[[Tensor, Tensor, Tensor], object]) -> AbstractContextManager[object]:
        """Call `see` with a block's queries, keys and values [N, H, d]."""

        def hook(attention: nn.Module, inputs: tuple[Tensor, ...], arguments: Inputs) -> None:
            see(*self.family.project(attention, inputs[0] if inputs else arguments["hidden_states"], arguments))

        return self.attention(layer).register_forward_pre_hook(hook, with_kwargs=True)

    def editing_heads(self, layer: int, edit: Callable[[Tensor], Tensor]) -> AbstractContextManager[object]:
        """Pass a block's head outputs [..., H, d] through `edit`."""

        def hook(projection: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return edit(inputs[0].unflatten(-1, (self.heads, -1))).flatten(-2)

        return self.attention(layer).get_submodule(self.family.output).register_forward_pre_hook(hook)

    def finishing(self, see: Callable[[Any, list[Tensor]], object]) -> AbstractContextManager[object]:
        """Call `see` with the tower's output, which it may change, and the frames' grids."""

        def hook(tower: nn.Module, inputs: tuple[Tensor, ...], arguments: Inputs, output: Any) -> None:
            arguments = dict(zip(("pixels", "grid_thw"), inputs, strict=False)) | arguments
            see(output, self.family.grids(tower, output.last_hidden_state, arguments))

        return self.tower.register_forward_hook(hook, with_kwargs=True)


class Replay:
    """Caches each block's output for one image, so that several questions cost one pass. Hooks still run every time."""

    def __init__(self, vision: VisionTower) -> None:
        self._vision, self._outputs = vision, dict[tuple[int, int], Tensor]()

    @contextmanager
    def before(self, layer: int) -> Iterator[None]:
        """Use the cache for the blocks before `layer`, during one prompt in which they are not edited."""
        blocks, frames = self._vision.blocks[:layer], [0] * layer

        def forward(index: int, run: Callable[..., Tensor], *inputs: Any, **arguments: Any) -> Tensor:
            if (key := (index, frames[index])) not in self._outputs:
                self._outputs[key] = run(*inputs, **arguments)
            frames[index] += 1
            return self._outputs[key]

        try:
            for index, block in enumerate(blocks):
                vars(block)["forward"] = partial(forward, index, block.forward)
            yield
        finally:
            for block in blocks:
                vars(block).pop("forward", None)
