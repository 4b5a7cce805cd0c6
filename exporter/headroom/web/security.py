"""TLS and basic authentication. The file and the certificates are read again when they change."""

import base64
import hashlib
import logging
import os
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path

import bcrypt

from headroom.config.load import load_section
from headroom.config.web import TlsServer, Web
from headroom.core.errors import InputError
from headroom.web.connections import BoundedLock, QueueFullError
from headroom.web.server import PROBE_PATHS, Request, Response, plain

CHECK_FILES_SECONDS = 1.0
HASHING_CPU_SHARE = 0.1  # bcrypt is slow by design, and wrong passwords must not starve the scrapes.
HASHING_BURST_SECONDS = 2.0
BCRYPT_MAX_BYTES = 72
MAX_REMEMBERED_LOGINS = 100
MAX_WAITING_LOGINS = 16
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}

log = logging.getLogger(__name__)


_CHALLENGE = plain(HTTPStatus.UNAUTHORIZED, None, **{"WWW-Authenticate": 'Basic realm="headroom"'})
_TOO_MANY_LOGINS = plain(HTTPStatus.TOO_MANY_REQUESTS, None, **{"Retry-After": "5"})


@dataclass(frozen=True, slots=True)
class _Logins:
    """Replaced whole by a reload, so that a check in progress cannot let a withdrawn password back in."""

    hashes: dict[str, str]
    accepted: set[bytes] = field(default_factory=set)  # Digests of Authorization headers.


class WebSecurity:
    """Applies the web configuration file: TLS, passwords and added headers.

    One thread calls `wrap`; any number call `respond`.
    """

    would_block = (ssl.SSLWantReadError, ssl.SSLWantWriteError)  # From `wrap`'s socket, if non-blocking.

    def __init__(self, file: Path) -> None:
        """Raise InputError if the file, or one that it names, cannot be used."""
        self._file = file
        self._checked_at = self._hashing_paid_until = time.monotonic()
        self._hashing = BoundedLock(MAX_WAITING_LOGINS)
        self._web = Web()
        self._load()

    @property
    def scheme(self) -> str:
        return "https" if self._context else "http"

    def wrap(self, client: socket.socket) -> socket.socket:
        """Add TLS, if it is on. The handshake is left to the first read."""
        self._reload_if_changed()
        if not self._context:
            return client
        return self._context.wrap_socket(client, server_side=True, do_handshake_on_connect=False)

    def respond(self, request: Request, answer: Callable[[Request], Response]) -> Response:
        """Call `answer` if the request may see it. The kubelet has no password, so probes get the status."""
        logins, authorization = self._logins, request.headers.get("authorization", "")
        if not logins.hashes or _digest(authorization) in logins.accepted:
            response = answer(request)
        elif request.path in PROBE_PATHS:
            response = plain(answer(request).status)
        else:
            response = self._log_in(logins, authorization) or answer(request)
        return replace(response, headers={**response.headers, **self._web.http_server_config.headers})

    def _log_in(self, logins: _Logins, authorization: str) -> Response | None:
        """Check the password, and return the refusal if there is one."""
        scheme, _, encoded = authorization.partition(" ")
        try:
            name, colon, password = base64.b64decode(encoded, validate=True).partition(b":")
        except ValueError:
            return _CHALLENGE
        if scheme.lower() != "basic" or not colon:
            return _CHALLENGE
        try:
            with self._hashing:
                if _digest(authorization) in logins.accepted:  # While this request waited.
                    return None
                if self._hashing_paid_until - time.monotonic() > HASHING_BURST_SECONDS / HASHING_CPU_SHARE:
                    return _TOO_MANY_LOGINS
                if not self._password_matches(logins.hashes, name.decode(errors="replace"), password):
                    return _CHALLENGE
                if len(logins.accepted) < MAX_REMEMBERED_LOGINS:
                    logins.accepted.add(_digest(authorization))
                return None
        except QueueFullError:
            return _TOO_MANY_LOGINS

    def _password_matches(self, hashes: dict[str, str], user: str, password: bytes) -> bool:
        started = time.monotonic()
        # An unknown user costs as much as a known one, so that timing does not tell them apart.
        hashed = hashes.get(user) or next(iter(hashes.values()))
        matches = bcrypt.checkpw(password[:BCRYPT_MAX_BYTES], hashed.encode())
        cost = (time.monotonic() - started) / HASHING_CPU_SHARE
        self._hashing_paid_until = max(self._hashing_paid_until, started) + cost
        return matches and user in hashes

    def _load(self) -> None:
        web = load_section(Web, self._file)
        tls = web.tls_server_config
        # An empty or half-written file must not turn protection off.
        if (self._web.tls_server_config and not tls) or (
            self._web.basic_auth_users and not web.basic_auth_users
        ):
            raise InputError(f"{self._file}: turning TLS or passwords off takes a restart")
        self._context = self._tls_context(tls) if tls else None
        self._web = web
        self._logins = _Logins(web.basic_auth_users)
        self._versions = self._file_versions()

    def _tls_context(self, tls: TlsServer) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.maximum_version = (
            _VERSIONS[tls.min_version],
            _VERSIONS[tls.max_version],
        )
        context.verify_mode = _CLIENT_AUTH[tls.client_auth_type]
        folder, keys = self._file.parent, "cert_file and key_file"
        try:
            # Without a password, OpenSSL would prompt for one on an encrypted key.
            context.load_cert_chain(folder / tls.cert_file, folder / tls.key_file, password="")
            if tls.client_ca_file:
                keys = "client_ca_file"
                context.load_verify_locations(folder / tls.client_ca_file)
        except ssl.SSLError:
            raise InputError(
                f"{self._file}: {keys}: expected PEM; a key must match, and have no password"
            ) from None
        except OSError as error:
            raise InputError(f"{self._file}: {keys}: {error.strerror}") from None
        return context

    def _file_versions(self) -> list[tuple[int, int] | None]:
        tls = self._web.tls_server_config
        named = filter(None, (tls.cert_file, tls.key_file, tls.client_ca_file)) if tls else ()
        return [_version(path) for path in (self._file, *(self._file.parent / name for name in named))]

    def _reload_if_changed(self) -> None:
        if time.monotonic() - self._checked_at < CHECK_FILES_SECONDS:
            return
        self._checked_at = time.monotonic()
        if (versions := self._file_versions()) != self._versions:
            self._versions = versions
            try:
                self._load()
            except InputError as error:
                log.warning("keeping the earlier web configuration: %s", error)


def _digest(authorization: str) -> bytes:
    return hashlib.sha256(authorization.encode()).digest()


def _version(path: Path) -> tuple[int, int] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns
