"""Sizes a fleet from headroom's own metrics in Prometheus. Replicas of a workload are sized together."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import msgspec

from headroom.analysis.sizing.advice import (
    Observed,
    PoolSize,
    any_preallocates,
    listing_order,
    size_pool,
    use_of,
)
from headroom.analysis.sizing.peaks import Peaks
from headroom.analysis.sizing.tracker import SIZED_KINDS, WHOLE_MACHINE
from headroom.core.errors import InputError
from headroom.core.pools import WORKING_SET, Kind
from headroom.tools.replay.prometheus import Prometheus, QueryRange

STEPS = 96  # Enough to leave twelve periods to a workload that is younger than the others.
MAPPED_QUANTILE = 0.9  # Leaves out weights that were mapped only while they loaded.

_BY = "by (instance, namespace, pod, container, kind, pool)"
# Kubernetes makes its suffixes of these characters: a ReplicaSet's hash and a pod's own, or an ordinal.
_POD_SUFFIX = re.compile(
    r"(-[bcdfghjklmnpqrstvwxz2456789]{6,10})?-[bcdfghjklmnpqrstvwxz2456789]{5}$|-[0-9]+$"
)
_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(?:=~|!~|!=|=)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\s*"""

Labels = Mapping[str, str]
Points = list[tuple[float, int]]


class PoolKey(NamedTuple):
    workload: str
    kind: str
    pool: str


@dataclass(slots=True)
class _Replicas:
    """One pool, in every replica of a workload."""

    used: dict[float, int] = field(default_factory=dict)
    instances: set[str] = field(default_factory=set)
    capacity: tuple[float, int] = (0.0, 0)  # The latest, and when.
    killed_at: float | None = None
    resized_at: float = 0.0  # The last time that any replica had less than that capacity.
    mapped_bytes: int = 0
    max_workers: int | None = None
    in_container: bool = False  # A node's daemon named its container.


def parse_selector(text: str) -> str:
    """Label matchers as PromQL writes them, with or without braces."""
    matchers = text.strip().removeprefix("{").removesuffix("}").strip().removesuffix(",")
    if len(text) > 4096 or not re.fullmatch(f"{_MATCHER}(?:,{_MATCHER})*", matchers):
        raise ValueError('write label matchers, like \'namespace="prod", pod=~"llm-.*"\'')
    return matchers


def size_fleet(server: Prometheus, start: float, end: float, selector: str = "") -> list[PoolSize]:
    fleet = _Fleet(server, start, end, selector)
    sizes = []
    for key, replicas in sorted(fleet.pools().items()):
        if seen := fleet.observe(key, replicas):
            more = {"workload": key.workload, "instances": len(replicas.instances)}
            sizes.append(msgspec.structs.replace(size_pool(seen), max_workers=replicas.max_workers, **more))
    return sorted(sizes, key=listing_order)


def _workload(labels: Labels) -> str:
    if pod := labels.get("pod"):
        return "/".join(filter(None, (labels.get("namespace"), _POD_SUFFIX.sub("", pod))))
    return labels.get("instance", "")


def _key(labels: Labels, pool_label: str = "pool") -> PoolKey:
    own_prefix = f"{labels.get('namespace')}/{labels.get('pod')}/"
    pool = labels.get(pool_label, "").removeprefix(own_prefix)
    return PoolKey(_workload(labels), labels.get("kind", "cgroup"), pool)


def _in_steps(start: float, end: float) -> QueryRange:
    """In whole seconds, so that the last step falls on the end."""
    step = math.ceil((end - start) / STEPS)
    return QueryRange(end - step * math.ceil((end - start) / step), end, step)


class _Fleet:
    def __init__(self, server: Prometheus, start: float, end: float, selector: str) -> None:
        self._server, self._selector = server, selector
        self._span = _in_steps(start, end)
        self._servers: defaultdict[str, set[str]] = defaultdict(set)
        self._with_workers: set[PoolKey] = set()

    def pools(self) -> dict[PoolKey, _Replicas]:
        self._narrow_to_the_data()
        pools: defaultdict[PoolKey, _Replicas] = defaultdict(_Replicas)
        for labels, points in self._each(f"max {_BY} (max_over_time({self._range('peak_used_bytes')}))"):
            replicas = pools[_key(labels)]
            replicas.instances.add(labels.get("pod") or labels.get("instance", ""))
            replicas.in_container = labels.get("pool") != _key(labels).pool
            for time, used in points:
                replicas.used[time] = max(used, replicas.used.get(time, 0))
        self._add_limits(pools)
        self._add_workers(pools)
        read_only = self._each(
            f"min {_BY} (min_over_time({self._range('read_only', whole=True)})) == 1", True
        )
        for labels, _ in read_only:
            pools.pop(_key(labels), None)
        return {key: replicas for key, replicas in pools.items() if replicas.used}

    def observe(self, key: PoolKey, replicas: _Replicas) -> Observed | None:
        is_headrooms_own = key.kind == "cgroup" and not (replicas.in_container or key in self._with_workers)
        if key.kind not in SIZED_KINDS or is_headrooms_own or (key.kind, key.pool) == WORKING_SET[:2]:
            return None
        use = use_of(key.kind, key.pool)
        seen = Observed(
            cast(Kind, key.kind),
            key.pool,
            use,
            Peaks.of(replicas.used.items(), min(replicas.used), max(replicas.used)),
            replicas.capacity[1] or None,
            mapped_bytes=replicas.mapped_bytes,
            was_killed=replicas.killed_at is not None and replicas.killed_at > replicas.resized_at,
            preallocated=use == "device" and any_preallocates(self._servers[key.workload]),
        )
        return msgspec.structs.replace(seen, remark=WHOLE_MACHINE) if key.kind == "host" else seen

    def _narrow_to_the_data(self) -> None:
        """Spend the steps on the time that has samples, which may be an hour of the fortnight asked for."""
        # A node's daemon gives a pod's labels to its containers' pools, but not to the host's.
        kind = "" if self._selector else "host"
        for _ in range(3):
            found = list(self._each(f"count(last_over_time({self._range('peak_used_bytes', kind)}))"))
            if not found:
                raise InputError("it has no metrics from headroom for that time and --selector")
            span, times = self._span, [time for time, _ in found[0][1]]
            start, end = max(span.start, times[0] - span.step), times[-1]
            if not 0 < end - start < (span.end - span.start) / 2:
                return
            self._span = _in_steps(start, end)

    def _add_limits(self, pools: defaultdict[PoolKey, _Replicas]) -> None:
        earlier: defaultdict[PoolKey, dict[int, float]] = defaultdict(dict)  # When each limit was last seen.
        for labels, points in self._each(f"min {_BY} (last_over_time({self._range('capacity_bytes')}))"):
            key = _key(labels)
            pools[key].capacity = max(pools[key].capacity, points[-1])
            for time, capacity in points:
                earlier[key][capacity] = max(time, earlier[key].get(capacity, 0.0))
        for key, seen_at in earlier.items():
            smaller = (time for capacity, time in seen_at.items() if capacity < pools[key].capacity[1])
            pools[key].resized_at = max(smaller, default=0.0)
        for labels, points in self._each(f"max {_BY} ({self._kills_at_own_limit()})"):
            replicas = pools[_key(labels)]
            replicas.killed_at = max(replicas.killed_at or 0.0, points[-1][0] - self._span.step)
        mapped = self._range("part_bytes", whole=True, more='part="mapped_files"')
        for labels, points in self._each(
            f"max {_BY} (quantile_over_time({MAPPED_QUANTILE}, {mapped}))", True
        ):
            replicas = pools[_key(labels)]
            replicas.mapped_bytes = max(replicas.mapped_bytes, points[-1][1])

    def _kills_at_own_limit(self) -> str:
        """A cgroup also counts the kills that a shortage on the host causes. The daemon says which it was."""
        # The window is doubled, since an increase needs a sample before it.
        kills = f"(increase({self._range('oom_kills_total', 'cgroup', steps=2)}) > 0)"
        # Without the selector, whose labels the host's pool may lack.
        host, own = (
            f'last_over_time(headroom_last_failure_timestamp_seconds{{kind="{kind}",cause="host_oom"}}'
            f"[{int(2000 * self._span.step) + 1}ms])"
            for kind in ("host", "cgroup")
        )
        return f"({kills} unless on (instance) {host}) or ({kills} and on (instance, pool) {own})"

    def _add_workers(self, pools: defaultdict[PoolKey, _Replicas]) -> None:
        workers = f"last_over_time({self._range('worker_info', whole=True)})"
        for labels, _ in self._each(f"group by (instance, namespace, pod, cgroup, server) ({workers})", True):
            self._with_workers.add(_key(labels, "cgroup"))
            # A node's GPUs belong to no pod, so they go by its instance.
            for workload in (_workload(labels), labels.get("instance", "")):
                self._servers[workload].add(labels.get("server", ""))
        latest = f"min {_BY} (last_over_time({self._range('suggested_max_workers')}))"
        for labels, points in self._each(latest, True):
            replicas, count = pools[_key(labels)], points[-1][1]
            replicas.max_workers = count if replicas.max_workers is None else min(count, replicas.max_workers)

    def _range(
        self, metric: str, kind: str = "", *, whole: bool = False, steps: int = 1, more: str = ""
    ) -> str:
        """A range selector that covers a step, or the whole time."""
        matchers = ",".join(filter(None, (f'kind="{kind}"' if kind else "", more, self._selector)))
        seconds = self._span.end - self._span.start if whole else steps * self._span.step
        return f"headroom_{metric}{{{matchers}}}[{int(1000 * seconds) + 1}ms]"

    def _each(self, query: str, at_the_end: bool = False) -> Iterator[tuple[Labels, Points]]:
        span = self._span
        if at_the_end:
            span = QueryRange(span.end, span.end + 0.001, 1.0)
        return self._server.series(query, span)
