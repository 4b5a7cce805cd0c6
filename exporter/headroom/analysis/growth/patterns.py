"""Tells how one process's memory grew. Each test asks for evidence that the other causes would not leave."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from headroom.analysis.growth.diagnosis import GrowthDiagnosis
from headroom.analysis.growth.episode import GrowthEpisode, Measure
from headroom.analysis.growth.series import Point
from headroom.core.units import MINUTE
from headroom.traffic.endpoints import OTHER

MOST = 0.75  # The share of the growth that a cause must explain.
LITTLE = 1 - MOST
CHANGED_RATIO = 1.5  # Traffic that differs by this much between two quarters has changed.
TRAFFIC_SLACK = 0.28  # What may go unexplained beside traffic, errors included, to what it explains.
BUSIEST_SHARE = 0.6  # Below MOST, since the busiest moment usually falls between two points.
SURE_ERRORS = 6  # Standard errors.
STEP_SHARE = 0.4  # Growth with this much between two points is a step, and has no rate.
FALL_SHARE = 0.15  # Memory that falls by this much on the way is not being kept.
LEAST_REQUESTS = 8  # Fewer say nothing of an endpoint.
LEAST_IN_A_QUARTER = 2
LIKELIER = 5.0  # As a log-likelihood: about 150 times.
LONGEST_LOAD_SECONDS = 30 * MINUTE
STEADY_RATIO = 0.82  # Of a late quarter's rate to the highest before it.
SLOWED_RATIO = 0.6  # Of the last quarter's rate to an early one's.
STOPPED_RATIO = 0.1
WARM_UP_POINTS = 32  # With fewer, three quarters of a cache's filling can look steady by chance.


def _time(point: Point) -> float:
    return point.time


def _requests(point: Point) -> float:
    return sum(point.requests)


def _in_flight(point: Point) -> float:
    return point.in_flight


def _live(point: Point) -> float:
    return point.live


def _free(point: Point) -> float:
    return point.free or 0


def diagnose(episode: GrowthEpisode, endpoints: Sequence[str], on_device: bool = False) -> GrowthDiagnosis:
    """`endpoints` names the counts in each point's `requests`."""
    knows_free = all(point.free is not None for point in episode.points)
    found = GrowthDiagnosis(
        "unclear",
        episode.start.time,
        episode.seconds,
        episode.growth,
        episode.top_at,
        episode.rise(_free) if knows_free else None,
    )
    if endpoint := _loaded_by(episode, endpoints):
        return replace(found, pattern="first_request", endpoint=endpoint)
    if not episode.is_long_enough or episode.growth <= 0:
        return found
    counts = {name: partial(Point.requests_to, endpoint=index) for index, name in enumerate(endpoints)}
    used: dict[str, Measure] = {n: c for n, c in counts.items() if episode.rise(c) >= LEAST_REQUESTS}
    # The bytes that each request holds while it is in flight, or none if that is not clear.
    each, error = episode.slope(_live, _in_flight, (_time, _requests))
    each = max(each, 0) if each > 2 * error else 0

    def at_rest(point: Point) -> float:
        return point.live - each * point.in_flight

    flying = episode.means(_in_flight)
    more_in_flight = (flying[-1] - flying[0]) * 4 / 3  # The quarters' middles are three quarters apart.
    if flying[-1] >= max(CHANGED_RATIO * flying[0], flying[0] + 2):
        rest = episode.means(at_rest)
        # An allocator keeps what the busiest moment took.
        at_busiest = each * (max(map(_in_flight, episode.points)) - episode.points[0].in_flight)
        is_explained = each > SURE_ERRORS * error and at_busiest >= BUSIEST_SHARE * episode.growth
        unexplained = abs(rest[-1] - rest[0]) * 4 / 3 + error * more_in_flight
        if is_explained and unexplained <= TRAFFIC_SLACK * each * more_in_flight:
            return replace(found, pattern="concurrency", change=(flying[0], flying[-1]))
        if (each + 3 * error) * more_in_flight > LITTLE * episode.growth / 2:
            return found  # The requests in flight may be part of it.
    kept = episode.rise(at_rest)
    if kept >= MOST * episode.growth and episode.rise(_live) >= MOST * episode.growth:
        return _of_kept_memory(found, episode, at_rest, used)
    if found.free_grown is None:
        return found
    if abs(kept) <= LITTLE * episode.growth and found.free_grown >= MOST * episode.growth:
        return _of_device_cache(found, episode) if on_device else _of_free_heap(found, episode, used)
    return replace(found, pattern="mixed") if min(kept, found.free_grown) > 0 else found


def _loaded_by(episode: GrowthEpisode, endpoints: Sequence[str]) -> str | None:
    """The one endpoint that was first used as live memory took one step, and has added nothing since."""
    points, steps = episode.points, episode.steps(_live)
    at = max(range(len(steps)), key=steps.__getitem__)
    before, after, last = points[max(0, at - 1)], points[min(at + 2, len(steps))], points[-1]
    whole = last.held - points[0].held
    if not (whole > 0 and after.live - before.live >= MOST * whole):
        return None
    if abs(last.live - after.live) > STOPPED_RATIO * whole:
        return None
    new = [i for i in range(len(endpoints)) if after.requests_to(i) and not before.requests_to(i)]
    is_in_use = len(new) == 1 and last.requests_to(new[0]) - after.requests_to(new[0]) >= LEAST_REQUESTS
    return endpoints[new[0]] if is_in_use else None


def _is_gradual(episode: GrowthEpisode, measure: Measure) -> bool:
    rise = episode.rise(measure)
    return max(episode.steps(measure)) < STEP_SHARE * rise and episode.worst_fall(measure) < FALL_SHARE * rise


def _body_size_ratio(episode: GrowthEpisode) -> float:
    """The mean request in the last quarter, to that in the first."""
    sizes, counts = episode.rises(lambda p: p.body_bytes), episode.rises(lambda p: p.bodies)
    first, last = ((sizes[i] + 1) / counts[i] if sizes[i] > 0 < counts[i] else 1 for i in (0, -1))
    return last / first


def _may_be_trimmed(episode: GrowthEpisode) -> bool:
    """Pages that `malloc_trim` gave back still count as free, and would pass for a leak beside them."""
    if episode.end.live <= 0 or episode.rise(lambda point: point.in_malloc) > episode.growth / 2:
        return True
    # Python's small objects are outside malloc. The median passes over a new thread's stack or arena.
    absent = episode.steps(lambda point: point.address_space - point.held)
    paces = sorted(step / seconds for step, seconds in zip(absent, episode.steps(_time), strict=True))
    return paces[len(paces) // 2] * episode.seconds > episode.growth / 2


def _of_free_heap(
    found: GrowthDiagnosis, episode: GrowthEpisode, used: dict[str, Measure]
) -> GrowthDiagnosis:
    """A burst, or larger requests, also leave free memory behind, which the next such requests will use."""
    is_sustained = min(episode.rises(_free)) >= STOPPED_RATIO * episode.growth
    if (
        is_sustained
        and not _may_be_trimmed(episode)
        and _is_gradual(episode, _free)
        and _body_size_ratio(episode) < CHANGED_RATIO
    ):
        found = replace(found, pattern="unused", endpoint=_driver(episode, _free, used)[1])
        return _with_rate(found, episode, lambda point: point.held)
    return found


def _of_device_cache(found: GrowthDiagnosis, episode: GrowthEpisode) -> GrowthDiagnosis:
    peaks, splits = episode.means(lambda point: point.peak), episode.means(lambda point: point.split)
    higher, more_split = (peaks[-1] - peaks[0]) * 4 / 3, (splits[-1] - splits[0]) * 4 / 3
    if higher >= MOST * episode.growth:
        return replace(found, pattern="peaks", change=(peaks[0], peaks[-1]))
    # A peak is remembered for a minute, and the points may be further apart: a rare one is missed.
    if higher > LITTLE * episode.growth or not _is_gradual(episode, lambda point: point.held):
        return found
    if more_split >= MOST * episode.growth:
        return replace(found, pattern="unused")
    return replace(found, pattern="reserved") if more_split <= LITTLE * episode.growth else found


def _driver(
    episode: GrowthEpisode, measure: Measure, used: dict[str, Measure]
) -> tuple[Measure | None, str | None]:
    """The count of requests that the growth follows better than the clock, and its endpoint if it has one.

    What was gained during an endpoint's requests would mislead: the slowest overlaps all the others, and
    whichever allocates next is the one that extends the heap.
    """
    if not used:
        return None, None
    misfits = sorted((episode.misfit(measure, count), name) for name, count in used.items())
    (best, name), clock, every = (
        misfits[0],
        episode.misfit(measure, _time),
        episode.misfit(measure, _requests),
    )
    rivals = [clock, *([every, misfits[1][0]] if len(used) > 1 else [])]
    if best + LIKELIER <= min(rivals):
        return used[name], None if name == OTHER else name
    return (_requests if every + LIKELIER <= clock else None), None


def _rates(episode: GrowthEpisode, measure: Measure, count: Measure) -> list[float] | None:
    """The growth for each thing counted, by quarter. None if a quarter has too few."""
    counted = episode.rises(count)
    if min(counted) < LEAST_IN_A_QUARTER:
        return None
    return [rise / number for rise, number in zip(episode.rises(measure), counted, strict=True)]


def _is_steady(rates: list[float], after_warm_up: bool) -> bool:
    rates = rates[1:] if after_warm_up else rates
    return min(rates) > max(rates) / 2 > 0 and min(rates[-2:]) >= STEADY_RATIO * max(rates[:-1])


def _has_slowed(rates: list[float]) -> bool:
    return rates[3] <= SLOWED_RATIO * rates[0]


def _is_slowing(rates: list[float]) -> bool:
    """It must still slow after the first quarter: a leak that follows a warm-up does not."""
    first, second, third, last = rates
    stopped = STOPPED_RATIO * first
    is_falling = second > stopped and min(rates) >= -stopped and last <= third + stopped / 2
    return is_falling and last <= SLOWED_RATIO * min(first, second) and last <= first / 2


def _tails_off(rates: list[float]) -> bool:
    """Whether it slows by degrees. A load runs at full speed and then stops."""
    first, second, third, last = rates
    is_gentle = second <= MOST * first and third > STOPPED_RATIO * second
    return is_gentle and (third <= first / 2 or last > STOPPED_RATIO * first)


def _of_kept_memory(
    found: GrowthDiagnosis, episode: GrowthEpisode, kept: Measure, used: dict[str, Measure]
) -> GrowthDiagnosis:
    if not _is_gradual(episode, kept):
        return found
    driver, endpoint = _driver(episode, kept, used)
    found, count = replace(found, endpoint=endpoint), driver or _requests
    # A model that loads in the background also grows steadily, by the clock.
    may_be_a_load = driver is None and episode.seconds < LONGEST_LOAD_SECONDS
    # What is kept for a while after each request also grows, for as long as requests come ever faster.
    counted = episode.rises(count)
    is_busier = counted[3] > CHANGED_RATIO * counted[1] and counted[2] > counted[1]

    def holds(test: Callable[[list[float]], bool], count: Measure) -> bool:
        return (rates := _rates(episode, kept, count)) is not None and test(rates)

    rates = _rates(episode, kept, count)
    is_steady = partial(_is_steady, after_warm_up=len(episode.points) >= WARM_UP_POINTS)
    if not (may_be_a_load or is_busier):
        if rates and is_steady(rates):
            return _with_rate(replace(found, pattern="steady", change=(rates[1], rates[3])), episode, kept)
        if driver is None and holds(is_steady, _time):
            return replace(found, pattern="steady")
    # A leak slows too, when its endpoint is called less. So every count that may drive it must agree.
    suspects = [_time, *([] if endpoint else used.values())]
    is_slowing = holds(_is_slowing, count) and all(holds(_has_slowed, suspect) for suspect in suspects)
    is_slowing &= not may_be_a_load or holds(_tails_off, _time)
    if rates and is_slowing and _body_size_ratio(episode) > 1 / CHANGED_RATIO:
        return replace(found, pattern="slowing", change=(rates[0], rates[3]))
    return found


def _with_rate(found: GrowthDiagnosis, episode: GrowthEpisode, measure: Measure) -> GrowthDiagnosis:
    requests = sum(episode.rises(_requests)[1:])
    rate = sum(episode.rises(measure)[1:]) / requests if requests >= LEAST_REQUESTS else 0
    return replace(found, bytes_per_request=rate if rate > 0 else None)
