"""Reads NvidiaSource and its children in a process of their own, since a library cannot be unloaded.

Each line of input is a snapshot's time; each line of output is every source's reading or error.
"""

import json
import sys
from pathlib import Path

import msgspec

from headroom.core.snapshot import Snapshot
from headroom.sources.base import SourceError
from headroom.sources.nvidia.source import NvidiaSource


def read_all(source, snapshot):
    try:
        reading = source.read(snapshot)
    except SourceError as error:
        return {source.name: {"error": str(error)}}
    view = {
        "error": None,
        "pools": {pool.id.name: msgspec.to_builtins(pool) for pool in reading.pools},
        "holdings": [[held.pool.name, held.pid, held.size] for held in reading.holdings],
        "notes": " ".join(reading.notes),
        "pynvml": "pynvml" in sys.modules,
    }
    views = {source.name: view}
    for child in reading.children:
        views |= read_all(child, snapshot)
    return views


if __name__ == "__main__":
    nvidia = NvidiaSource(Path(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(read_all(nvidia, Snapshot(float(line)))), flush=True)
