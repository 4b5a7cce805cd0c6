"""Logs to standard error, as text or JSON. If the reader stalls, lines are dropped and sampling goes on."""

import json
import logging
import math
import os
import queue
import select
import threading
import time
from contextlib import suppress
from datetime import datetime, timezone

from headroom.alerts.state import Episode
from headroom.config.schema import Log
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable

MAX_QUEUED_LINES = 1000
FLUSH_SECONDS = 1.0
_STANDARD_ERROR = 2
_LEVELS = {"critical": logging.CRITICAL, "warning": logging.WARNING}

log = logging.getLogger("headroom")


def _timestamp(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


class TextFormatter(logging.Formatter):
    """Formats a record as `TIME headroom LEVEL message`, with control characters escaped."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{_timestamp(record)} headroom {record.levelname} {printable(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, with any fields passed as `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


class BackgroundHandler(logging.Handler):
    """Writes log lines on a thread of its own, and drops them when its queue is full.

    It writes to the descriptor, not to `sys.stderr`, whose lock a blocked write would hold at exit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._failing = False
        self._writing_since = math.inf
        self._lines: queue.Queue[bytes | threading.Event] = queue.Queue(MAX_QUEUED_LINES)
        threading.Thread(target=self._drain, name="headroom-log", daemon=True).start()

    @property
    def is_blocked(self) -> bool:
        return self._failing or time.monotonic() - self._writing_since > FLUSH_SECONDS

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except queue.Full:
            self.dropped += 1

    def flush(self) -> None:
        written = threading.Event()
        with suppress(queue.Full):
            self._lines.put(written, timeout=FLUSH_SECONDS)
            written.wait(FLUSH_SECONDS)

    def _drain(self) -> None:
        while True:
            item = self._lines.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            self._writing_since = time.monotonic()
            try:
                _write_all(item)
                self._failing = False
            except OSError:
                self._failing = True
                self.dropped += 1
            self._writing_since = math.inf


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(_STANDARD_ERROR, data) :]
        except BlockingIOError:  # A process that shares the descriptor has made it non-blocking.
            select.select([], [_STANDARD_ERROR], [])


def start_logging(settings: Log) -> BackgroundHandler:
    """Send headroom's log to standard error. Calling it again changes the format and the level."""
    handler = next((h for h in log.handlers if isinstance(h, BackgroundHandler)), None) or BackgroundHandler()
    handler.setFormatter(JsonFormatter() if settings.format == "json" else TextFormatter())
    log.addHandler(handler)
    log.setLevel(settings.level.upper())
    log.propagate = False
    return handler


def log_alert(episode: Episode) -> None:
    """Log that an alert has fired or resolved."""
    finding = episode.finding
    alert = finding.alert
    fields = {
        "alert": alert.name,
        "severity": alert.severity,
        "status": "firing" if episode.end is None else "resolved",
        **finding.case_labels,
        "description": episode.description,
        "remedies": finding.advice,
    }
    if episode.end is None:
        text = " ".join((finding.description, *finding.advice))
        log.log(_LEVELS[alert.severity], "%s firing: %s", alert.name, text, extra={"fields": fields})
    else:
        case = " ".join(finding.case_labels.values())
        log.info("%s resolved%s", alert.name, case and f": {case}", extra={"fields": fields})


def log_source_changes(before: Snapshot | None, after: Snapshot) -> None:
    """Log each source that has gone down, come back or gained a note since the last snapshot."""
    for name, health in after.sources.items():
        earlier = before.sources.get(name) if before else None
        was_down = earlier is not None and earlier.error is not None
        extra = {"fields": {"source": name}}
        if health.error and not was_down:
            log.warning("source %s is down: %s", name, health.error, extra=extra)
        elif was_down and not health.error:
            log.info("source %s is up again", name, extra=extra)
        for note in health.notes:
            if not earlier or note not in earlier.notes:
                log.info("source %s: %s", name, note, extra=extra)
