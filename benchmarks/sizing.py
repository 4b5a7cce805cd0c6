"""Sizes the first half of each recording, and tries the limit on the second, beside KRR's peak plus 15 %.

    python benchmarks/sizing.py FOLDER...

Each folder holds CSV files of `time,used,capacity`. Every third, by the SHA-256 of its name, is held back.
"""

import csv
import hashlib
import sys
import tempfile
from pathlib import Path

from headroom.tools.replay.options import ReadOptions
from headroom.tools.size.recording import size_file

KRR_FACTOR = 1.15


def limits_and_later_peak(path):
    """headroom's limit, KRR's, and the second half's peak, as shares of the capacity."""
    with path.open() as file:
        header, *rows = csv.reader(file)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as half:
        csv.writer(half).writerows([header, *first])
        half.flush()
        [size] = size_file(half.name, ReadOptions(kind="cgroup"), [], lambda share: None)
    earlier, later = (max(float(row[1]) for row in part) for part in (first, second))
    return [amount / float(rows[0][2]) for amount in (size.limit_bytes, KRR_FACTOR * earlier, later)]


def report(title, results):
    breaches = [sum(result[2] > result[column] for result in results) for column in (0, 1)]
    ours, theirs = (sum(result[column] for result in results) for column in (0, 1))
    print(f"| {title} | {len(results)} | {breaches[0]} | {breaches[1]} | {ours / theirs:.3f} |")


if __name__ == "__main__":
    print("| Recordings | Count | Breached | KRR's | Total of the limits, over KRR's |")
    for folder in map(Path, sys.argv[1:]):
        paths = sorted(folder.glob("*.csv"), key=lambda path: hashlib.sha256(path.name.encode()).hexdigest())
        results = [limits_and_later_peak(path) for path in paths]
        report(folder.name, results)
        report(f"{folder.name}, held back", results[2::3])
