"""Parses and counts every input's lines, leaving the interpreter free at least half of the time."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headroom.core.facts.requests import EndpointTraffic, IntakeCounts
from headroom.core.units import KIB
from headroom.middleware import PROBE_MARK
from headroom.traffic.formats import Parser, parse_known
from headroom.traffic.own_probes import ProbeLogMatcher
from headroom.traffic.record import NoRequestSizeError, Record
from headroom.traffic.totals import TrafficTotals

MAX_LINE_LENGTH = 64 * KIB
SLICE_LINES = 250  # About a millisecond of work.
MAX_CREDIT_SECONDS = 0.004
MAX_UNREADABLE_LINES = 200  # This many in a row, after good lines, mean that the format has changed.
MAX_UNREADABLE_FIRST_LINES = 20  # A server's start-up messages may come before its first request.

_REPORTED_DROPS = re.compile(r'"headroom_dropped":(\d{1,12})\}$')
_UNKNOWN_FORMAT = (
    "its lines are in no format that headroom knows, or not in the one given; set requests.log_format to the "
    "server's own format string"
)

# Takes a datagram and a way to label its paths, and returns whether it could be read.
ReportReceiver = Callable[[bytes, Callable[[str], str]], bool]


@dataclass(slots=True)
class IntakeInput:
    """One input's counts, and whether its lines can be read. Only that input's thread writes to it."""

    source: str
    counted: int = 0
    unreadable: int = 0
    dropped: int = 0
    unreadable_run: int = 0
    advice: str | None = None  # From the current run of unreadable lines.

    @property
    def problem(self) -> str | None:
        """Why this input gives no sizes, if that is so."""
        allowed_lines = (
            MAX_UNREADABLE_LINES if self.counted else 1 if self.advice else MAX_UNREADABLE_FIRST_LINES
        )
        return (self.advice or _UNKNOWN_FORMAT) if self.unreadable_run >= allowed_lines else None

    def counts(self) -> IntakeCounts:
        return IntakeCounts(self.source, self.counted, self.unreadable, self.dropped)


class RequestIntake:
    """Parses every input's log lines into one set of totals, leaving out headroom's own probes."""

    def __init__(self, tally: TrafficTotals, parse_given: Parser | None = None) -> None:
        self.echoes = ProbeLogMatcher()
        self._totals = tally
        self._parse_given = parse_given
        self._totals_lock = threading.Lock()
        self._parse_lock = threading.Lock()
        self._sleep_owed_seconds = 0.0

    def pour(self, inlet: IntakeInput, lines: Sequence[str]) -> None:
        """Parse and count lines, sleeping after each slice for as long as it took.

        A thread that never sleeps makes every other wait 5 ms for the GIL after each system call, and a
        sample makes hundreds. Inputs take turns, so that together they hold the GIL at most half of the time.
        """
        for start in range(0, len(lines), SLICE_LINES):
            with self._parse_lock:
                began = time.thread_time()
                records = self._parse(inlet, lines[start : start + SLICE_LINES], self.echoes)
                with self._totals_lock:
                    self._totals.add(records, inlet.source, time.monotonic())
                inlet.counted += len(records)
                self._sleep_off(time.thread_time() - began)

    def pour_reports(self, inlet: IntakeInput, datagrams: Sequence[bytes], receive: ReportReceiver) -> None:
        """Hand on the middleware's memory reports, resting as `pour` does."""
        for datagram in datagrams:
            with self._parse_lock:
                began = time.thread_time()
                with self._totals_lock:
                    inlet.unreadable += not receive(datagram, self._totals.label_of)
                self._sleep_off(time.thread_time() - began)

    def _sleep_off(self, worked: float) -> None:
        self._sleep_owed_seconds += worked
        if self._sleep_owed_seconds > 0:
            began = time.monotonic()
            time.sleep(self._sleep_owed_seconds)
            # A busy machine wakes a thread late, and that was rest too.
            self._sleep_owed_seconds = max(
                -MAX_CREDIT_SECONDS, self._sleep_owed_seconds - (time.monotonic() - began)
            )

    def summary(self) -> list[EndpointTraffic]:
        with self._totals_lock:
            return self._totals.summary(time.monotonic())

    def forget_limits(self) -> None:
        with self._totals_lock:
            self._totals.forget_limits()

    def advice_on(self, lines: Sequence[str]) -> str | None:
        """How to fix the log's format if these lines hold no request sizes. They are not counted."""
        trial = IntakeInput("")
        self._parse(trial, lines, ProbeLogMatcher())
        return trial.advice

    def _parse(
        self, intake_input: IntakeInput, lines: Sequence[str], own_probes: ProbeLogMatcher
    ) -> list[Record]:
        records = []
        given = self._parse_given
        for raw in lines:
            line = raw.strip()
            if not line or ("headroom" in line and _is_own_probe(intake_input, line)):
                continue
            record = None
            try:
                if len(line) <= MAX_LINE_LENGTH:
                    record = (given and given(line)) or parse_known(line)
            except NoRequestSizeError as error:
                intake_input.advice = _UNKNOWN_FORMAT if given else str(error)
            if record:
                if not (own_probes.expected and own_probes.claim(line, record)):
                    records.append(record)
                intake_input.unreadable_run, intake_input.advice = 0, None
            else:
                intake_input.unreadable += 1
                intake_input.unreadable_run += 1
        return records


def _is_own_probe(intake_input: IntakeInput, line: str) -> bool:
    """Whether a probe caused this line. Also counts any dropped datagrams that the line reports."""
    if reported := _REPORTED_DROPS.search(line):
        intake_input.dropped += int(reported[1])
    return PROBE_MARK in line
