"""Runs the failure analysis, and sends its reports to the log, the store and the termination log."""

import logging
import os
import signal
from collections.abc import Mapping
from pathlib import Path

from headroom.analysis.failures.analysis import FailureAnalysis, FailureView
from headroom.analysis.failures.kills import describe_exit
from headroom.analysis.failures.text import report_lines, termination_message
from headroom.analysis.growth.diagnosis import Growth
from headroom.config.failures import Failures
from headroom.core.facts.command import WrappedCommand
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE
from headroom.storage.background import BackgroundWriter
from headroom.storage.failures import FailureStore

log = logging.getLogger(__name__)


class FailureReporter:
    """Logs and stores failure reports. The constructor waits up to two seconds for the stored ones."""

    def __init__(self, settings: Failures, state_dir: Path | None) -> None:
        self.view = FailureView()
        self._store = FailureStore(state_dir) if state_dir else None
        self._analysis = FailureAnalysis(settings.readiness, self._store.load() if self._store else None)
        self._termination_log = settings.termination_log
        self._writer = BackgroundWriter()  # The termination log is on a disk of its own.
        self._termination_subject = f"the report to {settings.termination_log}"

    def update(
        self,
        snapshot: Snapshot,
        *,
        needs: Mapping[PoolId, int],
        final: bool,
        wall_offset: float,
        shortages: Mapping[PoolId, tuple[str, ...]] | None = None,
        growth: Mapping[PoolId, Growth] | None = None,
    ) -> list[Finding]:
        """Analyse one snapshot, log and store any new report, and return the findings."""
        self.view, findings = self._analysis.update(snapshot, needs, final, shortages, growth)
        if self._store:
            self._store.save(self.view.reports, self._analysis.last_minute(snapshot.time), stopped=final)
        if any(not failure.previous_run for failure in self.view.news):
            self._write_termination_log(wall_offset)
        for failure in self.view.news:
            level = logging.WARNING if failure.certainty == "possible" else logging.ERROR
            for line in report_lines(failure.on_wall_clock(wall_offset)):
                log.log(level, "%s", line, extra={"fields": {"headroom_failure": failure.cause}})
        if final:
            self._note_unexplained_exit(snapshot)
        return findings

    def close(self) -> None:
        self._writer.wait(self._termination_subject)
        if self._store:
            self._store.close()

    def _note_unexplained_exit(self, snapshot: Snapshot) -> None:
        """Log that the command failed with nothing run out, so that nobody hunts for an OOM."""
        if any(not f.previous_run and snapshot.time - f.last_time < MINUTE for f in self.view.reports):
            return
        for command in snapshot.facts_of(WrappedCommand):
            if command.returncode and command.returncode not in (-signal.SIGTERM, -signal.SIGINT):
                how = describe_exit(command.returncode)
                log.info("the command %s, with no sign that anything watched had run out", how)

    def _write_termination_log(self, wall_offset: float) -> None:
        """Write the worst report now, since a kill would skip any write at exit."""
        if path := self._termination_log:
            own = [failure for failure in self.view.reports if not failure.previous_run]
            worst = min(own, key=lambda f: (f.cause == "payload_too_large", f.certainty == "possible"))
            message = termination_message(worst.on_wall_clock(wall_offset))
            self._writer.submit(self._termination_subject, lambda: _overwrite(path, message))


def _overwrite(path: Path, data: bytes) -> None:
    """In place, since the kubelet mounts the file itself; its blocks are kept, in case the disk is full."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(data)
        file.truncate()
