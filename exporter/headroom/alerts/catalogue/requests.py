"""Alerts on request sizes and their limits."""

from headroom.core.findings import Alert

# Anyone who can reach a server can send one request that is too large, to a path that serves nothing.
MIN_REJECTIONS_ON_UNUSED_PATH = 3
NEAR_SAFE_SIZE_RATIO = 0.7
SAFE_SIZE_HOLD_SECONDS = 10.0  # The safe size dips while other work takes memory.

_LIMIT_IS_UNSAFE = (
    "(headroom_request_safe_size_bytes unless headroom_request_enforced_limit_bytes"
    " <= headroom_request_safe_size_bytes)"
)
_LOWER_THE_LIMIT = "Set the size limit of the server or its proxy below the safe size, or add memory."
_RAISE_OR_SHRINK = "Raise the limit of the server and of each proxy before it, or send smaller requests."
_IS_IN_USE = (
    "(headroom_request_largest_accepted_bytes"
    ' or ignoring (basis) headroom_request_limit_bytes{basis="probed"})'
)

REQUEST_LIMIT_MISMATCH = Alert(
    name="HeadroomRequestLimitMismatch",
    severity="warning",
    summary="The request size limit that is enforced is below the one that is configured.",
    remedy="Run `headroom probe` on the server and on each proxy before it, and raise the lowest limit.",
    expr="min without (endpoint) (headroom_request_enforced_limit_bytes / ignoring (basis) "
    'headroom_request_limit_bytes{basis="configured"}) < ${requests.mismatch_ratio}',
)
REQUESTS_NEAR_LIMIT = Alert(
    name="HeadroomRequestsNearLimit",
    severity="warning",
    summary="Requests are approaching the size limit.",
    remedy=_RAISE_OR_SHRINK,
    expr="headroom_request_recent_largest_accepted_bytes / headroom_request_enforced_limit_bytes"
    " >= ${requests.near_limit_ratio}",
)
REQUESTS_REJECTED = Alert(
    name="HeadroomRequestsRejected",
    severity="warning",
    summary="Requests are being rejected as too large.",
    remedy=_RAISE_OR_SHRINK,
    expr=f"headroom_request_recent_rejections >= {MIN_REJECTIONS_ON_UNUSED_PATH}"
    f" or (headroom_request_recent_rejections > 0 and ignoring (basis) {_IS_IN_USE})",
)
MANY_REQUESTS_REJECTED = Alert(
    name="HeadroomManyRequestsRejected",
    severity="critical",
    summary="A sizeable share of an endpoint's requests is being rejected as too large.",
    remedy=_RAISE_OR_SHRINK,
    expr='headroom_request_recent_rejections{endpoint!="other"} >= ${requests.page_rejections}'
    " and headroom_request_recent_rejections / headroom_request_recent_requests"
    " >= ${requests.page_rejected_ratio}"
    f" and ignoring (basis) {_IS_IN_USE}",
)
REQUEST_LIMIT_TOO_HIGH = Alert(
    name="HeadroomRequestLimitTooHigh",
    severity="warning",
    summary="No size limit keeps out a request that would exhaust the server's memory.",
    remedy=_LOWER_THE_LIMIT,
    expr=_LIMIT_IS_UNSAFE[1:-1],
    hold_seconds=SAFE_SIZE_HOLD_SECONDS,
)
REQUESTS_NEAR_SAFE_SIZE = Alert(
    name="HeadroomRequestsNearSafeSize",
    severity="warning",
    summary="Requests are approaching a size that would exhaust the server's memory.",
    remedy=_LOWER_THE_LIMIT,
    expr=f"headroom_request_recent_largest_accepted_bytes >= {NEAR_SAFE_SIZE_RATIO} * {_LIMIT_IS_UNSAFE}",
    hold_seconds=SAFE_SIZE_HOLD_SECONDS,
)

ALERTS = (
    REQUEST_LIMIT_MISMATCH,
    REQUESTS_NEAR_LIMIT,
    REQUESTS_REJECTED,
    MANY_REQUESTS_REJECTED,
    REQUEST_LIMIT_TOO_HIGH,
    REQUESTS_NEAR_SAFE_SIZE,
)
