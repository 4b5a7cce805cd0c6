"""Prints the daemon's readings, alert and failure report while the demo's volume fills."""

import os
import textwrap
import time
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from headroom.analysis.report import Report
from headroom.core.text import printable
from headroom.core.units import format_duration, format_size
from headroom.tools.demo.volume import FILL_SECONDS, DemoVolume

POLL_SECONDS = 0.05
LINE_INTERVAL_SECONDS = 3.0
MIN_TEXT_COLUMNS = 20
WAIT_TIMEOUT_SECONDS = 10.0  # For the daemon to find the pool, and later to report its failure.


class Narrator:
    """Starts the demo's writer, and prints a timeline from the daemon's reports."""

    def __init__(self, console: Console, stage: DemoVolume, latest: Callable[[], Report]) -> None:
        self._console, self._volume, self._latest = console, stage, latest
        self._started = time.monotonic()
        self._warned_at: float | None = None

    def play(self) -> bool:
        """Fill the volume, and return whether the alert fired before the write failed."""
        self._wait_until(lambda report: self._volume.pool in report.snapshot.pools)
        self._volume.start_filling()
        self._started = line_due = time.monotonic()
        while (error := self._volume.refusal(POLL_SECONDS)) is None:
            if self._warned_at is None:
                self._print_alert()
            if time.monotonic() >= line_due:
                line_due = time.monotonic() + LINE_INTERVAL_SECONDS
                self._print_usage()
        failed_at = time.monotonic()
        self._print_event("FAILED", "bold red", f"The writer got [Errno {error}] {os.strerror(error)}.")
        self._print_failure()
        self._console.print()
        if self._warned_at is None:
            self._console.print("No warning came first. Is this machine overloaded?", style="bold red")
            return False
        lead = f"{failed_at - self._warned_at:.1f} s"
        self._console.print(
            f"headroom warned {lead} before the end of a {FILL_SECONDS:.0f} s fill.", style="bold"
        )
        return True

    def _print_usage(self) -> None:
        report = self._latest()
        if pool := report.snapshot.pools.get(self._volume.pool):
            left = report.assessment.outlooks[pool.id].seconds_left
            forecast = f", runs out in {format_duration(left)}" if left else ""
            self._print_event(
                f"{pool.used / pool.capacity:.0%} full",
                "",
                f"{format_size(pool.available)} available{forecast}",
            )

    def _print_alert(self) -> None:
        for episode in self._latest().firing:
            finding = episode.finding
            if finding.pool == self._volume.pool and finding.alert.severity == "critical":
                self._warned_at = time.monotonic()
                advice = (f"- {remedy}" for remedy in finding.advice)
                self._print_event(
                    "ALERT", "bold yellow", f"{finding.alert.name}: {finding.description}", *advice
                )
                return

    def _print_failure(self) -> None:
        pool = self._volume.pool
        self._wait_until(lambda report: any(failure.pool == pool for failure in report.failures.reports))
        for failure in self._latest().failures.reports:
            if failure.pool == pool:
                self._print_event("REPORT", "bold", failure.summary, *failure.evidence)

    def _wait_until(self, condition: Callable[[Report], bool]) -> None:
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not condition(self._latest()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _print_event(self, label: str, style: str, *lines: str) -> None:
        elapsed = f"{time.monotonic() - self._started:4.1f} s"
        margin = Text.assemble((elapsed, "dim"), "  ", (f"{label:9}", style), "  ")
        width = max(MIN_TEXT_COLUMNS, self._console.width - len(margin))
        for line in lines:
            for part in textwrap.wrap(printable(line), width, break_on_hyphens=False):
                self._console.print(margin + part, soft_wrap=True)
                margin = Text(" " * len(margin))
