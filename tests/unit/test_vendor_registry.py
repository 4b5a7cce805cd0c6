import json
import subprocess
import sys

ZENITH = '''
"""Zenith: one device, whose memory is in sysfs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from headroom.core.check_result import Result, some
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.vendor import MachineView, Vendor, none_found


class ZenithSource(Source):
    name = "zenith"

    def __init__(self, sys_root: Path) -> None:
        self._folder = sys_root / "class/zenith/0"

    def read(self, latest: Snapshot) -> Reading:
        if not self._folder.exists():
            return Reading()
        total, used = (int((self._folder / name).read_text()) for name in ("total", "used"))
        return Reading(pools=[Pool(PoolId("gpu", "zenith0"), total, used, total - used, device_numbers=(0,))])


def check_zenith(view: MachineView) -> Iterator[Result]:
    if errors := view.errors("zenith"):
        yield view.gap(errors[0], "sysfs")
    elif pools := [name for name in view.pools("gpu") if name.startswith("zenith")]:
        yield Result("ok", f"GPU {some(pools)}")
    else:
        yield none_found(view, "accelerator from Zenith")


VENDOR = Vendor(
    recipe=lambda config, workers_proc: partial(ZenithSource, config.paths.sys), check=check_zenith
)
'''
WITH_A_NEW_FOLDER = """
import json, sys
from pathlib import Path
from headroom import sources
from headroom.core import vendors
sources.__path__.append(sys.argv[1])
vendors.VENDOR_NAMES += ("zenith",)

from headroom.config.schema import Config, Paths
from headroom.tools.doctor.examine import examine

report = examine(Config(paths=Paths(sys=Path(sys.argv[1]))), "shell", ["zenith"])
print(json.dumps([[check.subject, check.state, check.text] for check in report.checks]))
"""


def test_one_folder_and_one_name_add_a_vendor(tmp_path):
    files = {
        "zenith/__init__.py": "",
        "zenith/vendor.py": ZENITH,
        "class/zenith/0/total": "1000",
        "class/zenith/0/used": "400",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    [[subject, state, text]] = json.loads(
        subprocess.check_output([sys.executable, "-c", WITH_A_NEW_FOLDER, tmp_path])
    )

    assert (subject, state, text) == ("zenith", "ok", "GPU zenith0")
