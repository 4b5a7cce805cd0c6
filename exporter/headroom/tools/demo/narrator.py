"""Tells what the daemon sees and says while the stage fills."""

import os
import textwrap
import time
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from headroom.analysis.report import Report
from headroom.core.text import printable
from headroom.core.units import format_duration, format_size
from headroom.tools.demo.stage import FILL_SECONDS, Stage

POLL_SECONDS = 0.05
LINE_SECONDS = 3.0
NARROWEST_TEXT = 20
PATIENCE_SECONDS = 10.0  # For the daemon to find the pool, and later to report its failure.


class Narrator:
    def __init__(self, console: Console, stage: Stage, latest: Callable[[], Report]) -> None:
        self._console, self._stage, self._latest = console, stage, latest
        self._started = time.monotonic()
        self._warned_at: float | None = None

    def play(self) -> bool:
        """Fill the stage, and say whether the warning came first."""
        self._wait_until(lambda report: self._stage.pool in report.snapshot.pools)
        self._stage.start_filling()
        self._started = line_due = time.monotonic()
        while (error := self._stage.refusal(POLL_SECONDS)) is None:
            if self._warned_at is None:
                self._tell_alert()
            if time.monotonic() >= line_due:
                line_due = time.monotonic() + LINE_SECONDS
                self._tell_level()
        failed_at = time.monotonic()
        self._say("FAILED", "bold red", f"The writer got [Errno {error}] {os.strerror(error)}.")
        self._tell_failure()
        self._console.print()
        if self._warned_at is None:
            self._console.print("No warning came first. Is this machine overloaded?", style="bold red")
            return False
        lead = f"{failed_at - self._warned_at:.1f} s"
        self._console.print(
            f"headroom warned {lead} before the end of a {FILL_SECONDS:.0f} s fill.", style="bold"
        )
        return True

    def _tell_level(self) -> None:
        report = self._latest()
        if pool := report.snapshot.pools.get(self._stage.pool):
            left = report.assessment.outlooks[pool.id].seconds_left
            forecast = f", runs out in {format_duration(left)}" if left else ""
            self._say(
                f"{pool.used / pool.capacity:.0%} full",
                "",
                f"{format_size(pool.available)} available{forecast}",
            )

    def _tell_alert(self) -> None:
        for episode in self._latest().firing:
            finding = episode.finding
            if finding.pool == self._stage.pool and finding.alert.severity == "critical":
                self._warned_at = time.monotonic()
                advice = (f"- {remedy}" for remedy in finding.advice)
                self._say("ALERT", "bold yellow", f"{finding.alert.name}: {finding.description}", *advice)
                return

    def _tell_failure(self) -> None:
        pool = self._stage.pool
        self._wait_until(lambda report: any(failure.pool == pool for failure in report.failures.reports))
        for failure in self._latest().failures.reports:
            if failure.pool == pool:
                self._say("REPORT", "bold", failure.summary, *failure.evidence)

    def _wait_until(self, condition: Callable[[Report], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition(self._latest()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _say(self, label: str, style: str, *lines: str) -> None:
        elapsed = f"{time.monotonic() - self._started:4.1f} s"
        margin = Text.assemble((elapsed, "dim"), "  ", (f"{label:9}", style), "  ")
        width = max(NARROWEST_TEXT, self._console.width - len(margin))
        for line in lines:
            for part in textwrap.wrap(printable(line), width, break_on_hyphens=False):
                self._console.print(margin + part, soft_wrap=True)
                margin = Text(" " * len(margin))
