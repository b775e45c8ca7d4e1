"""The one place that decides what an error from the device means."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from textblind.errors import DeviceLost, Unavailable


@contextmanager
def device_errors() -> Iterator[None]:
    """Turn running out of memory into `Unavailable`, and a fault that ruins the device into `DeviceLost`."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise Unavailable(
                "The device ran out of memory. Try again, send less at once, or use a smaller model."
            ) from None
        if isinstance(error, torch.AcceleratorError):
            raise DeviceLost("The device has failed. Start the process again.") from error
        raise


def is_out_of_memory(error: Exception) -> bool:
    # The CPU's allocator and CUDA's own calls have no error class for it.
    in_words = isinstance(error, RuntimeError) and re.search("allocate memory|out of memory", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(in_words)
