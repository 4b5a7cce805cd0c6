"""Keeps reports, and the last minute of memory use, where the next run will find them."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import msgspec

from headroom.analysis.failures.previous_run import LastMinute, PreviousRun
from headroom.analysis.failures.report import LOG_EVIDENCE_PREFIX, Failure, Usage, logged_evidence
from headroom.analysis.failures.trail import least_available
from headroom.core.text import printable
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.storage.background import writer_for
from headroom.storage.slots import MAX_DATA_BYTES, SlotFile

MAX_POOLS_RECORDED = 8
PADDING_OVERHEAD_BYTES = 32  # For its key and length.
MAX_EPOCH_SECONDS = 2**37  # In the year 6325.
MAX_USED_BYTES = 2**53  # Above this, floats miss whole bytes.

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _LastMinuteRecord:
    """The content of last-minute.bin."""

    boot_id: str
    last_minute: LastMinute
    stopped: bool


@dataclass(frozen=True, slots=True)
class _ReportFlags:
    """Stored among each report's own fields. Readers of format 1 ignore a field that they do not know."""

    is_reduced: bool = False  # Its evidence holds quotes. Without this flag, it holds whole log lines.


def _encode_reports(reports: tuple[Failure, ...], padding_bytes: int = 0) -> bytes:
    records = [msgspec.to_builtins(report) | msgspec.to_builtins(_ReportFlags(True)) for report in reports]
    if padding_bytes > 0 and records:
        records[-1]["padding"] = bytes(padding_bytes)
    return msgspec.msgpack.encode(records)


def _redact_evidence(evidence: str) -> str:
    """Replace a whole log line by its quote."""
    if not evidence.startswith(LOG_EVIDENCE_PREFIX):
        return evidence
    from headroom.errorlogs.scan import Scanner  # The signatures take memory.

    log_name, _, line = evidence.removeprefix(LOG_EVIDENCE_PREFIX).partition(": ")
    found = Scanner(SERVER_SIGNATURES).feed(f"{line}\n".encode())
    return logged_evidence(log_name, found[0].quote if found else "")


def _is_plausible(time: float, *usages: Usage | None) -> bool:
    """Whether stored times and usage are in range and in order, which a checksum does not show."""
    return abs(time) < MAX_EPOCH_SECONDS and all(
        usage.limit >= 0
        and usage.samples
        and all(
            abs(sample.time) < MAX_EPOCH_SECONDS and abs(sample.used) < MAX_USED_BYTES
            for sample in usage.samples
        )
        and all(earlier.time < later.time for earlier, later in pairwise(usage.samples))
        for usage in usages
        if usage
    )


def _are_plausible_reports(failures: tuple[Failure, ...]) -> bool:
    return all(
        _is_plausible(failure.time, failure.usage) and _is_plausible(failure.last_time)
        for failure in failures
    )


def _is_plausible_record(record: _LastMinuteRecord) -> bool:
    return _is_plausible(record.last_minute.time, *record.last_minute.memory)


class FailureStore:
    """Saves and loads failure reports and the last minute of memory use.

    All I/O is in the background, since the disk may be hung. A fault here loses only what is stored.
    """

    def __init__(self, state_dir: Path, proc: Path = Path("/proc")) -> None:
        self._folder = state_dir
        self._proc = proc
        self._boot_id = ""
        self._files: dict[str, SlotFile] = {}
        self._previous: PreviousRun | None = None
        self._reports: tuple[Failure, ...] | None = None  # The latest to be saved, newest first.
        self._saved_reports: tuple[Failure, ...] | None = None
        self._is_reserved = False
        self._holds_whole_lines = False
        self._writer = writer_for(state_dir)
        self._subject = f"failure reports to {state_dir}"

    def load(self) -> PreviousRun | None:
        """Reserve the space, and return what the previous run left."""
        self._writer.submit(self._subject, lambda: self._save(None))
        self._writer.wait(self._subject)
        return self._previous

    def save(self, reports: tuple[Failure, ...], last: LastMinute, *, stopped: bool) -> None:
        """Queue a write of `reports` (newest first) and `last`. Earlier writes that failed are retried."""
        if reports and reports != self._reports:
            self._reports = reports
        self._writer.submit(self._subject, lambda: self._save(last, stopped))

    def close(self) -> None:
        if self._writer.wait(self._subject):
            while self._files:
                self._files.popitem()[1].close()

    def _save(self, last: LastMinute | None, stopped: bool = False) -> None:
        if self._previous is None:
            self._open()
        if self._holds_whole_lines and self._previous:
            self._erase_whole_lines(self._previous.failures)
        if (reports := self._reports) and reports is not self._saved_reports:
            self._write_reports(reports[::-1])
            self._saved_reports = reports
        if last:
            self._write_last_minute(last, stopped)
        if not self._is_reserved:
            for file in self._files.values():
                file.reserve()
            self._is_reserved = True

    def _open(self) -> None:
        with contextlib.suppress(OSError):
            self._boot_id = (self._proc / "sys/kernel/random/boot_id").read_text().strip()
        self._folder.mkdir(parents=True, exist_ok=True)
        for name in ("failures", "last-minute"):
            if name not in self._files:
                self._files[name] = SlotFile(self._folder / f"{name}.bin")
        failures = self._read_reports()
        if record := self._read("last-minute", _LastMinuteRecord, _is_plausible_record):
            last, same_boot = record.last_minute, record.boot_id == self._boot_id != ""
            self._previous = PreviousRun(failures, None if record.stopped else last, same_boot, last.time)
        else:
            self._previous = PreviousRun(failures)

    def _read_reports(self) -> tuple[Failure, ...]:
        failures = self._read("failures", tuple[Failure, ...], _are_plausible_reports)
        if not failures:
            return ()
        all_flags = self._read("failures", tuple[_ReportFlags, ...], bool)
        if all_flags and all(flags.is_reduced for flags in all_flags):
            return failures
        self._holds_whole_lines = True
        return tuple(replace(f, evidence=tuple(map(_redact_evidence, f.evidence))) for f in failures)

    def _erase_whole_lines(self, reports: tuple[Failure, ...]) -> None:
        """Overwrite both slots to their ends, with the reports readable at every step."""
        room = MAX_DATA_BYTES - len(_encode_reports(reports)) - PADDING_OVERHEAD_BYTES
        if room >= 0:
            data = _encode_reports(reports, room)
            for _ in range(2):
                self._files["failures"].write(data, sync=True)
        self._holds_whole_lines = False

    def _write_reports(self, reports: tuple[Failure, ...]) -> None:
        while len(data := _encode_reports(reports)) > MAX_DATA_BYTES:
            reports = reports[1:]
        self._files["failures"].write(data, sync=True)

    def _write_last_minute(self, last: LastMinute, stopped: bool) -> None:
        tightest = tuple(sorted(last.memory, key=least_available)[:MAX_POOLS_RECORDED])
        while True:
            data = msgspec.msgpack.encode(
                _LastMinuteRecord(self._boot_id, replace(last, memory=tightest), stopped)
            )
            if len(data) <= MAX_DATA_BYTES or not tightest:
                break
            tightest = tightest[:-1]
        if len(data) <= MAX_DATA_BYTES:
            self._files["last-minute"].write(data, sync=False)

    def _read(self, name: str, kind: type[T], is_plausible: Callable[[T], bool]) -> T | None:
        if not (data := self._files[name].read()):
            return None
        try:
            stored = msgspec.msgpack.decode(data, type=kind)
            if not is_plausible(stored):
                raise ValueError("it holds impossible figures")
            return stored
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            log.warning("starting without %s.bin in %s: %s", name, printable(str(self._folder)), error)
            return None
