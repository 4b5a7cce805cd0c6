"""The makers of the accelerators that headroom reads."""

import re

# Each is a folder under `sources`, whose `vendor` module defines `VENDOR`. Its sources' names begin with it.
VENDOR_NAMES = ("nvidia", "amd", "neuron")

# Words by which an error names its GPU's platform, and the command that lists that vendor's processes.
_PROCESS_LISTERS = {
    r"\bhip|\broc(?:m|blas)|miopen|amdgpu": "amd-smi process",
    r"\bxpu\b": "xpu-smi ps",
    r"\bnpu\b": "npu-smi info",
    r"cuda|\bcu(?:blas|dnn|Mem)|nvrm|nvml": "nvidia-smi",
}


def process_lister(error: str) -> str:
    """The command that shows who holds the memory of the GPU that an error is about."""
    found = (command for words, command in _PROCESS_LISTERS.items() if re.search(words, error, re.IGNORECASE))
    return next(found, "headroom status")
