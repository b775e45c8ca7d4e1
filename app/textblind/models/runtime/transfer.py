"""Copies between the host and a GPU. With CUDA they block neither, and on a CPU nothing is copied."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Download = Callable[[], list[NDArray[Any]]]  # waits for results, and returns them


def upload(images: Sequence[NDArray[np.uint8]], device: torch.device) -> Tensor:
    """Return the images as one tensor on `device`.

    They are copied on their own stream, beside an earlier batch's work.
    """
    stacked = torch.empty(len(images), *images[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack(images, out=stacked.numpy())
    if device.type != "cuda":
        return stacked.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        pixels = stacked.to(device, non_blocking=True)
    computing.wait_stream(copying)
    pixels.record_stream(computing)  # or the next upload could take this memory before it has been read
    return pixels


def download(tensors: Sequence[Tensor]) -> Download:
    """Start copying `tensors` to the host.

    The returned function waits for them, on any thread, and not for later work.
    """
    device = tensors[0].device
    copies = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    done = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def arrays() -> list[NDArray[Any]]:
        if done:
            with torch.cuda.device(device):  # a new thread starts on the first GPU, and would take memory there
                done.synchronize()
        return [copy.numpy() for copy in copies]

    return arrays


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
