"""What to change when it is a compiler, and not the model, that takes the memory."""

import re

from headroom.core.workers import CHILDREN_SUFFIX

FEWER_JOBS = (
    "Set MAX_JOBS, and NVCC_THREADS=1, to run fewer compilers at once: by default there is one for "
    "every core. "
    "With make or CMake, lower -j."
)
_COMPILER = re.compile(r"(?<![a-z])(?:cc1plus|cicc|ptxas|nvcc|cudafe|hipcc|clang|ninja)(?![a-z])")


def names_compiler(text: str) -> bool:
    return _COMPILER.search(text) is not None


def compiler_remedy(worker: str) -> str | None:
    """A worker's helpers are reported together, so they may or may not be compilers."""
    if names_compiler(worker):
        return FEWER_JOBS
    if worker.endswith(CHILDREN_SUFFIX):
        return "If those helpers were compiling kernels, set MAX_JOBS: by default one runs for every core."
    return None
