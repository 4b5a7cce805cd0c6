"""Says in words how a pool is running out."""

from headroom.analysis.forecast import Outlook
from headroom.core.pools import Pool
from headroom.core.text import printable
from headroom.core.units import DAY, HOUR, MINUTE, format_amount, format_duration, format_part, format_size


def describe_trend(pool: Pool, outlook: Outlook) -> str:
    left, low, high = outlook.seconds_left, outlook.seconds_left_low, outlook.seconds_left_high
    if not (left and outlook.rate) or low is None or high is None:
        return describe_level(pool, outlook)
    name, pace = printable(str(pool.id)), _pace(outlook.rate, left, pool)
    if pool.used < outlook.peak_used - pool.available / 2 and pool.available > 2 * high * outlook.rate:
        return f"{name} was {format_duration(left)} from running out, at {pace}; {describe_room(pool)} now."
    earliest, latest = format_duration(low), format_duration(high)
    spread = f" ({earliest} to {latest})" if earliest != latest else ""
    end = "reaches eviction" if pool.eviction else "reaches its reserve" if pool.reserve else "runs out"
    return f"{name} {end} in about {format_duration(left)}{spread}: {describe_room(pool)}, falling by {pace}."


def describe_level(pool: Pool, outlook: Outlook) -> str:
    if outlook.least_available is not None and outlook.least_available < pool.available:
        least = format_amount(outlook.least_available, pool.id.unit)
        name = printable(str(pool.id))
        return f"{name} was down to {least} within the last minute; {describe_room(pool)} now."
    state = "is nearly exhausted" if pool.available > 0 else "has run out"
    if pool.eviction or pool.reserve:
        state = "is near " if pool.available > 0 else "has reached "
        state += "eviction" if pool.eviction else "its reserve"
    return f"{printable(str(pool.id))} {state}: {describe_room(pool)}."


def describe_bursts(pool: Pool, outlook: Outlook) -> str:
    worst_ratio = outlook.burst_available_ratio or 0.0
    return (
        f"{printable(str(pool.id))} is used in bursts, and a recent one left only "
        f"{format_size(worst_ratio * pool.capacity)} ({100 * worst_ratio:.1f} %); {describe_room(pool)} now."
    )


def describe_room(pool: Pool) -> str:
    return f"{format_part(pool.available, pool.capacity, pool.id.unit)} available"


def _pace(rate: float, seconds_left: float, pool: Pool) -> str:
    """The rate, in a unit of time that suits what is left."""
    units = (("a day", DAY), ("an hour", HOUR), ("a minute", MINUTE))
    name, length = next((unit for unit in units if seconds_left >= 2 * unit[1]), ("a second", 1))
    return f"{format_amount(rate * length, pool.id.unit)} {name}"
