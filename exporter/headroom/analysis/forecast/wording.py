"""Words for a staircase, and for an alert that stays open after its cause has gone."""

from headroom.analysis.forecast.outlook import Outlook
from headroom.analysis.pool_advice import describe_level, describe_room
from headroom.core.pools import Pool
from headroom.core.text import printable
from headroom.core.units import format_amount


def describe_staircase(pool: Pool, outlook: Outlook) -> str:
    step = format_amount(outlook.next_step or 0, pool.id.unit)
    return f"{_name(pool)} is filling in steps, and the next may take {step}: {describe_room(pool)}."


def describe_end(pool: Pool, outlook: Outlook) -> str:
    """Has no countdown, since an alert keeps its last words until it resolves."""
    if outlook.running_out and outlook.page_held_seconds is None:
        return f"{_name(pool)} went on filling until it paged, with {describe_room(pool)}."
    if outlook.room_is_back:
        return f"{_name(pool)} was filling up, but the room is back: {describe_room(pool)}."
    if outlook.stopped:
        return f"{_name(pool)} was filling up, but the fill has stopped, with {describe_room(pool)}."
    return f"{_name(pool)} was filling up, but is no longer expected to run out soon: {describe_room(pool)}."


def describe_floor(pool: Pool, outlook: Outlook) -> str:
    if outlook.least_available is None or pool.available < outlook.floor:
        return describe_level(pool, outlook)
    least = format_amount(outlook.least_available, pool.id.unit)
    return f"{_name(pool)} was down to {least}, but the room is back: {describe_room(pool)}."


def _name(pool: Pool) -> str:
    return printable(str(pool.id))
