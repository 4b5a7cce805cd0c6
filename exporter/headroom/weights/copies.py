"""How much of a model has yet to reach the folder that it is copied or unpacked into."""

import posixpath
from collections import defaultdict
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.weights import Model
from headroom.weights.local import walk


def still_to_copy(model: Model, target: Path, *, source: Path) -> int:
    """The bytes not yet copied. Servers name the copy's folder, so any under `target` may be it."""
    target, source = target.absolute(), source.absolute()
    by_base: dict[str, list[str]] = defaultdict(list)
    for name in model.files:
        by_base[posixpath.basename(name)].append(name)
    copied: dict[str, int] = defaultdict(int)
    try:
        for path, status in walk(target):
            if not model.archived and (target / path).is_relative_to(source):
                continue  # The original, where the target is a folder above it.
            names = by_base.get(posixpath.basename(path), ())
            if name := max((n for n in names if f"/{path}".endswith(f"/{n}")), key=len, default=""):
                copied[path.removesuffix(name)] += min(status.st_size, model.files[name])
    except InputError:
        pass  # A target that cannot be listed to its end: what was seen of it counts.
    done = max(copied.values(), default=0)
    if done:  # The files that are not listed are taken to keep pace with the rest.
        done += model.unlisted_bytes * done // sum(model.files.values())
    return max(0, model.disk_bytes - done)
