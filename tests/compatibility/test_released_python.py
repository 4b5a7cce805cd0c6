"""Every module, function, class and method of the release is still there, and takes what it took."""

import functools
import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from compatibility.python_names import parameters

RELEASED = json.loads((Path(__file__).parent / "released/python_names.json").read_text())


def accepts(now, then):
    """Whether each call that fitted the parameters `then` fits those of `now`."""
    positional = [name.rstrip("=") for name in then if not name.startswith("*")]
    names = {name.strip("*=") for name in then}
    optional = {name.strip("*=") for name in then if name.endswith("=")}
    required_now = {name.strip("*=") for name in now if not name.endswith("=")}
    return (
        [name.rstrip("=") for name in now[: len(positional)]] == positional
        and names <= {name.strip("*=") for name in now}
        and required_now <= names - optional
    )


@pytest.mark.parametrize("path", RELEASED)
def test_a_module_keeps_its_names_and_their_parameters(path):
    module = importlib.import_module(path)

    changed = {}
    for name, taken in RELEASED[path].items():
        found = functools.reduce(getattr, name.split("."), module)
        if taken is not None and not accepts(parameters(found), taken.split()):
            changed[name] = f"took ({taken}), takes ({' '.join(parameters(found))})"

    assert changed == {}


def test_an_old_path_gives_the_same_objects_and_no_others():
    from headroom.core.pools import Pool

    names = {}
    exec("from headroom.model import *", names)

    assert names["Pool"] is Pool
    assert {"Snapshot", "Worker"} <= names.keys()
    with pytest.raises(ImportError):
        exec("from headroom.model import Nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("headroom.logs.nothing")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sources.kv_cache.START_UP_SECONDS", "sources.models.kv_cache.START_UP_SECONDS"),
        ("analysis.forecast.history.KEPT", "analysis.forecast.history.KEPT_BUCKETS"),
        ("model.Pool", "core.pools.Pool"),
    ],
    ids=["a moved module", "a renamed constant", "a module that was split"],
)
def test_patching_an_old_name_patches_the_new_one(old, new, monkeypatch):
    before = pkgutil.resolve_name(f"headroom.{new}")

    monkeypatch.setattr(f"headroom.{old}", "outer")
    with mock.patch(f"headroom.{old}", "inner"):
        assert pkgutil.resolve_name(f"headroom.{new}") == "inner"
    assert pkgutil.resolve_name(f"headroom.{new}") == "outer"
    monkeypatch.undo()

    assert pkgutil.resolve_name(f"headroom.{new}") is pkgutil.resolve_name(f"headroom.{old}") is before


def test_an_old_submodule_does_not_replace_the_new_one():
    new = importlib.import_module("headroom.errorlogs.scan")
    importlib.import_module("headroom.logs.scan")

    assert importlib.import_module("headroom.errorlogs").scan is new


def test_the_middleware_still_imports_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import headroom.middleware;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["headroom"]
