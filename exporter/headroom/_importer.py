"""Makes the old module paths and names in `headroom._moved` importable. Standard library only."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from headroom._moved import MOVED

_PREFIX = "headroom."


def _new_path(old: str) -> str | None:
    """Return where a whole module went: by its own row, or else by its nearest package's."""
    rows = [(was, now) for was, now, names in MOVED if not names and f"{old}.".startswith(f"{was}.")]
    if not rows:
        return None
    was, now = max(rows)
    return _PREFIX + now + old.removeprefix(was)


def _moved_names(old: str) -> dict[str, tuple[str, str]]:
    """Return the new module and name of each name that `MOVED` lists for a module."""
    entries = [(now, entry.split(":")) for was, now, names in MOVED if was == old for entry in names.split()]
    return {entry[0]: (_PREFIX + now, entry[-1]) for now, entry in entries}


def _look_up(old: str, source: ModuleType, name: str) -> object:
    """Serve as `__getattr__` of the module once called `old`, whose other names are in `source`."""
    moved = _moved_names(old)
    if name in moved:
        new_path, new_name = moved[name]
        return getattr(import_module(new_path), new_name)
    if name == "__all__":
        return [public for public in (*vars(source), *moved) if not public.startswith("_")]
    if name in vars(source) and not name.startswith("__"):
        return vars(source)[name]
    raise AttributeError(f"module '{_PREFIX}{old}' has no attribute '{name}'")


class _KeptModuleLoader(SourceFileLoader):
    """Loads a module that is still in place, though some of its names are not."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, self.name.removeprefix(_PREFIX), module)


class MovedModuleFinder:
    """Stands first on `sys.meta_path`, and answers only for modules that `MOVED` lists."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_PREFIX):
            return None
        old = fullname.removeprefix(_PREFIX)
        if not _new_path(old) and all(was != old for was, _, _ in MOVED):
            return None
        spec = PathFinder.find_spec(fullname, path)
        # A folder that an upgrade left with only bytecode in it has no origin.
        if spec is None or spec.origin is None:
            return ModuleSpec(fullname, self, is_package=True)  # type: ignore[arg-type]
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _KeptModuleLoader(fullname, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PREFIX)
        new_path = _new_path(old)
        vars(module)["__getattr__"] = partial(_look_up, old, import_module(new_path) if new_path else module)


def install() -> None:
    sys.meta_path.insert(0, MovedModuleFinder())
