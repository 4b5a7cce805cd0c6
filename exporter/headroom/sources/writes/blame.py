"""Which directory accounts for a pool's latest fall. A wrong name is worse than none."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping

from headroom.sources.volumes.mounts import ancestors

MEMORY_SHARE = 0.05  # Of what was available: how much of the latest fall is accounted for.
NEEDED_SHARE = 1 / 3  # Of that fall, before a directory is named.
MAJORITY = 0.6  # Of all growth seen. Where none has it alone, the directory above several is named.
MAX_SCORES = 512
HEAD_START_SLACK = 1.1  # Files are measured a little after the pool is.


class Blame:
    """Scores directories by their growth, and names the one that explains a pool's fall.

    Scores fade with further fall, not with time, so the answer stands once the writer has stopped.
    """

    def __init__(self, available: int) -> None:
        self.directory: str | None = None
        self.grown = 0
        self.explained = False
        self._available = available
        self._memory = max(available * MEMORY_SHARE, 1)
        self._fall = self._expected = 0.0
        self._unexplained = 0
        self._scores: dict[str, float] = {}
        self._top = available
        self._totals: dict[str, float] = {}  # Growth since the pool was at its top. These do not fade.

    def count_from(self, top: int, available: int, head_starts: Mapping[str, int]) -> None:
        """Say what was available before the fall, and what new suspects had in fresh files when found.

        Files that hold more than the whole fall are older than it, so only their later growth counts.
        """
        if top != self._top:
            self._top, self._totals = top, {}
        for path, size in head_starts.items():
            if self._totals.get(path, 0) < size <= (top - available) * HEAD_START_SLACK:
                self._totals[path] = size

    def update(self, available: int, growth: Mapping[str, int], expected: float) -> None:
        """`expected` is the fall at the rate that began the search. Without it, a log would account for
        all of the little that falls while the real writer pauses."""
        fall, self._available = self._available - available, available
        self._memory = max(self._memory, available * MEMORY_SHARE)
        kept = math.exp(-abs(fall) / self._memory)
        self._fall = max(self._fall * kept + fall, 0)
        self._expected = min(self._expected * kept + expected, self._memory)
        scores = {
            path: self._scores.get(path, 0) * kept + growth.get(path, 0) for path in {*self._scores, *growth}
        }
        self._scores = _fold({path: score for path, score in scores.items() if score > 0})
        for path, grown in growth.items():
            self._totals[path] = self._totals.get(path, 0) + grown
        self._totals = _fold({path: total for path, total in self._totals.items() if total > 0})

        directory, score = _busiest(self._scores)
        self.explained = self._fall > 0 and score >= max(self._fall, self._expected) * NEEDED_SHARE
        if self.explained and directory:
            total = sum(total for path, total in self._totals.items() if directory in ancestors(path))
            self.grown = round(max(score, min(total, self._top - available)))
            self.directory, self._unexplained = directory, 0
        else:
            self._unexplained += abs(fall)
            if self._unexplained > 2 * self._memory:
                self.directory = None


def _fold(scores: dict[str, float]) -> dict[str, float]:
    """Keep the count bounded by crediting the least to the directories above them."""
    while len(scores) > MAX_SCORES:
        for path in sorted(scores, key=scores.__getitem__)[: len(scores) // 2]:
            score, parent = scores.pop(path), os.path.dirname(path)
            scores[parent] = scores.get(parent, 0) + score
    return scores


def _busiest(scores: Mapping[str, float]) -> tuple[str | None, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for path, score in scores.items():
        for above in ancestors(path):
            totals[above] += score
    if not totals:
        return None, 0
    directory = max((path for path, total in totals.items() if total >= totals["/"] * MAJORITY), key=len)
    largest = max(scores, key=scores.__getitem__)
    # Of two unrelated writers, the larger says more than the directory that they have in common.
    is_sibling = os.path.dirname(largest) == directory != "/"
    if not is_sibling and scores[largest] >= totals["/"] * NEEDED_SHARE and largest.startswith(directory):
        return largest, scores[largest]
    return directory, totals[directory]
