"""Words for a staircase, and for an alert that stays open after its cause has gone."""

from headroom.analysis import pool_advice
from headroom.analysis.forecast.outlook import Outlook
from headroom.core.pools import Pool
from headroom.core.text import printable
from headroom.core.units import format_amount


def describe_staircase(pool: Pool, outlook: Outlook) -> str:
    step = format_amount(outlook.next_step or 0, pool.id.unit)
    return f"{_name(pool)} is filling in steps, and the next may take {step}: {_room(pool)}."


def describe_end(pool: Pool, outlook: Outlook) -> str:
    """Has no countdown, since an alert keeps its last words until it resolves."""
    if outlook.running_out and outlook.page_held_seconds is None:
        return f"{_name(pool)} went on filling until it paged, with {_room(pool)}."
    if outlook.room_is_back:
        return f"{_name(pool)} was filling up, but the room is back: {_room(pool)}."
    if outlook.stopped:
        return f"{_name(pool)} was filling up, but the fill has stopped, with {_room(pool)}."
    return f"{_name(pool)} was filling up, but is no longer expected to run out soon: {_room(pool)}."


def describe_floor(pool: Pool, outlook: Outlook) -> str:
    if outlook.least_available is None or pool.available < outlook.floor:
        return pool_advice.describe_level(pool, outlook)
    least = format_amount(outlook.least_available, pool.id.unit)
    return f"{_name(pool)} was down to {least}, but the room is back: {_room(pool)}."


def _name(pool: Pool) -> str:
    return printable(str(pool.id))


def _room(pool: Pool) -> str:
    available, capacity = (format_amount(amount, pool.id.unit) for amount in (pool.available, pool.capacity))
    return f"{available} of {capacity} available"
