"""Let a process that moves many large messages reuse their memory."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress

from keepfs.wire.limits import FRAME_BYTES

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_large_buffers() -> None:
    """glibc hands each one back to the kernel, and pays a fault for every page of the next. For a whole process."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            set_option = ctypes.CDLL(None).mallopt
            set_option(_MMAP_THRESHOLD, FRAME_BYTES)
            set_option(_TRIM_THRESHOLD, 4 * FRAME_BYTES)
            set_option(_ARENA_MAX, 1)  # or each thread would keep its own
