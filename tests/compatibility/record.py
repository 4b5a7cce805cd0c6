"""Wrote `released/`, from commit d23c93a. Never run it on a later one: the tests would then hold nothing.

PYTHONPATH=tests RELEASE/.venv/bin/python tests/compatibility/record.py
"""

import gzip
import json
import re
import tempfile
import time
import typing
from pathlib import Path

import msgspec

from compatibility import observe
from compatibility.machine import RELEASED, STORED_FILES, Machine
from headroom.config.load import FLAGS
from headroom.config.schema import Config
from rigs.daemon import headroom


def settings(section, prefix=""):
    for field in msgspec.structs.fields(section):
        kind, key = field.type, prefix + field.name
        if typing.get_origin(kind) is tuple and hasattr(typing.get_args(kind)[0], "__struct_fields__"):
            yield key
            yield from settings(typing.get_args(kind)[0], f"{key}[].")
        else:
            yield from settings(kind, f"{key}.") if hasattr(kind, "__struct_fields__") else [key]


def commands(*parent):
    for name in re.findall(r"^    ([a-z-]+)\b", headroom(*parent, "--help").stdout, re.MULTILINE):
        yield " ".join(["headroom", *parent, name])


def trouble(machine, seconds):
    for _ in range(seconds * 10):
        machine.make_trouble()
        time.sleep(0.1)
        yield


def record_inventory(machine):
    keys = sorted(settings(Config))
    names = [key for key in keys if "[" not in key] + [flag.attribute for flag in FLAGS]
    variables = {"HEADROOM_" + name.upper().replace(".", "_") for name in names}
    read = observe.variables_that_are_read(variables)
    print("Any text is valid for:", sorted(variables - read))
    inventory = {
        "commands": ["headroom", *commands(), *commands("export")],
        "settings": keys,
        "variables": read,
    }
    inventory["flags"] = observe.flags(inventory["commands"])
    inventory["command_outputs"] = observe.command_outputs(machine)
    daemon = machine.serve(machine.full_config())
    seen = set().union(*(observe.daemon_outputs(machine, daemon) for _ in trouble(machine, 10)))
    # Whether a source has a note depends on the moment.
    return inventory | {"daemon_outputs": {line for line in seen if "notes[]" not in line}}


def record_stored_files(machine):
    daemon = machine.serve_with_state()
    list(trouble(machine, 7))
    daemon.process.kill()
    daemon.process.wait()
    killed_at = time.time()
    for name in STORED_FILES:  # Two of them are 512 KiB, nearly all zeros.
        (RELEASED / f"{name}.gz").write_bytes(gzip.compress((machine.folder / "state" / name).read_bytes()))
    contents = observe.stored_contents(machine.reopen_stored_files(killed_at), killed_at)
    return {"killed_at": killed_at, "contents": contents}


if __name__ == "__main__":
    for name, record in (("inventory", record_inventory), ("stored", record_stored_files)):
        with tempfile.TemporaryDirectory() as folder, Machine(Path(folder)) as machine:
            (RELEASED / f"{name}.json").write_text(
                json.dumps(record(machine), indent=1, default=sorted) + "\n"
            )
