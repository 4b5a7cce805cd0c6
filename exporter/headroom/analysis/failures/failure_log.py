"""Keeps the latest failure reports, and merges the signs of one failure so that it counts once."""

from dataclasses import replace
from typing import get_args

from headroom.analysis.failures.report import Failure
from headroom.core.pools import Cause, PoolId

MAX_REPORTS = 8
MAX_EVIDENCE = 6
SAME_EVENT_SECONDS = 0.9  # One traceback has many lines. Just under the usual interval, which jitters.
SAME_REPORT_SECONDS = 60.0  # Repeats this close together share one report.
LOG_DELAY_SECONDS = 10.0  # A kill or a full volume also shows in the log, within this time.


class FailureLog:
    """The latest failure reports, and how often each cause has occurred."""

    def __init__(self) -> None:
        self.reports: list[Failure] = []  # Oldest first.
        self.totals: dict[Cause, int] = dict.fromkeys(get_args(Cause), 0)
        self.latest: dict[tuple[Cause, PoolId | None], tuple[float, Failure]] = {}  # With when it counted.

    def add(self, new: Failure, now: float) -> tuple[Failure | None, bool]:
        """Record a failure, or merge it into the report of the same event.

        Return the report if it is new or improved, and whether the failure was one more occurrence.
        """
        if foretold := next((old for old in self.reports if _is_same_eviction(old, new)), None):
            self.reports.remove(foretold)
            self.keep(new)
            self.count(new, foretold.certainty == "possible", now)
            return new, False
        known = next((old for old in reversed(self.reports) if _belong_together(old, new)), None)
        if known is None:
            self.keep(new)
            self.count(new, new.count, now)
            return new, True
        again = known.basis == new.basis and new.time - known.last_time >= SAME_EVENT_SECONDS
        better = new.basis != "log" or (
            known.basis == "log" and new.certainty == "certain" != known.certainty
        )
        best, other = (new, known) if better else (known, new)
        merged = replace(
            best,
            time=known.time,
            last_time=new.time if again else known.last_time,
            count=known.count + again,
            evidence=(best.evidence + other.evidence[:1])[:MAX_EVIDENCE]
            if best.basis != other.basis and not set(other.evidence) & set(best.evidence)
            else best.evidence,
        )
        self.reports.remove(known)
        self.latest = {key: entry for key, entry in self.latest.items() if entry[1] is not known}
        self.keep(merged)
        self.count(merged, again, now)
        return merged if better else None, again

    def correct(self, old: Failure, new: Failure, now: float) -> None:
        """Put a surer report of one failure in the place of `old`, and count it if `old` was not."""
        self.reports = [report for report in self.reports if report is not old]
        self.latest = {key: entry for key, entry in self.latest.items() if entry[1] is not old}
        self.keep(new)
        self.count(new, old.certainty == "possible", now)

    def keep(self, failure: Failure) -> None:
        """Store a report without counting it, and drop an old one if there are too many."""
        self.reports.append(failure)
        if len(self.reports) > MAX_REPORTS:
            # Reports that are only possible are dropped first.
            self.reports.remove(min(self.reports[:-1], key=lambda old: old.certainty != "possible"))

    def count(self, failure: Failure, occurrences: int, now: float) -> None:
        """Add to the total of a failure's cause, unless the failure is only possible."""
        if failure.certainty != "possible":
            self.totals[failure.cause] += occurrences
            self.latest[failure.cause, failure.pool] = now, failure


def _is_same_eviction(old: Failure, new: Failure) -> bool:
    """An eviction is reported when it becomes due, and again when it has happened."""
    same = (old.time, old.pool, old.pod) == (new.time, new.pool, new.pod)
    return old.basis == new.basis == "kubelet" and same and not old.previous_run


def _belong_together(old: Failure, new: Failure) -> bool:
    if (
        old.previous_run
        or "possible" in (old.certainty, new.certainty)
        or "log" not in (old.basis, new.basis)
    ):
        return False
    apart = new.time - old.last_time
    # A full /dev/shm also gives ENOSPC.
    related = old.cause == new.cause or {old.cause, new.cause} == {"shm", "enospc"}
    if old.basis == new.basis:
        return old.cause == new.cause and apart <= SAME_REPORT_SECONDS
    return related and apart <= LOG_DELAY_SECONDS
