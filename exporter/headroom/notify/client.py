"""One receiver's address and secrets. Files are read for each message, so that a secret can be rotated."""

import json
import re
import stat
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from headroom.config.delivery import DEFAULT_TIMEOUT, Delivery, Receiver
from headroom.core.errors import InputError
from headroom.core.fetch import build_request, post
from headroom.core.text import url_origin
from headroom.core.units import KIB
from headroom.notify.notification import Notification
from headroom.notify.payloads import ALERTMANAGER, SLACK, WEBHOOK, ReceiverKind

MAX_SECRET_BYTES = 64 * KIB
_HEADER = re.compile(r"([\w-]+)\s*:\s*([ -~]*)", re.ASCII)


class ReceiverClient:
    """Sends notifications to one receiver over HTTP."""

    def __init__(
        self, name: str, protocol: ReceiverKind, settings: Receiver, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        """Raise InputError if nothing could ever be sent with these settings."""
        self.name = name
        self.protocol = protocol
        self._settings = settings
        self._timeout = timeout
        try:
            self._headers()
            url = self._url()
            self.origin = url_origin(url)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        # Tells receivers apart across restarts. It is stored, so it is too short to give a secret away.
        self.fingerprint = f"{protocol.name}-{zlib.crc32(url.encode()):08x}"

    def wants(self, notice: Notification) -> bool:
        """Whether a notification is for this receiver. One that takes only pages gets no updates to them."""
        is_page = notice.labels["severity"] == "critical" and notice.page_labels is None
        return is_page or self._settings.severity == "warning"

    def send(self, notices: Sequence[Notification]) -> None:
        """POST the notifications. Raise InputError, with no secret in it, unless they are accepted."""
        body = json.dumps(self.protocol.payload(notices, time.time())).encode()
        headers = {"Content-Type": "application/json"} | self._headers()
        post(self._url(), body, headers, self._timeout, self.protocol.error_codes)

    def _url(self) -> str:
        url = _resolve(self._settings.url)
        if not re.fullmatch(r"[!-~]+", url):
            raise InputError("expected one URL, in ASCII and without spaces")
        try:
            build_request(url)
        except InputError:  # What it took for the host and port may be part of a password.
            raise InputError("expected http:// or https://, with any password percent-encoded") from None
        if not self.protocol.path:
            return url
        parts = urlsplit(url)
        prefix = parts.path.rstrip("/").removesuffix(self.protocol.path)
        return parts._replace(path=prefix + self.protocol.path, fragment="").geturl()

    def _headers(self) -> dict[str, str]:
        lines = [line.strip() for given in self._settings.headers for line in _resolve(given).splitlines()]
        if self._settings.token is not None:
            lines.append(f"Authorization: Bearer {_resolve(self._settings.token)}")
        headers = {}
        for line in filter(None, lines):
            if not (match := _HEADER.fullmatch(line)):
                raise InputError("a header must be `Name: value`, and a token one line, both in ASCII")
            headers[match[1]] = match[2]
        return headers


def targets(settings: Delivery) -> list[ReceiverClient]:
    """A client for each configured receiver."""
    kinds = ((ALERTMANAGER, settings.alertmanagers), (WEBHOOK, settings.webhooks), (SLACK, settings.slack))
    return [
        ReceiverClient(f"{protocol.name}-{index}", protocol, receiver, settings.timeout)
        for protocol, receivers in kinds
        for index, receiver in enumerate(receivers)
    ]


def _resolve(value: str) -> str:
    """The value itself or, for `@FILE`, the file's text."""
    if not value.startswith("@"):
        return value.strip()
    path = Path(value[1:])
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: not a regular file")
        with path.open("rb") as stream:
            content = stream.read(MAX_SECRET_BYTES + 1)
        if len(content) > MAX_SECRET_BYTES:
            raise InputError(f"{path}: larger than 64 KiB, the limit for a secret")
        text = content.decode("utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    if not text:
        raise InputError(f"{path}: is empty")
    return text
