"""What each of these servers loads: the safetensors file in ./model, mapped and read through."""

import mmap
import zlib
from pathlib import Path


def load():
    with Path("model/model.safetensors").open("rb") as file:
        weights = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    zlib.crc32(weights)
    return weights
