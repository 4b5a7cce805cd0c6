"""Makes the old module paths and names in `headroom._moved` importable. Standard library only."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from headroom._moved import MOVED

_PREFIX = "headroom."
_originals: dict[tuple[ModuleType, str], object] = {}  # What each name that was set at an old path had been.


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


def _home(old: ModuleType, name: str) -> tuple[ModuleType, str]:
    """Return the module that now holds a name of an old module, and what it is called there."""
    path = old.__name__.removeprefix(_PREFIX)
    if moved := _moved_names(path).get(name):
        return import_module(moved[0]), moved[1]
    # The import system keeps dunder names, and submodules, on the module that it made.
    is_own = name.startswith("__") or f"{old.__name__}.{name}" in sys.modules
    new_path = None if is_own or "__file__" in vars(old) else _new_path(path)
    return import_module(new_path) if new_path else old, name


class _OldModule(ModuleType):
    """A module at an old path. Names that have moved are read and set where they now are."""

    def __getattr__(self, name: str) -> object:
        if name == "__all__":
            names = (*vars(_home(self, "")[0]), *_moved_names(self.__name__.removeprefix(_PREFIX)))
            return [public for public in names if not public.startswith("_")]
        home, new_name = _home(self, name)
        if home is self and new_name == name:
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        return getattr(home, new_name)

    def __setattr__(self, name: str, value: object) -> None:
        home, new_name = _home(self, name)
        vars(self)[name] = value
        if (home, new_name) != (self, name) and new_name in vars(home):
            _originals.setdefault((self, name), vars(home)[new_name])
            vars(home)[new_name] = value

    def __delattr__(self, name: str) -> None:
        """Put back the original: mocking libraries undo a patch by deleting it."""
        super().__delattr__(name)
        if (self, name) in _originals:
            home, new_name = _home(self, name)
            vars(home)[new_name] = _originals.pop((self, name))


class _KeptModuleLoader(SourceFileLoader):
    """Loads a module that is still in place, though some of its names are not."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        module.__class__ = _OldModule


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
        if new_path := _new_path(module.__name__.removeprefix(_PREFIX)):
            import_module(new_path)  # Fails for a name that a moved package never had.
        module.__class__ = _OldModule


def install() -> None:
    sys.meta_path.insert(0, MovedModuleFinder())
