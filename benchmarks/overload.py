"""Every heavy load at once, and then ten times each: what the daemon peaks at, and how stale it gets.

    sudo python benchmarks/overload.py [--guest] [--seconds 60] [FACTOR ...]

Exits with 1 if the daemon passes its budget. With --guest, it runs in QEMU under the sidecar's memory limit,
where emulation makes times meaningless. Ten times takes about 10 GiB of the host's memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from rigs.overload_guest import overload_in_guest  # noqa: E402
from rigs.overload_inputs import Sizes, write_inputs  # noqa: E402

MEMORY_BUDGET = {"peak_mib": 64, "secrets_repeated": 0}
# A slow scrape could hide a stale sample. 10 s is Prometheus's default timeout.
TIME_BUDGET = {
    "sample_age_seconds": 2,
    "scrape_seconds": 10,
    "failed_scrapes": 0,
    "deleted_held_seconds": 2,
    "error_seen_after_seconds": 2,
}
OWN_NAMESPACES = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def measure(factor, seconds, in_guest):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=90%,nr_inodes=0", "tmpfs", folder], check=True)
        try:
            write_inputs(folder / "inputs", Sizes().times(factor))
            if in_guest:
                return overload_in_guest(folder, folder / "inputs", factor, seconds)
            arguments = map(str, (folder / "inputs", folder / "work", factor, seconds))
            command = [sys.executable, "-m", "rigs.overload", *arguments]
            return json.loads(subprocess.check_output(command, cwd=TESTS))
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def report(result, budget, seconds):
    """Print the figures, and return whether all are within the budget."""
    loads, done, down = result.pop("loads"), result.pop("done"), result.pop("down")
    over = {name for name, most in budget.items() if result[name] is None or result[name] > most}
    for name, value in result.items():
        limit = f"  ({'OVER' if name in over else 'within'} {budget[name]})" if name in budget else ""
        print(f"  {name:26}{'never' if value is None else round(value, 2):>8}{limit}")
    print("  driven, a second:", ", ".join(f"{count / seconds:,.0f} {name}" for name, count in done.items()))
    print(f"  models read: {sum(not load.get('problem') for load in loads)}")
    for problem in sorted({load["problem"] for load in loads if load.get("problem")} | {*down.values()}):
        print(f"  unknown: {problem}")
    return not over


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("factors", nargs="*", type=float, default=[1, 10])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--guest", action="store_true")
    args = parser.parse_args()
    if os.getpid() != 1:
        return subprocess.call([*OWN_NAMESPACES, sys.executable, "-u", *sys.argv])
    budget = MEMORY_BUDGET | ({"oom_kills": 0} if args.guest else TIME_BUDGET)
    passed = True
    for factor in args.factors:
        print(f"× {factor:g}: {Sizes().times(factor)}")
        passed &= report(measure(factor, args.seconds, args.guest), budget, args.seconds)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
