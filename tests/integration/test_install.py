"""What users install runs without the checkout."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_whole_package_and_runs(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = set(archive.namelist())
    source = ROOT / "exporter"
    files = {
        str(p.relative_to(source)) for p in source.rglob("*") if p.is_file() and "__pycache__" not in p.parts
    }
    assert files | {"headroom/dashboards/headroom-fleet.json"} <= packed

    program = "import headroom.cli as c; print(c.__file__); c.main(['status', '--json'])"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path / "site", capture_output=True, text=True
    )

    location, status = done.stdout.splitlines()
    assert location.startswith(str(tmp_path))
    assert json.loads(status)["pools"]
