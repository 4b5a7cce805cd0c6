"""The web configuration file, in the format that Prometheus and its exporters share."""

import re
from pathlib import Path
from typing import Literal

import msgspec

_BCRYPT = r"\$2[aby]\$(0[4-9]|1[0-4])\$[./A-Za-z0-9]{53}"

TlsVersion = Literal["TLS12", "TLS13"]


class TlsServer(msgspec.Struct, frozen=True, kw_only=True):
    cert_file: Path  # The certificate. Paths are relative to this file.
    key_file: Path  # Its private key.
    # Whether clients need a certificate.
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = (
        "NoClientCert"
    )
    client_ca_file: Path | None = None  # The authority for clients' certificates.
    min_version: TlsVersion = "TLS12"  # The oldest version accepted.
    max_version: TlsVersion = "TLS13"  # The newest version accepted.

    def __post_init__(self) -> None:
        if (self.client_auth_type == "NoClientCert") != (self.client_ca_file is None):
            raise ValueError("client_ca_file and a client_auth_type that verifies must be given together")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")


class HttpServer(msgspec.Struct, frozen=True, kw_only=True):
    http2: bool = False  # Accepted so that a shared file loads. Clients fall back on HTTP/1.1.
    headers: dict[str, str] = {}  # Added to every answer.

    def __post_init__(self) -> None:
        if not all(
            re.fullmatch(r"[A-Za-z0-9-]+", k) and v.isascii() and v.isprintable()
            for k, v in self.headers.items()
        ):
            raise ValueError("headers must have plain names, and values of one line")


class Web(msgspec.Struct, frozen=True, kw_only=True):
    tls_server_config: TlsServer | None = None
    http_server_config: HttpServer = HttpServer()
    basic_auth_users: dict[str, str] = {}  # Each user's bcrypt hash, of cost 14 at most.

    def __post_init__(self) -> None:
        if not all(re.fullmatch(_BCRYPT, hashed) for hashed in self.basic_auth_users.values()):
            raise ValueError(
                "basic_auth_users takes bcrypt hashes of cost 14 at most, as from `htpasswd -nBC 10 USER`"
            )
