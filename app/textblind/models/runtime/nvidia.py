"""Finds out, in plain words, why an NVIDIA GPU cannot be used."""

import os
import re
from pathlib import Path

import torch


def has_nvidia_gpu() -> bool:
    """Return whether the system has one, whatever PyTorch makes of it. An empty CUDA_VISIBLE_DEVICES hides all."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return torch.cuda.is_available() or (not is_hidden and any(Path("/dev").glob("nvidia[0-9]*")))


def cuda_obstacle(index: int) -> str | None:
    """Return why PyTorch cannot use the GPU with this number, or None if it can."""
    if not (torch.cuda.is_available() and index < torch.cuda.device_count()):
        if not torch.backends.cuda.is_built():
            return "PyTorch finds no such GPU, since it was built without CUDA. Install its CUDA wheels."
        return f"PyTorch finds no such GPU. Check that there is one, with a driver for CUDA {torch.version.cuda}."
    ours, built = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
    kernels = [match for each in built if (match := re.match(r"(sm|compute)_(\d+)(\d)", each))]
    # A binary runs on later GPUs of its own generation. `compute_` is source, which runs on all later ones.
    if not kernels or any(
        (int(major), int(minor)) <= ours and (kind == "compute" or int(major) == ours[0])
        for kind, major, minor in (each.groups() for each in kernels)
    ):
        return None
    return (
        f"this build of PyTorch has no kernels for the {torch.cuda.get_device_name(index)}, of compute capability "
        f"{ours[0]}.{ours[1]}. Install PyTorch for a version of CUDA that supports it."
    )
