"""A periodic line in the log, for platforms where nothing can scrape and only a log filter can alarm."""

import logging

from headroom.analysis.report import Report
from headroom.core.units import format_amount, format_duration
from headroom.web.status import PoolStatus, build_status

MAX_POOLS_LISTED = 5

log = logging.getLogger(__name__)


def log_summary(report: Report) -> None:
    """Log one line with the counts of alerts and of sources that are down, and the tightest pools."""
    status = build_status(report)
    pools = [pool for pool in status.pools if pool.free_share is not None and not pool.read_only]
    forecasts = [pool.seconds_left for pool in pools if pool.seconds_left is not None]
    shares = [pool.free_share for pool in pools if pool.free_share is not None]
    critical = sum(alert.severity == "critical" for alert in status.alerts)
    fields = {
        "headroom_summary": 1,
        "critical_alerts": critical,
        "warning_alerts": len(status.alerts) - critical,
        "sources_down": sum(not source.up for source in status.sources),
        "least_available_ratio": round(min(shares), 4) if shares else None,
        "least_seconds_left": round(min(forecasts)) if forecasts else None,
    }
    counts = "{critical_alerts} critical, {warning_alerts} warning, {sources_down} sources down".format_map(
        fields
    )
    named = [pool for pool in pools if pool.unit == "bytes" or pool is pools[0]][:MAX_POOLS_LISTED]
    log.info("summary: %s", "; ".join([counts, *map(_describe_pool, named)]), extra={"fields": fields})


def _describe_pool(pool: PoolStatus) -> str:
    left = "" if pool.seconds_left is None else f", full in {format_duration(pool.seconds_left)}"
    room = format_amount(pool.available or 0, pool.unit)
    return f"{pool.kind} {pool.pool} has {room} left ({pool.full_percent}% full){left}"
