"""Narrows down the largest body that a server accepts, and checks that size is the reason.

A small invalid body shows how the server answers what it has accepted. Any other answer to a larger one
counts as a rejection for the moment. The limit that results is believed only if it holds when asked again,
between answers that show the server to be up. If the server does not blame the size, the result says so.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from headroom.core.units import KIB, MIB
from headroom.traffic.probe.exchange import JSON, OPAQUE, Answer, UnreachableError
from headroom.traffic.probe.target import ProbeTarget

SMALL_BYTES = 64
FIRST_BYTES = MIB
GROWTH_FACTOR = 4  # Upwards from small, so that a server never sees a body far above the last that it took.
ATTEMPTS = 3
MAX_PAUSE_SECONDS = 30

# Limits are mostly round numbers, and trying those first saves most of a bisection.
_ROUND_LIMITS = sorted(
    {6_553_500}  # TorchServe and Multi Model Server.
    | {
        count * unit
        for count in (1, 2, 3, 4, 5, 6, 8, 10, 16, 20, 25, 32, 50, 64, 100, 128, 200, 256, 500, 512)
        for unit in (KIB, 10**6, MIB, 10**9, KIB * MIB)
    }
)
_SIZE_WORDS = re.compile(
    r"too[ _-]?(?:large|big)|length limit|(?:size|length|body|payload).{0,60}exceed"
    r"|exceed.{0,60}(?:size|length|limit|maximum)|larger than",
    re.IGNORECASE,
)
_OTHER_LIMITS = re.compile(
    r"\btokens\b|context (?:size|length|window)|rate.?limit|quota|deadline|time(?:d )?out|time limit"
    r"|out of memory|memory ?error|memory limit|allowed memory|\bOOM\b",
    re.IGNORECASE,
)
# The probe's body as servers quote it: as sent, escaped, or in base64, hexadecimal or decimal.
_ECHO = re.compile(
    r"headroom_probe|xxxx|\ufffd|\xff|\\xff|\\u(?:fffd|00ff)|eHh4|////|787878|ffffff|255, ?255"
)
# Multi Model Server's workers, and older TorchServe's, die of JSON that they cannot parse.
_FRAGILE_PATHS = re.compile(r"/predictions/|/invocations$|/models/[^/]+/invoke$")
_LOGIN_STATUSES = (401, 403, 407)
_OUTAGE_STATUSES = (None, 502, 503, 504)
_UNREAD_STATUSES = (404, 405, 415, 501)
_MAY_BE_A_CRASH = (
    "The server does not say that size is the reason. A worker that dies of larger bodies and is replaced "
    "looks the same, so check its log."
)
_MAY_BE_ANOTHER_ERROR = (
    "The server does not say that size is the reason, so this may be another error. Check its log."
)


class ProbeError(Exception):
    """The limit could not be measured. The message says why, and holds no secret."""


class LoginError(ProbeError):
    """The server refused the credentials, or wants some."""


class OutageError(ProbeError):
    """The server was down, or went down during the probe."""

    def __init__(self, message: str, survived: int | None) -> None:
        super().__init__(message)
        self.survived = survived  # The largest body that it took, if it went down during the probe.


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The limit that a probe measured, with any reason to doubt it."""

    limit: int | None  # The largest body accepted; None if all up to `maximum` were.
    maximum: int
    rejection: str | None  # How one byte more is answered.
    requests: int
    caveat: str | None
    size_refusal: bool | None = None  # Whether the rejection blames the size; None without a rejection.
    is_reworded: bool = False  # The rejection differs from a small body's answer in its words alone.


def describe(answer: Answer) -> str:
    return "a closed connection" if answer.status is None else f"HTTP {answer.status}"


def _wording(answer: Answer) -> str:
    """An answer's text, less what varies by itself: figures, identifiers and any echo of the body."""
    before_echo = _ECHO.split(answer.text, maxsplit=1)[0]
    return " ".join(word for word in re.findall(r"\w+", before_echo) if word.isalpha())[:200]


class Probe:
    """One search for a URL's request size limit. `pause` sleeps, or raises to cancel."""

    def __init__(
        self, target: ProbeTarget, send: Callable[[int, str], Answer], pause: Callable[[float], None]
    ) -> None:
        self._url = target.url
        self._send = send
        self._pause = pause
        self._type_is_given = "content-type" in target.headers
        default_type = OPAQUE if _FRAGILE_PATHS.search(target.path) else JSON
        self._content_type = target.headers.get("content-type", default_type)
        self._requests = 0
        self._survived: int | None = None
        self._baseline = Answer(None)
        self._wordings: set[str] = (
            set()
        )  # Of answers that are no rejection. Empty if they vary by themselves.

    def run(self, maximum: int) -> ProbeResult:
        """Find the limit, with bodies of at most `maximum` bytes. Raise ProbeError if it is not confirmed."""
        small = self._learn_baseline(min(SMALL_BYTES, maximum))
        first = self._search(small, small, maximum)
        if first.limit is None or not first.is_reworded:
            return first
        # A parser words its complaint by what it has read, so a real refusal may lie further on.
        self._wordings.clear()
        further = self._search(small, first.limit + 1, maximum)
        if not further.size_refusal:
            return replace(first, requests=self._requests)
        caveat = f"Above {first.limit:,} bytes its answer is worded differently, which may be a lower limit."
        return replace(further, caveat=caveat)

    def _search(self, small: int, accepted: int, maximum: int) -> ProbeResult:
        for _ in range(ATTEMPTS):
            limit = self._find_limit(accepted, maximum)
            if limit == maximum:
                return ProbeResult(None, maximum, None, self._requests, self._caveat())
            if rejection := self._confirm(small, limit):
                return self._result(limit, maximum, rejection)
        raise ProbeError(
            f"{self._url} answers the same size in different ways; it is unsteady, or its replicas differ"
        )

    def _result(self, limit: int, maximum: int, rejection: Answer) -> ProbeResult:
        result = ProbeResult(limit, maximum, describe(rejection), self._requests, self._caveat(), True)
        if self._blames_size(rejection):
            return result
        is_reworded = rejection.status == self._baseline.status
        may_be_a_crash = not is_reworded and (rejection.status is None or rejection.status >= 500)
        caveat = _MAY_BE_A_CRASH if may_be_a_crash else _MAY_BE_ANOTHER_ERROR
        return replace(result, caveat=caveat, size_refusal=False, is_reworded=is_reworded)

    def _learn_baseline(self, small: int) -> int:
        """Record how the server answers a small body that it accepts, and return that body's size."""
        answer = self._post(small)
        if answer.status == 415 and not self._type_is_given:
            self._content_type = JSON if self._content_type == OPAQUE else OPAQUE
            answer = self._post(small)
        if answer.status == 413:
            small, answer = 0, self._post(0)
        if answer.status == 413:
            raise ProbeError(f"{self._url} answers HTTP 413 even to an empty body")
        self._baseline = self._require_service(small, answer)
        self._survived = small
        if self._baseline.text and (self._baseline.status or 0) >= 400:
            self._wordings = {_wording(self._post(small))} & {_wording(self._baseline)}
        return small

    def _require_service(self, small: int, answer: Answer) -> Answer:
        """Raise unless a small body gets an answer from the server itself, given a moment to recover."""
        for _ in range(ATTEMPTS - 1):
            if not _is_outage(answer):
                break
            self._pause(0.5)
            answer = self._post(small)
        if _is_outage(answer):
            raise self._outage(f"{describe(answer)} for a body of {small} bytes")
        if answer.status in _LOGIN_STATUSES:
            raise LoginError(
                f"{self._url} refused the login ({describe(answer)}); give a valid authentication header"
            )
        if 300 <= (answer.status or 0) < 400:
            raise ProbeError(f"{self._url} redirects ({describe(answer)}); probe the URL that it leads to")
        return answer

    def _find_limit(self, accepted: int, maximum: int) -> int:
        """The largest size accepted: grow the body until it is rejected, try round sizes, then bisect."""
        size = min(FIRST_BYTES if accepted < FIRST_BYTES else accepted * GROWTH_FACTOR, maximum)
        while self._accepts(size):
            if size == maximum:
                return size
            accepted, size = size, min(size * GROWTH_FACTOR, maximum)
        rejected = size
        while candidates := [limit for limit in _ROUND_LIMITS if accepted < limit < rejected]:
            accepted, rejected = self._split(accepted, candidates[len(candidates) // 2], rejected)
        # A round limit is itself either the last size accepted or the first rejected.
        for size in (accepted + 1, rejected - 1):
            if accepted < size < rejected:
                accepted, rejected = self._split(accepted, size, rejected)
        while rejected - accepted > 1:
            accepted, rejected = self._split(accepted, (accepted + rejected) // 2, rejected)
        return accepted

    def _split(self, accepted: int, size: int, rejected: int) -> tuple[int, int]:
        return (size, rejected) if self._accepts(size) else (accepted, size)

    def _confirm(self, small: int, limit: int) -> Answer | None:
        """The answer to one byte more, if `limit` holds. Sends each twice, since replicas may differ."""
        if not (self._accepts(limit) and self._accepts(limit)):
            self._require_service(small, self._post(small))
            return None
        for _ in range(2):
            answer = self._post(limit + 1)
            if not self._is_rejection(answer):
                return None
            if self._blames_size(answer):
                continue
            control = self._post(small)
            if self._is_rejection(control):
                self._require_service(small, control)
                return None
        return answer

    def _accepts(self, size: int) -> bool:
        if self._is_rejection(self._post(size)):
            return False
        self._survived = max(size, self._survived or 0)
        return True

    def _blames_size(self, answer: Answer) -> bool:
        newly_mentioned = _SIZE_WORDS.search(answer.text) and not _SIZE_WORDS.search(self._baseline.text)
        return answer.status == 413 or bool(newly_mentioned and not _OTHER_LIMITS.search(answer.text))

    def _is_rejection(self, answer: Answer) -> bool:
        if self._blames_size(answer):
            return True
        if 200 <= (answer.status or 0) < 300:
            return False
        if answer.status != self._baseline.status:
            return True
        return bool(self._wordings) and _wording(answer) not in self._wordings

    def _post(self, size: int) -> Answer:
        for attempt in range(2 * ATTEMPTS):
            self._pause(0)
            self._requests += 1
            try:
                answer = self._send(size, self._content_type)
            except UnreachableError as error:
                raise self._outage(str(error)) from None
            if answer.status in (408, 504) and size > SMALL_BYTES:
                raise self._outage(f"{describe(answer)}, a timeout, for a body of {size:,} bytes")
            if answer.status != 429:
                return answer
            self._pause(min(answer.retry_after or 0.5 * 2**attempt, MAX_PAUSE_SECONDS))
        raise ProbeError(f"{self._url} keeps limiting the rate of requests (HTTP 429)")

    def _outage(self, cause: str) -> OutageError:
        if self._survived is None:
            return OutageError(f"{self._url} is not serving: {cause}", None)
        return OutageError(
            f"{self._url} stopped serving during the probe ({cause}), which is not a size limit; "
            f"it had accepted {self._survived:,} bytes",
            self._survived,
        )

    def _caveat(self) -> str | None:
        if self._baseline.status not in _UNREAD_STATUSES:
            return None
        return (
            f"Small bodies get {describe(self._baseline)}, so a limit that only the application applies "
            "would not show. A path that takes POST requests shows both."
        )


def _is_outage(answer: Answer) -> bool:
    # TorchServe and Multi Model Server answer 503 when a handler cannot use its input.
    return answer.status in _OUTAGE_STATUSES and "Prediction failed" not in answer.text
