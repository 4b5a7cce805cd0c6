"""Small HTTP requests, with error messages that never show a URL's credentials, path or query."""

import email.utils
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timezone
from email.message import Message
from urllib.parse import urljoin, urlsplit

from headroom import __version__
from headroom.core.credentials import basic_authorization
from headroom.core.errors import InputError
from headroom.core.text import url_origin
from headroom.core.units import MIB, format_size

TIMEOUT_SECONDS = 10.0
MAX_RESPONSE_BYTES = 16 * MIB
MAX_REDIRECTS = 5
MAX_ERROR_CODE_BYTES = 64
REDIRECTS_THAT_KEEP_THE_BODY = (307, 308)


class FetchError(InputError):
    """A request that failed. Its message names only the URL's scheme, host and port."""

    def __init__(
        self,
        url: str,
        cause: str,
        status: int | None = None,
        retry_after: float | None = None,
        request_sent: bool = False,
    ) -> None:
        super().__init__(f"{url_origin(url)}: {cause}")
        self.status = status  # None if there was no answer.
        self.retry_after = retry_after  # In seconds, if the answer had that header.
        self.request_sent = request_sent  # If so, the server may have acted on it even without answering.


def build_request(
    url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> urllib.request.Request:
    """Turn `user:password@` into basic authentication, and refuse what is not HTTP."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise FetchError(
            url, "expected http://HOST[:PORT] or https://HOST[:PORT], with any password percent-encoded"
        ) from None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(bare, body, {"User-Agent": f"headroom/{__version__}"})
    secret_headers = dict(headers or {})
    if authorization := basic_authorization(parts):
        secret_headers["Authorization"] = authorization
    for name, value in secret_headers.items():
        request.add_unredirected_header(name, value)
    return request


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Lets every redirect be raised as an HTTPError, with its `Location` unread."""

    def http_error_302(self, *_: object, **__: object) -> None:
        return None

    http_error_301 = http_error_303 = http_error_307 = http_error_308 = http_error_302


def open_request(request: urllib.request.Request, timeout: float) -> http.client.HTTPResponse:
    """Send a request. Loopback bypasses any proxy, and a POST's redirect is raised as HTTPError."""
    # A proxy that is set for the internet cannot reach this machine's own ports.
    is_local = urlsplit(request.full_url).hostname in ("localhost", "127.0.0.1", "::1")
    # urllib follows a POST's redirect with a GET, whose success would hide that the body was lost.
    redirects = urllib.request.HTTPRedirectHandler if request.data is None else _NoRedirects
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None), redirects)
    response: http.client.HTTPResponse = opener.open(request, timeout=timeout)
    return response


def fetch(
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> bytes:
    """GET, or POST `body`. Raise FetchError unless the answer is a success."""
    with _clear_errors(url), open_request(build_request(url, body, headers), timeout) as response:
        content: bytes = response.read(MAX_RESPONSE_BYTES + 1)
    if len(content) > MAX_RESPONSE_BYTES:
        raise FetchError(url, f"answered with more than {format_size(MAX_RESPONSE_BYTES)}")
    return content


def post(
    url: str,
    body: bytes,
    headers: Mapping[str, str],
    timeout: float = TIMEOUT_SECONDS,
    error_codes: Collection[str] = (),
) -> None:
    """POST `body`, following 307 and 308. Raise FetchError unless the answer is a success.

    The body of an error is quoted only if it is one of `error_codes`, since it might echo a secret.
    """
    with _clear_errors(url, error_codes):
        request = build_request(url, body, headers)
        for redirects_left in range(MAX_REDIRECTS, -1, -1):
            try:
                open_request(request, timeout).close()
                return
            except urllib.error.HTTPError as answer:
                if not redirects_left or not (redirected := _redirected(request, body, answer)):
                    raise
                answer.close()
                request = redirected


def _redirected(
    request: urllib.request.Request, body: bytes, answer: urllib.error.HTTPError
) -> urllib.request.Request | None:
    """The request to make next, or None if `answer` is no redirect that is safe to follow."""
    if answer.code not in REDIRECTS_THAT_KEEP_THE_BODY or not answer.headers["Location"]:
        return None
    try:
        old, new = urlsplit(request.full_url), urlsplit(urljoin(request.full_url, answer.headers["Location"]))
        # With default ports, this also holds from http://HOST to https://HOST.
        same_server = (old.hostname, old.port) == (new.hostname, new.port)
        headers = {
            name: value
            for name, value in request.unredirected_hdrs.items()
            if name == "Content-type" or (same_server and name != "Host")
        }
        return build_request(new.geturl(), body, headers) if new.scheme in (old.scheme, "https") else None
    except (ValueError, FetchError):
        return None


def retry_after_seconds(headers: Message) -> float | None:
    """The wait that `Retry-After` asks for, as seconds or as a date. None if it is absent or malformed."""
    value = headers.get("Retry-After", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    if (until := _http_date(value)) is None:
        return None
    # By the server's own clock, which may differ from ours.
    return max(0.0, until - (_http_date(headers.get("Date", "")) or time.time()))


def _http_date(text: str) -> float | None:
    try:
        date = email.utils.parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None


def _status_error(url: str, answer: urllib.error.HTTPError, error_codes: Collection[str]) -> FetchError:
    cause = f"answered with status {answer.code}"
    with suppress(OSError, http.client.HTTPException), answer:
        code = answer.read(MAX_ERROR_CODE_BYTES).decode(errors="replace").strip() if error_codes else ""
        if code in error_codes:
            cause += f" ({code})"
    return FetchError(url, cause, answer.code, retry_after_seconds(answer.headers), request_sent=True)


@contextmanager
def _clear_errors(url: str, error_codes: Collection[str] = ()) -> Iterator[None]:
    """Turn urllib's and http.client's errors into a FetchError that quotes no secret."""
    try:
        yield
    except urllib.error.HTTPError as error:
        raise _status_error(url, error, error_codes) from None
    except OSError as error:
        cause = getattr(error, "reason", error)
        # urllib wraps what goes wrong while it connects and sends, and not while it awaits the answer.
        sent = not isinstance(error, urllib.error.URLError)
        raise FetchError(url, str(getattr(cause, "strerror", None) or cause), request_sent=sent) from None
    except (http.client.InvalidURL, ValueError):  # Their messages quote the URL or the header.
        raise FetchError(url, "the URL or a header holds a character that is not allowed") from None
    except http.client.HTTPException:
        raise FetchError(url, "did not answer in HTTP", request_sent=True) from None
