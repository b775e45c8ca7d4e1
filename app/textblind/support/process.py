"""Process-wide set-up for textblind's own commands. The library does none of this to its host's process."""

import ctypes
import logging
import os
import platform
import sys
import warnings

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def configure() -> None:
    """Set up logging, threads and memory allocation for the process. Call it before importing torch or transformers."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno >= logging.ERROR)
    warnings.filterwarnings("ignore", module="PIL")  # about files that textblind's own limits and errors cover
    # The model thread takes the interpreter lock back after every kernel; by default each could cost it 5 ms.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # Reuse activations' memory. By default glibc returns it after each layer, and pays for new pages in the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 128 * 2**20)
