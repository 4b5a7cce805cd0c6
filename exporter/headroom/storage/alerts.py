"""Keeps the open alerts where the next run will find them, so that it neither repeats nor forgets one."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import fsdecode, fsencode
from pathlib import Path

import msgspec

from headroom.alerts.catalogue import DAEMON_ALERTS
from headroom.core.announcements import Announcement
from headroom.core.findings import Finding, Labels
from headroom.core.pools import PoolId
from headroom.core.text import printable
from headroom.storage.background import writer_for
from headroom.storage.failures import MAX_EPOCH_SECONDS
from headroom.storage.slots import MAX_DATA_BYTES, SlotFile

FORMAT_VERSION = 1  # Changes with the meaning of any stored field; a new field with a default keeps it.
REFRESH_SECONDS = 30.0  # The alerts' words and the time are saved this often, which also retries a failure.
MAX_TEXT_LENGTH = 1000

_ALERTS = {alert.name: alert for alert in DAEMON_ALERTS}

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _StoredAlert:
    """An `Announcement`, with wall-clock times. Names are bytes, since a path need not be UTF-8."""

    alert: str
    pool: tuple[bytes, bytes, bytes] | None
    labels: tuple[tuple[bytes, bytes], ...]
    source: bytes | None
    description: str
    remedies: tuple[str, ...]
    available: int | None
    failed_at: float | None
    start: float
    end: float | None
    identity: dict[str, str]
    told: frozenset[str]


@dataclass(frozen=True, slots=True)
class _Format:
    version: int


@dataclass(frozen=True, slots=True)
class _AlertsRecord:
    """The content of alerts.bin."""

    version: int
    time: float
    alerts: list[_StoredAlert]


class AlertStore:
    """Saves and loads the open alerts. All I/O is in the background, and works on a full disk."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "alerts.bin"
        self._file: SlotFile | None = None
        self._is_reserved = False
        self._writer = writer_for(state_dir)
        self._subject = f"alerts to {self._path}"
        self._submitted: object = None
        self._refresh_at = 0.0

    def load(self) -> tuple[list[Announcement], float]:
        """What the previous run had open, and when it last said so."""
        found: list[tuple[list[Announcement], float]] = []
        self._writer.submit(self._subject, lambda: found.append(self._read()))
        return found[0] if self._writer.wait(self._subject) and found else ([], 0.0)

    def save_if_due(self, announcements: Sequence[Announcement], now: float, wall_offset: float) -> None:
        """Save if an alert has begun, ended or been delivered, or the last save has aged."""
        outline = [(each.finding.key, each.start, each.end, each.told) for each in announcements]
        if outline != self._submitted or now >= self._refresh_at:
            self._submitted, self._refresh_at = outline, now + REFRESH_SECONDS
            self.save(announcements, now, wall_offset)

    def save(self, announcements: Sequence[Announcement], now: float, wall_offset: float) -> None:
        alerts = [_to_stored(each, wall_offset) for each in announcements]
        record = _AlertsRecord(FORMAT_VERSION, now + wall_offset, alerts)
        self._writer.submit(self._subject, lambda: self._write(record))

    def close(self) -> None:
        if self._writer.wait(self._subject) and self._file:
            self._file.close()
            self._file = None

    def _open(self) -> SlotFile:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = SlotFile(self._path)
            self._file.read()  # It must know which slot is the older.
        return self._file

    def _read(self) -> tuple[list[Announcement], float]:
        try:
            return _decode(data) if (data := self._open().read()) else ([], 0.0)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            log.warning("starting without %s: %s", printable(str(self._path)), error)
            return [], 0.0

    def _write(self, record: _AlertsRecord) -> None:
        file = self._open()
        while len(data := msgspec.msgpack.encode(record)) > MAX_DATA_BYTES:
            record.alerts.sort(key=lambda stored: _ALERTS[stored.alert].severity != "critical")
            del record.alerts[len(record.alerts) * 9 // 10 :]
        file.write(data, sync=bool(record.alerts))
        if not self._is_reserved:
            file.reserve()
            self._is_reserved = True


def _decode(data: bytes) -> tuple[list[Announcement], float]:
    version = msgspec.msgpack.decode(data, type=_Format).version
    if version != FORMAT_VERSION:
        raise ValueError(f"it has format {version}, and this headroom reads format {FORMAT_VERSION}")
    record = msgspec.msgpack.decode(data, type=_AlertsRecord)
    times = [time or 0.0 for each in record.alerts for time in (each.start, each.end, each.failed_at)]
    if not all(math.isfinite(time) and 0 <= time < MAX_EPOCH_SECONDS for time in (record.time, *times)):
        raise ValueError("it holds impossible times")
    return [_from_stored(each) for each in record.alerts if each.alert in _ALERTS], record.time


def _to_stored(announcement: Announcement, wall_offset: float) -> _StoredAlert:
    finding, pool = announcement.finding, announcement.finding.pool
    return _StoredAlert(
        finding.alert.name,
        (fsencode(pool.kind), fsencode(pool.name), fsencode(pool.unit)) if pool else None,
        tuple((fsencode(name), fsencode(value)) for name, value in finding.labels),
        None if finding.source is None else fsencode(finding.source),
        printable(finding.description)[:MAX_TEXT_LENGTH],
        tuple(printable(remedy)[:MAX_TEXT_LENGTH] for remedy in finding.remedies),
        finding.available,
        None if finding.failed_at is None else finding.failed_at + wall_offset,
        announcement.start + wall_offset,
        None if announcement.end is None else announcement.end + wall_offset,
        {name: printable(value) for name, value in announcement.identity.items()},
        announcement.told,
    )


def _from_stored(stored: _StoredAlert) -> Announcement:
    pool = None
    if stored.pool:
        kind, name, unit = map(fsdecode, stored.pool)
        pool = msgspec.convert((kind, "", unit), PoolId)._replace(name=name)
    labels: Labels = tuple((fsdecode(name), fsdecode(value)) for name, value in stored.labels)
    finding = Finding(
        _ALERTS[stored.alert],
        stored.description,
        stored.remedies,
        pool,
        None if stored.source is None else fsdecode(stored.source),
        labels,
        available=stored.available,
        failed_at=stored.failed_at,
    )
    return Announcement(finding, stored.start, stored.end, stored.identity, stored.told)
