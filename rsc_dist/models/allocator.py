"""The C allocator, set up for computing on a CPU."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would pay page faults for the same tensors again."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_MAX, 0)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Before work that needs much memory in other sizes, and so could not reuse it."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
