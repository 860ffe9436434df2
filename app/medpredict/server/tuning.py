"""Settings of the interpreter and the allocator, for a process that does nothing but serve."""

import ctypes
import gc
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt


def tune_process() -> None:
    # While a queue's thread works, the event loop waits this long to get the GIL back after each
    # system call. The default, 5 ms, would make a single prediction take tens of milliseconds.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # objects made at start-up are never freed, so the collector can skip them
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        # By default, glibc keeps freed blocks of up to 32 MiB: some 300 MB after an overload.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 16 << 20)
