"""Alerts on a pool's level, trend, bursts and steps. `analysis.pools` makes the same comparisons."""

from headroom.core.findings import Alert
from headroom.core.pools import COUNTED_KINDS
from headroom.core.units import HOUR, MINUTE

SHORT_FILL_SECONDS = 10 * MINUTE  # After this, a warning looks as far ahead as the growth has lasted.
SLOW_FILL_SECONDS = HOUR  # After this, growth is unlikely to be one download or a warm-up,
SLOW_FILL_REACH = 2  # and a warning looks this many times as far ahead.


def _in_both_units(template: str) -> str:
    """A volume's inodes have the labels of its bytes, and so metrics of their own, even for times."""
    under_floor = " or ".join(_UNDER_FLOOR.replace("UNIT", unit) for unit in ("bytes", *COUNTED_KINDS))
    for_others = template.replace("PREFIX_", "headroom_").replace(_UNDER_FLOOR, f"({under_floor})")
    for_inodes = template.replace("PREFIX_", "headroom_inode_").replace("UNIT", "inodes")
    return f'({for_others}) or label_replace({for_inodes}, "unit", "inodes", "", "")'


_RUNNING_OUT = "PREFIX_time_to_exhaustion_seconds < PREFIX_forecast_horizon_seconds"
# A page stays for a scrape after its fill has stopped. Negated, so that it cannot be read as time left.
_PAGE_HELD = "-PREFIX_page_held_seconds"
_UNDER_FLOOR = "headroom_least_available_UNIT < headroom_floor_UNIT"
_NEAR_MISS = (
    'headroom_burst_available_ratio{kind!="volume"} < ${thresholds.near_miss_ratio}'
    " and (headroom_burst_available_ratio < headroom_burst_scatter_ratio"
    " or headroom_burst_available_ratio < headroom_floor_bytes / headroom_capacity_bytes)"
)
_UNLESS_RUNNING_OUT = f" unless {_RUNNING_OUT} unless PREFIX_page_held_seconds"
# For pools whose RUNNING_OUT is muted, and so cannot page in this one's place.
NEARLY_EXHAUSTED_ALONE_EXPR = _in_both_units(_UNDER_FLOOR) + f" or ({_NEAR_MISS})"

RUNNING_OUT = Alert(
    name="HeadroomRunningOut",
    severity="critical",
    summary="A pool is filling steadily and will soon run out.",
    remedy="Stop or shrink what is consuming it, or add capacity.",
    expr=_in_both_units(
        _RUNNING_OUT
        + " and PREFIX_time_to_exhaustion_low_seconds < ${thresholds.critical_within} or "
        + _PAGE_HELD
    ),
)
NEARLY_EXHAUSTED = Alert(
    name="HeadroomNearlyExhausted",
    severity="critical",
    summary="A pool has next to nothing left, now or in erratic bursts.",
    remedy="Free some of it, or add capacity: the next allocation may fail.",
    expr=_in_both_units(_UNDER_FLOOR + _UNLESS_RUNNING_OUT)
    + f" or ({_NEAR_MISS}{_UNLESS_RUNNING_OUT.replace('PREFIX_', 'headroom_')})",
)
FILLING_UP = Alert(
    name="HeadroomFillingUp",
    severity="warning",
    summary="A pool has been filling for ten minutes or more and will run out within days.",
    remedy="Find the leak or the missing clean-up, or plan more capacity.",
    expr=_in_both_units(
        "PREFIX_time_to_exhaustion_seconds < ${thresholds.warning_within}"
        f" and (PREFIX_time_to_exhaustion_seconds < {SLOW_FILL_REACH} * PREFIX_trend_seconds"
        f" and PREFIX_trend_seconds >= {SLOW_FILL_SECONDS}"
        " or PREFIX_time_to_exhaustion_seconds < PREFIX_trend_seconds"
        f" and PREFIX_trend_seconds >= {SHORT_FILL_SECONDS})"
    ),
    linger_seconds=30 * MINUTE,
)
PEAKS_NEAR_LIMIT = Alert(
    name="HeadroomPeaksNearLimit",
    severity="warning",
    summary="Usage comes in bursts whose peaks are near the limit.",
    remedy="Make the bursts smaller, or add capacity.",
    expr="headroom_burst_available_ratio < ${thresholds.peak_ratio}",
)

NEXT_STEP_WILL_NOT_FIT = Alert(
    name="HeadroomNextStepWillNotFit",
    severity="warning",
    summary="Usage has been rising in steps, and there is no room for another.",
    remedy="Check whether more is to come. If it is, make the steps smaller or add capacity.",
    expr="headroom_next_step_bytes > 0",
)

ALERTS = (RUNNING_OUT, NEARLY_EXHAUSTED, FILLING_UP, PEAKS_NEAR_LIMIT, NEXT_STEP_WILL_NOT_FIT)
