"""Tells systemd how a `Type=notify` service is doing. Does nothing elsewhere."""

import os
import socket
from contextlib import suppress

WATCHDOG_SAMPLES = 3


class SystemdNotifier:
    """Sends sd_notify messages to $NOTIFY_SOCKET, if it is set."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog = os.environ.get("WATCHDOG_USEC", "")
        self._watchdog_microseconds = int(watchdog) if watchdog.isdecimal() else 0
        # Opened once, so that running out of descriptors cannot trip the watchdog.
        self._socket = (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) if address else None
        )

    def ready(self, status: str, interval: float) -> None:
        """Report readiness and a status line, and lengthen the watchdog to suit the sample interval."""
        lines = ["READY=1", f"STATUS={status}"]
        if self._watchdog_microseconds:  # A long interval must not look like a hang.
            needed = int(WATCHDOG_SAMPLES * interval * 1e6)
            lines.append(f"WATCHDOG_USEC={max(self._watchdog_microseconds, needed)}")
        self._send("\n".join(lines))

    def alive(self) -> None:
        """Reset systemd's watchdog."""
        if self._watchdog_microseconds:
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.sendto(message.encode(errors="replace"), self._address)
