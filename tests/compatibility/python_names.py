"""Describes the functions and classes of the installed headroom. Run under a release, it records them."""

import importlib
import inspect
import json
import pkgutil

import headroom


def parameters(function):
    """Each as `name`, with `*` before it if keyword-only, and `=` after it if optional."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in found
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def members(cls):
    """Its public methods with their parameters, and its properties with None."""
    own = {name: value for name, value in vars(cls).items() if not name.startswith("_")}
    methods = {n: parameters(getattr(cls, n)) for n, v in own.items() if inspect.isroutine(v)}
    return methods | {name: None for name, value in own.items() if isinstance(value, property)}


def describe(module):
    """Parameters by name, for each function, class and `Class.member` that the module defines."""
    described = {}
    for name, value in vars(module).items():
        if name.startswith("_") or not callable(value) or getattr(value, "__module__", "") != module.__name__:
            continue
        described[name] = parameters(value)
        if inspect.isclass(value):
            described |= {f"{name}.{member}": taken for member, taken in members(value).items()}
    return {name: None if taken is None else " ".join(taken) for name, taken in described.items()}


if __name__ == "__main__":
    names = [module.name for module in pkgutil.walk_packages(headroom.__path__, "headroom.")]
    modules = {name: describe(importlib.import_module(name)) for name in names if "__main__" not in name}
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in modules.items()) + "\n}")
