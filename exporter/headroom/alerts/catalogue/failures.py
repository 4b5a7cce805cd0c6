"""Alerts on failures that have already happened: an OOM, a full volume or an oversized message."""

from headroom.core.findings import Alert

FIRING_SECONDS = 300

# A time, not `increase()`, which misses a failure that comes before the first scrape.
_RECENT = "time() - headroom_last_failure_timestamp_seconds{%s} < " + str(FIRING_SECONDS)

RAN_OUT = Alert(
    name="HeadroomRanOut",
    severity="critical",
    summary="Memory, disk space, descriptors or tasks ran out, and something failed.",
    remedy="Read the report in `headroom status`: it names what ran out and what to change.",
    expr=_RECENT % 'cause!="payload_too_large"'
    + " unless headroom_failure_recovered or headroom_failure_looping",
)
PAYLOAD_ERROR_LOGGED = Alert(
    name="HeadroomPayloadErrorLogged",
    severity="warning",
    summary="The server logged that a message was over a size limit.",
    remedy="Find the limit with `headroom probe URL`, then raise it or send smaller batches.",
    expr=_RECENT % 'cause="payload_too_large"',
)

ALERTS = (RAN_OUT, PAYLOAD_ERROR_LOGGED)
