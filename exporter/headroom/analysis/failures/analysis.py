"""Turns each snapshot into failure reports, failure counts, readiness and findings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from headroom.alerts.catalogue.failures import FIRING_SECONDS, PAYLOAD_ERROR_LOGGED, RAN_OUT
from headroom.analysis.failures.counts import CountWatch
from headroom.analysis.failures.crash_loop import CrashLoopWatch
from headroom.analysis.failures.evictions import EvictionWatch
from headroom.analysis.failures.failure_log import FailureLog
from headroom.analysis.failures.growth import with_growth
from headroom.analysis.failures.kills import KillWatch
from headroom.analysis.failures.lines import LineWatch
from headroom.analysis.failures.previous_run import LastMinute, PreviousRun, explain_end
from headroom.analysis.failures.readiness import ReadinessWatch, Verdict
from headroom.analysis.failures.recovery import RecoveryWatch
from headroom.analysis.failures.report import Failure
from headroom.analysis.failures.terminations import TerminationWatch
from headroom.analysis.failures.trail import RecentSamples, was_tight
from headroom.analysis.failures.volumes import VolumeWatch
from headroom.analysis.growth.diagnosis import Growth
from headroom.config.failures import Readiness
from headroom.core.findings import Finding
from headroom.core.pools import Cause, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, MINUTE

STALE_SECONDS = HOUR  # A previous run's failure older than this is shown, and pages nobody.


@dataclass(frozen=True, slots=True)
class FailureView:
    """The failure reports, counts and readiness that outputs show."""

    reports: tuple[Failure, ...] = ()  # Newest first.
    totals: Mapping[Cause, int] = field(default_factory=lambda: FailureLog().totals)
    last_times: Mapping[tuple[Cause, PoolId | None], float] = field(default_factory=dict)
    readiness: Verdict = field(default_factory=Verdict)
    news: tuple[Failure, ...] = ()  # The reports that this snapshot began or improved.
    recovered: frozenset[tuple[Cause, PoolId | None]] = frozenset()  # Those of `last_times` that are mended.
    looping: frozenset[tuple[Cause, PoolId | None]] = frozenset()  # Those that are of a crash loop.


class FailureAnalysis:
    """Merges OOM kills, full volumes and logged errors into one report for each failure."""

    def __init__(self, readiness: Readiness, previous: PreviousRun | None = None) -> None:
        self._recent = RecentSamples()
        self._kills = KillWatch(self._recent)
        self._terminations = TerminationWatch(self._recent)
        self._volumes = VolumeWatch(self._recent)
        self._counts = CountWatch(self._recent)
        self._evictions = EvictionWatch(self._recent)
        self._crash_loops = CrashLoopWatch()
        self._lines = LineWatch(self._recent)
        self._log = FailureLog()
        self._readiness = ReadinessWatch(readiness)
        self._recovery = RecoveryWatch()
        self._previous = previous

    def update(
        self,
        snapshot: Snapshot,
        needs: Mapping[PoolId, int] | None = None,
        final: bool = False,
        shortages: Mapping[PoolId, tuple[str, ...]] | None = None,
        growth: Mapping[PoolId, Growth] | None = None,
    ) -> tuple[FailureView, list[Finding]]:
        """Detect this snapshot's failures, and return the current reports and findings.

        `needs` is the most that the model may take of each pool. With `final`, a kill is reported at once,
        without waiting for its victim to exit. `shortages` and the recent `growth` are as in `Assessment`.
        """
        now = snapshot.time
        self._recent.update(snapshot)
        news = list(self._restore_previous_run(snapshot))
        kills = self._kills.update(snapshot, needs or {}, final)
        for failure in (
            *kills,
            *self._volumes.update(snapshot),
            *self._counts.update(snapshot),
            *self._evictions.update(snapshot, final),
            *self._lines.update(snapshot, shortages or {}),
        ):
            report, is_occurrence = self._log.add(with_growth(failure, growth or {}), now)
            if report:
                news.append(report)
            if self._is_anothers_to_alert_on(failure):
                self._log.latest.pop((failure.cause, failure.pool), None)
            if is_occurrence:
                self._readiness.count(failure)
        news += self._add_terminations(snapshot, kills, final)
        log = self._log
        log.latest = {key: entry for key, entry in log.latest.items() if now - entry[0] < STALE_SECONDS}
        self._recovery.update(snapshot, log.latest, log.reports)
        self._crash_loops.update(snapshot, log.latest, log.reports)
        view = FailureView(
            tuple(reversed(log.reports)),
            dict(log.totals),
            {key: time for key, (time, _) in log.latest.items()},
            self._readiness.verdict,
            tuple(news),
            self._recovery.recovered,
            self._crash_loops.looping,
        )
        return view, list(self._findings(snapshot))

    def last_minute(self, now: float) -> LastMinute:
        """What the next run needs in order to explain a sudden end of this one."""
        memory = tuple(self._recent.usages("host", "cgroup"))
        return LastMinute(now, memory, tuple(self._kills.explained.items()))

    def _add_terminations(self, snapshot: Snapshot, kills: list[Failure], final: bool) -> Iterator[Failure]:
        for corrected, failure in self._terminations.update(snapshot, kills, final):
            if corrected:
                self._log.correct(corrected, failure, snapshot.time)
            else:
                self._log.keep(failure)
                self._log.count(failure, 1, snapshot.time)
            if self._is_anothers_to_alert_on(failure):
                self._log.latest.pop((failure.cause, failure.pool), None)
            yield failure

    def _is_anothers_to_alert_on(self, failure: Failure) -> bool:
        """A sidecar and the DaemonSet see the same kills and the same disk, but not the same logs."""
        pool = self._recent.last_reading(failure.pool)
        if not pool or failure.basis == "log":
            return False
        if pool.alerted_by == "sidecar" and failure.basis == "kernel":
            # A container's counter goes with it, so a sidecar is sure only if it saw memory run low.
            return bool(failure.usage and was_tight(failure.usage))
        return pool.alerted_by in ("daemonset", "sidecar")

    def _restore_previous_run(self, snapshot: Snapshot) -> Iterator[Failure]:
        """On the first call, load the previous run's reports, and yield those to be logged now."""
        previous, self._previous = self._previous, None
        if previous is None:
            return
        unreported = [failure for failure in previous.failures if not failure.previous_run]
        for failure in previous.failures:
            self._log.keep(replace(failure, previous_run=True))
        last = previous.last_minute
        if last and (end := explain_end(last, previous.same_boot, snapshot)):
            self._log.keep(end)
            unreported.append(end)
        for failure in unreported:
            report = replace(failure, previous_run=True)
            # One from the run's last minute may never have been scraped, so it counts again here.
            unscraped = previous.ended - failure.last_time <= MINUTE
            if unscraped and snapshot.time - failure.last_time < STALE_SECONDS:
                self._log.count(report, 1, snapshot.time)
            yield report

    def _findings(self, snapshot: Snapshot) -> Iterator[Finding]:
        for key, (time, failure) in self._log.latest.items():
            alert = PAYLOAD_ERROR_LOGGED if failure.cause == "payload_too_large" else RAN_OUT
            is_looping = key in self._crash_loops.looping
            if is_looping or (
                snapshot.time - time < FIRING_SECONDS - alert.linger_seconds
                and key not in self._recovery.recovered
            ):
                when = "Before headroom last started: " if failure.previous_run else ""
                description = f"{when}{failure.summary} The diagnosis is {failure.certainty}."
                description += (
                    " It was killed shortly before, too: it is in a crash loop." if is_looping else ""
                )
                yield Finding(
                    alert,
                    description + self._recovery.remark(key, snapshot),
                    failure.remedies,
                    failure.pool,
                    labels=(("cause", failure.cause),),
                    failed_at=failure.last_time,
                    diagnosis="" if failure.basis == "log" else description,  # Lines differ in their figures.
                )
