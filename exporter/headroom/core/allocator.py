"""Keeps glibc's malloc from holding on to memory that the daemon has freed. musl needs neither call."""

import ctypes

_M_ARENA_MAX = -8  # From malloc.h.
_libc = ctypes.CDLL(None)


def use_one_arena() -> None:
    """Have threads share one heap. Each would keep its own, to no gain while they take turns on the GIL."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return free pages to the kernel. By itself, malloc returns only those at the top of the heap."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(ctypes.c_size_t(0))
