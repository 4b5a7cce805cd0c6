"""Parses and counts every input's lines, leaving the interpreter free at least half of the time."""

import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.core.facts.requests import EndpointTraffic, IntakeCounts
from headroom.core.units import KIB
from headroom.middleware import PROBE_MARK
from headroom.traffic.echoes import Echoes
from headroom.traffic.formats import Parser, parse_known
from headroom.traffic.record import NoRequestSizeError, Record
from headroom.traffic.totals import TrafficTotals

MAX_LINE_LENGTH = 64 * KIB
SLICE_LINES = 250  # About a millisecond of work.
MAX_CREDIT_SECONDS = 0.004
UNREADABLE_RUN = 200  # This many in a row, after good lines, mean that the format has changed.
FIRST_UNREADABLE_RUN = 20  # A server's start-up messages may come before its first request.

_REPORTED_DROPS = re.compile(r'"headroom_dropped":(\d{1,12})\}$')
_UNKNOWN_FORMAT = (
    "its lines are in no format that headroom knows, or not in the one given; set requests.log_format to the "
    "server's own format string"
)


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
        patience = UNREADABLE_RUN if self.counted else 1 if self.advice else FIRST_UNREADABLE_RUN
        return (self.advice or _UNKNOWN_FORMAT) if self.unreadable_run >= patience else None

    def counts(self) -> IntakeCounts:
        return IntakeCounts(self.source, self.counted, self.unreadable, self.dropped)


class RequestIntake:
    def __init__(self, tally: TrafficTotals, parse_given: Parser | None = None) -> None:
        self.echoes = Echoes()
        self._tally = tally
        self._parse_given = parse_given
        self._tally_lock = threading.Lock()
        self._turn = threading.Lock()
        self._rest_owed = 0.0

    def pour(self, inlet: IntakeInput, lines: Sequence[str]) -> None:
        """Count lines, resting as long as each slice of them took.

        A thread that never rests makes every other wait 5 ms for the interpreter after each system call,
        and a sample makes hundreds. Inputs take turns, so that together they rest no less.
        """
        for start in range(0, len(lines), SLICE_LINES):
            with self._turn:
                began = time.thread_time()
                records = self._parse(inlet, lines[start : start + SLICE_LINES], self.echoes)
                with self._tally_lock:
                    self._tally.add(records, inlet.source, time.monotonic())
                inlet.counted += len(records)
                self._rest(time.thread_time() - began)

    def _rest(self, worked: float) -> None:
        self._rest_owed += worked
        if self._rest_owed > 0:
            began = time.monotonic()
            time.sleep(self._rest_owed)
            # A busy machine wakes a thread late, and that was rest too.
            self._rest_owed = max(-MAX_CREDIT_SECONDS, self._rest_owed - (time.monotonic() - began))

    def summary(self) -> list[EndpointTraffic]:
        with self._tally_lock:
            return self._tally.summary(time.monotonic())

    def forget_limits(self) -> None:
        with self._tally_lock:
            self._tally.forget_limits()

    def advice_on(self, lines: Sequence[str]) -> str | None:
        """What a log that ends in these lines lacks. They are not counted."""
        trial = IntakeInput("")
        self._parse(trial, lines, Echoes())
        return trial.advice

    def _parse(self, inlet: IntakeInput, lines: Sequence[str], echoes: Echoes) -> list[Record]:
        records = []
        given = self._parse_given
        for raw in lines:
            line = raw.strip()
            if not line or ("headroom" in line and _is_our_own(inlet, line)):
                continue
            record = None
            try:
                if len(line) <= MAX_LINE_LENGTH:
                    record = (given and given(line)) or parse_known(line)
            except NoRequestSizeError as error:
                inlet.advice = _UNKNOWN_FORMAT if given else str(error)
            if record:
                if not (echoes.expected and echoes.claim(line, record)):
                    records.append(record)
                inlet.unreadable_run, inlet.advice = 0, None
            else:
                inlet.unreadable += 1
                inlet.unreadable_run += 1
        return records


def _is_our_own(inlet: IntakeInput, line: str) -> bool:
    """Whether a probe caused this line. On the way, take note of what the middleware could not send."""
    if reported := _REPORTED_DROPS.search(line):
        inlet.dropped += int(reported[1])
    return PROBE_MARK in line
