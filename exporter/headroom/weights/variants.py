"""Chooses among the GGUF files of a repository, which usually holds one model in many quantizations."""

import posixpath
import re
from collections.abc import Sequence

from headroom.core.launch import Variant
from headroom.weights.files import File

_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PROJECTOR = "mmproj"


def _is_model(name: str) -> bool:
    base = posixpath.basename(name)
    return name.endswith(".gguf") and _PROJECTOR not in base and "imatrix" not in base


def _bits(name: str) -> int:
    """The first number of the quantization that ends a name, as in `model-Q4_K_M.gguf`."""
    tag = re.search(r"[-.][A-Za-z]{0,5}(\d{1,2})\w{0,16}\.gguf$", _SHARD.sub("", name))
    return int(tag[1]) if tag else 0


def _chosen_model(names: list[str], variant: Variant) -> str | None:
    if variant.file:
        return variant.file if variant.file in names else None
    for tag in variant.tags:
        if found := [name for name in names if re.search(f"{re.escape(tag)}[.-]", name, re.IGNORECASE)]:
            return found[0]
    return names[0] if names and variant.or_any else None


def files_of_variant(files: Sequence[File], variant: Variant | None) -> Sequence[File]:
    """The shards of the model that is asked for, and the projector that is nearest to it in precision."""
    if variant is None:
        return files
    names = sorted(file.name for file in files)
    if (model := _chosen_model(list(filter(_is_model, names)), variant)) is None:
        return []
    chosen = [file for file in files if _SHARD.sub("", file.name) == _SHARD.sub("", model)]
    projectors = [f for f in files if f.name.endswith(".gguf") and _PROJECTOR in posixpath.basename(f.name)]
    if variant.with_projector and projectors:
        chosen.append(min(projectors, key=lambda file: (abs(_bits(file.name) - _bits(model)), file.name)))
    # Large quantizations have a folder each, and the projector is beside those folders.
    return [File(posixpath.basename(file.name), file.size, file.read) for file in chosen]
