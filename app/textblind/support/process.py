"""Process-wide set-up for textblind's own commands. The library does none of this to its host's process."""

import ctypes
import logging
import os
import platform
import sys
import time
import warnings
from threading import Thread

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
TRIM_SECONDS = 5
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def configure() -> None:
    """Set up logging, threads and memory allocation for the process. Call it before importing torch or transformers."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")  # over the threshold below, so large images leave no holes
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what a Mac's GPU cannot do runs on its CPU
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno >= logging.ERROR)
    for decoder in "tifffile", "imagecodecs":
        logging.getLogger(decoder).setLevel(logging.CRITICAL)  # they quote the bytes of damaged files
    warnings.filterwarnings("ignore", module="PIL")  # about files that textblind's own limits and errors cover
    # The model thread takes the interpreter lock back after every kernel; by default each could cost it 5 ms.
    sys.setswitchinterval(0.0005)
    if GLIBC:
        # Reuse activations' memory. By default glibc returns it after each layer, and pays for new pages in the next.
        GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        GLIBC.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)


def return_free_memory_regularly() -> None:
    """Start a thread that gives the system what the allocator has kept from large requests."""

    def trim() -> None:
        while GLIBC:
            time.sleep(TRIM_SECONDS)
            GLIBC.malloc_trim(0)

    Thread(target=trim, name="trim", daemon=True).start()


def lower_thread_priority() -> None:
    """Make the calling thread yield the CPU to the process's others. Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        os.nice(10)
