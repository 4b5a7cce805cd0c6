"""Warns of OOM, ENOSPC and 413 on machines that serve ML models, before they happen."""

from importlib import import_module as _import_module

from headroom import _importer

__version__ = "0.2.0"

# Each is imported on first use, so that a server which wants only the middleware pays for none of them.
# `__init__.pyi` lists them again for type checkers.
_PUBLIC = {
    "check": "api.checking",
    "check_manifest": "api.checking",
    "explain": "api.explaining",
    "replay": "api.replaying",
    "CheckResult": "tools.check.result",
    "ExplainResult": "tools.explain",
    "ReplayResult": "tools.replay.result",
    "InputError": "core.errors",
}


def __getattr__(name: str) -> object:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'headroom' has no attribute '{name}'")
    return getattr(_import_module(f"headroom.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_PUBLIC]


_importer.install()
