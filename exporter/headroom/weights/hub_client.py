"""The two requests that headroom makes of the Hugging Face Hub: a repository's listing, and part of a file.

huggingface_hub takes longer to import than these take to answer. Its variables and token file are obeyed.
"""

import io
import re
import ssl
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import msgspec

from headroom import __version__
from headroom.core.text import decode_text
from headroom.core.units import KIB, MIB
from headroom.weights.errors import MalformedError
from headroom.weights.stream import MAX_FILES, MAX_HEADER_BYTES

_DEFAULT_ENDPOINT = "https://huggingface.co"
_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = (0.5, 2.0)
_MAX_REDIRECTS = 8
_MAX_PAGES = 1000
_MAX_TOKEN_BYTES = 8 * KIB
FIRST_BLOCK_BYTES = 256 * KIB  # Holds the header of most shards.
_LARGEST_BLOCK_BYTES = 8 * MIB
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_NEXT_PAGE = re.compile(r'<([^<>]{1,8192})>; {0,8}rel="next"')
_NO_ACCESS = "it does not exist, or it is private or gated and needs HF_TOKEN"
_REASONS = {401: _NO_ACCESS, 403: _NO_ACCESS, 404: "no such repository, revision or file"}


class HubError(Exception):
    """Why the Hub gave nothing. It never holds a URL, which may be signed."""


class _LargeFile(msgspec.Struct):
    oid: str


class HubEntry(msgspec.Struct):
    type: str
    path: str
    size: int = 0
    oid: str = ""
    lfs: _LargeFile | None = None

    @property
    def blob(self) -> str:
        """Its name in a local cache."""
        return self.lfs.oid if self.lfs else self.oid


class _Answer(NamedTuple):
    status: int
    body: bytes
    location: str | None
    links: str


def _is_set(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").upper() in ("1", "ON", "YES", "TRUE")


def _token(environment: Mapping[str, str]) -> str:
    if _is_set(environment, "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    if stated := environment.get("HF_TOKEN") or environment.get("HUGGING_FACE_HUB_TOKEN"):
        return stated.strip()
    home = environment.get("HF_HOME") or f"{environment.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    path = Path(environment.get("HF_TOKEN_PATH") or f"{home}/token")
    with suppress(OSError, RuntimeError), path.expanduser().open("rb") as file:
        return decode_text(file.read(_MAX_TOKEN_BYTES)).strip()
    return ""


def _opener(environment: Mapping[str, str]) -> urllib.request.OpenerDirector:
    """Speaks HTTP alone, and follows no redirect."""
    bundle = None if environment.get("SSL_CERT_FILE") else environment.get("REQUESTS_CA_BUNDLE")
    try:
        context = ssl.create_default_context(cafile=bundle or None)
    except OSError:
        raise HubError("REQUESTS_CA_BUNDLE is not a file of certificates") from None
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    opener.add_handler(urllib.request.UnknownHandler())
    return opener


class HubRepository:
    """One revision of a model's repository. Raises HubError. Several threads may read its files at once."""

    def __init__(self, hub_id: str, revision: str, environment: Mapping[str, str]) -> None:
        if _is_set(environment, "HF_HUB_OFFLINE") or _is_set(environment, "TRANSFORMERS_OFFLINE"):
            raise HubError("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set")
        self._endpoint = (environment.get("HF_ENDPOINT") or _DEFAULT_ENDPOINT).rstrip("/")
        if not self._endpoint.lower().startswith(("http://", "https://")):
            raise HubError("HF_ENDPOINT must start with https:// or http://")
        self._id, self._revision = hub_id, quote(revision, safe="", errors="replace")
        self._token, self._opener = _token(environment), _opener(environment)

    def _ask_once(self, url: str, headers: Mapping[str, str], most_bytes: int) -> _Answer:
        request = urllib.request.Request(url, headers={"User-Agent": f"headroom/{__version__}", **headers})
        # Large files are redirected to another host, which must not see the token.
        if self._token and urlsplit(url)[:2] == urlsplit(self._endpoint)[:2]:
            request.add_header("Authorization", f"Bearer {self._token}")
        with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            body = response.read(most_bytes) if response.status < HTTPStatus.MULTIPLE_CHOICES else b""
            return _Answer(
                response.status, body, response.headers["Location"], response.headers["Link"] or ""
            )

    def _get(self, url: str, headers: Mapping[str, str], most_bytes: int) -> _Answer:
        pauses = list(_RETRY_SECONDS)
        try:
            for _ in range(_MAX_REDIRECTS + len(pauses)):
                answer = self._ask_once(url, headers, most_bytes)
                if answer.status < HTTPStatus.MULTIPLE_CHOICES:
                    return answer
                if answer.status < HTTPStatus.BAD_REQUEST and answer.location:
                    url = urljoin(url, answer.location)
                elif answer.status in _PASSING_STATUSES and pauses:
                    time.sleep(pauses.pop(0))
                else:
                    raise HubError(_REASONS.get(answer.status, f"status {answer.status}"))
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", None)
            raise HubError(type(cause if isinstance(cause, Exception) else error).__name__) from None
        raise HubError("too many redirects")

    def files(self) -> Iterator[HubEntry]:
        url, count = f"{self._endpoint}/api/models/{self._id}/tree/{self._revision}?recursive=true", 0
        for _ in range(_MAX_PAGES):
            answer = self._get(url, {}, MAX_HEADER_BYTES)
            try:
                entries = msgspec.json.decode(answer.body, type=list[HubEntry])
                following = _NEXT_PAGE.search(answer.links)
                url = urljoin(url, following[1]) if following else ""
            except (ValueError, RecursionError, msgspec.DecodeError):
                raise HubError("its answer is not a listing of files") from None
            if (count := count + len(entries)) > MAX_FILES:
                break
            yield from (entry for entry in entries if entry.type == "file")
            if not url:
                return
        raise MalformedError(f"holds more than {MAX_FILES:,} files")

    def read(self, path: str, start: int, length: int) -> bytes:
        url = f"{self._endpoint}/{self._id}/resolve/{self._revision}/{quote(path)}"
        answer = self._get(url, {"Range": f"bytes={start}-{start + length - 1}"}, length)
        if start and answer.status != HTTPStatus.PARTIAL_CONTENT:
            raise HubError("it does not serve parts of files")
        return answer.body

    def open(self, entry: HubEntry, first_block: bytes) -> IO[bytes]:
        return io.BufferedReader(_RemoteFile(self, entry, first_block))


class _RemoteFile(io.RawIOBase):
    """Fetches a block at a time. Blocks grow while it is read in order, to save requests."""

    def __init__(self, repository: HubRepository, entry: HubEntry, first_block: bytes) -> None:
        self._repository, self._entry = repository, entry
        self._position, self._start, self._block = 0, 0, first_block

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._entry.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (left := self._entry.size - self._position) <= 0:
            return 0
        if not 0 <= (offset := self._position - self._start) < len(self._block):
            grown = min(4 * len(self._block), _LARGEST_BLOCK_BYTES) if offset == len(self._block) else 0
            length = min(left, max(grown, FIRST_BLOCK_BYTES))
            self._block = self._repository.read(self._entry.path, self._position, length)
            self._start, offset = self._position, 0
        view = memoryview(buffer)
        data = self._block[offset : offset + len(view)]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
