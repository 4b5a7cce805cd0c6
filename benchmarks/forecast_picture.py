"""Draws the picture in docs/internals/forecasting.md, by replaying a generated leak under garbage collection.

python benchmarks/forecast_picture.py
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

GIB = 2**30
START = 1_735_689_600
PICTURE = Path(__file__).parent.parent / "docs/images/forecast.svg"


def used_gib(seconds: int) -> float:
    """A load that fits, three healthy hours, then a leak."""
    load = 8 * min(1, seconds / 600)
    garbage = 2.5 * (seconds % 1200) / 1200
    leak = 0.8 * max(0, seconds / 3600 - 3)
    return 1 + load + garbage + leak


def main() -> None:
    noise = random.Random(1)
    rows = ["time,used,capacity"]
    for seconds in range(0, 86400, 15):
        used = min(16, used_gib(seconds) + noise.gauss(0, 0.03))
        rows.append(f"{START + seconds},{int(used * GIB)},{16 * GIB}")
        if used == 16:
            break
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "leak.csv").write_text("\n".join(rows))
        command = [sys.executable, "-m", "headroom", "replay", "leak.csv", "--svg", str(PICTURE.resolve())]
        subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    main()
