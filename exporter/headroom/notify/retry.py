"""Which failed deliveries are tried again, and how soon."""

from enum import Enum, auto
from http import HTTPStatus

from headroom.core.fetch import FetchError
from headroom.core.units import MINUTE

MAX_RETRY_AFTER_SECONDS = 10 * MINUTE  # A wrong header must not silence a receiver for hours.


class AttemptFailure(Enum):
    """How a delivery attempt failed, which decides whether it is retried."""

    TEMPORARY = auto()  # Not delivered, and worth another try.
    UNANSWERED = auto()  # Perhaps delivered, so that another try may be a second page.
    PERMANENT = auto()  # The same request would get the same answer.


def classify_failure(error: Exception) -> AttemptFailure:
    """Alertmanager retries 5xx only. HTTP also lets a client repeat a request after 408 and 429."""
    if not isinstance(error, FetchError):
        return AttemptFailure.TEMPORARY
    if error.status is None:
        return AttemptFailure.UNANSWERED if error.request_sent else AttemptFailure.TEMPORARY
    if error.status >= 500 or error.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        return AttemptFailure.TEMPORARY
    return AttemptFailure.PERMANENT


def requested_delay_seconds(error: Exception) -> float:
    """The receiver's `Retry-After`, capped at `MAX_RETRY_AFTER_SECONDS`; zero if it gave none."""
    asked = error.retry_after if isinstance(error, FetchError) else None
    return min(asked or 0.0, MAX_RETRY_AFTER_SECONDS)
