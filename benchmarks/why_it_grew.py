"""What the daemon says of real servers that leak, fragment their heap, fill a cache or get busier.

    python benchmarks/why_it_grew.py [--first-seed N] [--seeds N] [--at-once N] [KIND...]

Each batch takes about three minutes. It exits with 1 if any cause or endpoint was wrong.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rigs import growing

SECONDS = 150


def outcomes(scenes, at_once):
    for start in range(0, len(scenes), at_once):
        with tempfile.TemporaryDirectory() as folder:
            for outcome in growing.run(scenes[start : start + at_once], Path(folder)):
                if outcome.mistakes or (outcome.named_at is None and growing.TRUE_CAUSES[outcome.scene.kind]):
                    print(f"{outcome.scene.name}: {outcome.mistakes or 'never named'}", file=sys.stderr)
                yield outcome


def row(kind, runs):
    named = [run.named_at for run in runs if run.named_at is not None]
    taken = f"{statistics.median(named):.0%}, {max(named):.0%}" if named else ""
    blamed, wrong = sum(run.blamed for run in runs), sum(bool(run.mistakes) for run in runs)
    return f"| {kind} | {len(runs)} | {len(named)} | {taken} | {blamed} | {wrong} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(growing.TRUE_CAUSES))
    parser.add_argument("--first-seed", type=int, default=100, help="those under 100 were tuned on")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--at-once", type=int, default=40, help="servers, of up to 200 MiB each")
    args = parser.parse_args()
    kinds = args.kinds or list(growing.TRUE_CAUSES)
    if unknown := set(kinds) - set(growing.TRUE_CAUSES):
        parser.error(f"no such kind: {', '.join(unknown)}")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    found = list(
        outcomes([growing.Scene(kind, seed, SECONDS) for seed in seeds for kind in kinds], args.at_once)
    )
    print("| Kind | Runs | Named in time | Room taken by then: median, worst | Endpoint named | Wrong |")
    for kind in kinds:
        print(row(kind, [outcome for outcome in found if outcome.scene.kind == kind]))
    sys.exit(any(outcome.mistakes for outcome in found))
