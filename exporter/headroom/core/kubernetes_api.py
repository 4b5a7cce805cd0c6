"""Requests to the Kubernetes API server as the pod's service account, and the waits between failed ones."""

import http.client
import os
import random
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from headroom import __version__
from headroom.core.fetch import retry_after_seconds
from headroom.core.units import KIB, MINUTE

TIMEOUT_SECONDS = 15.0
MAX_TOKEN_BYTES = 64 * KIB
MAX_RETRY_AFTER_SECONDS = 10 * MINUTE
# As client-go's reflector waits, before as much again of jitter.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS, HEALTHY_SECONDS = 0.8, 30.0, 2 * MINUTE
# A watch may be silent for minutes, so only the kernel's probes tell that its server has gone.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


class ApiError(Exception):
    """A request that failed. The message never quotes the answer, which may echo an object."""

    def __init__(self, cause: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.status = status  # None if there was no answer.
        self.retry_after = retry_after

    @classmethod
    def of_status(cls, status: int, retry_after: float | None = None) -> "ApiError":
        return cls(f"the API server answered with status {status}", status, retry_after)

    @property
    def is_temporary(self) -> bool:
        """401 is, since the kubelet may be about to replace the token."""
        passing = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return self.status is None or self.status >= 500 or self.status in passing


class ApiSetupError(ApiError):
    """The request could not be made, for want of an address or credentials."""


def _refusal(response: http.client.HTTPResponse) -> ApiError:
    status = response.status
    if status == HTTPStatus.FORBIDDEN and b'"NamespaceTerminating"' in response.read(4 * KIB):
        status = HTTPStatus.NOT_FOUND  # As good as gone, and no fault of the role's.
    return ApiError.of_status(status, retry_after_seconds(response.headers))


class ApiBackoff:
    """Doubles the wait with each failure, and jitters it, so that a fleet does not return all at once."""

    def __init__(self) -> None:
        self._seconds = FIRST_WAIT_SECONDS
        self._retried_at = 0.0

    def seconds_after(self, error: ApiError) -> float:
        now = time.monotonic()
        if now - self._retried_at > HEALTHY_SECONDS:
            self._seconds = FIRST_WAIT_SECONDS
        least = max(self._seconds, min(error.retry_after or 0.0, MAX_RETRY_AFTER_SECONDS))
        wait = least + random.uniform(0, self._seconds)
        self._seconds, self._retried_at = min(2 * self._seconds, LONGEST_WAIT_SECONDS), now + wait
        return wait


class ApiClient:
    """One request at a time. It uses no proxy and follows no redirect, so the token goes nowhere else."""

    def __init__(self, url: str | None, credentials_dir: Path) -> None:
        """Without `url`, the address is the one that the kubelet gives every container."""
        self._url, self._credentials_dir = url, credentials_dir
        self._socket: socket.socket | None = None

    @contextmanager
    def request(
        self, method: str, path: str, body: bytes | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> Iterator[http.client.HTTPResponse]:
        """Yield a successful answer. Raise ApiError otherwise, or if reading it fails."""
        host, port = self._address()
        token, context = self._credentials()
        headers = {
            "Accept": "application/json",
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": f"headroom/{__version__}",
        }
        connection = http.client.HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=context)
        try:
            with closing(connection):
                connection.request(method, path, body, headers)
                self._socket = connection.sock
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option, value in _KEEPALIVE.items():
                    connection.sock.setsockopt(socket.IPPROTO_TCP, option, value)
                connection.sock.settimeout(timeout)
                with connection.getresponse() as response:
                    if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                        raise _refusal(response)
                    yield response
        except ssl.SSLCertVerificationError as error:
            raise ApiSetupError(f"the API server's certificate is refused: {error.verify_message}") from None
        except OSError as error:
            raise ApiError(f"the API server cannot be reached: {error.strerror or error}") from None
        except UnicodeError:  # From a host name that DNS cannot carry, or from the reader.
            raise ApiError("the API server's name or answer is malformed") from None
        except http.client.HTTPException:
            raise ApiError("the API server's answer broke off") from None

    def interrupt(self) -> None:
        """End the request that another thread is reading."""
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Beneath TLS, which is the reader's.

    def _address(self) -> tuple[str, int]:
        if self._url:
            parts = urlsplit(self._url)
            return parts.hostname or "", parts.port or http.client.HTTPS_PORT
        host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}", "") for name in ("HOST", "PORT"))
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise ApiSetupError("KUBERNETES_SERVICE_HOST or its port is not set; set node.api.url")
        return host, int(port)

    def _credentials(self) -> tuple[str, ssl.SSLContext]:
        """Read for each request, since the kubelet replaces both files."""
        try:
            with (self._credentials_dir / "token").open("rb") as file:
                token = file.read(MAX_TOKEN_BYTES).decode("ascii", "replace").strip()
            context = ssl.create_default_context(cafile=self._credentials_dir / "ca.crt")
        except OSError as error:
            raise ApiSetupError(
                f"the token and ca.crt in {self._credentials_dir} cannot be read ({error.strerror}); "
                "mount the service account's"
            ) from None
        if not (token and token.isascii() and token.isprintable()):
            raise ApiSetupError(f"{self._credentials_dir}/token does not hold a token")
        # Python 3.13 turns this on, and older clusters' authorities lack the key identifiers that it wants.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return token, context
