"""Which request size limit is really enforced, and how close requests come to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from headroom.alerts.catalogue import requests as alerts
from headroom.analysis.remedies import requests as remedies
from headroom.analysis.request_cost.findings import advised_limit, keep_limit, unsafe_requests
from headroom.analysis.request_cost.safe_size import SafeSize, SafeSizeAnalysis
from headroom.config.requests import RequestsConfig
from headroom.core.facts.requests import ConfiguredLimit, EndpointTraffic, IntakeCounts, ProbedLimit
from headroom.core.findings import Alert, Finding
from headroom.core.snapshot import Snapshot
from headroom.core.units import KIB, format_duration, format_size
from headroom.traffic.endpoints import OTHER

WHOLE_SERVER = "*"  # The endpoint that stands for every other, so that a limit shows before any request.
HEADER_BYTES = 64 * KIB  # A logged size may include the headers, and so pass a limit that holds.

Basis = Literal["configured", "observed", "probed"]


@dataclass(frozen=True, slots=True)
class EndpointView:
    """One endpoint's traffic, and its size limit as configured, observed, probed and enforced."""

    endpoint: str
    traffic: EndpointTraffic | None
    configured_bytes: int | None
    observed_bytes: int | None  # One byte less than the smallest rejected: the limit is no higher.
    probed_bytes: int | None
    enforced_bytes: int | None  # The lowest limit that no accepted request has exceeded.
    enforced_basis: Basis | None
    safe_size: SafeSize | None = None


@dataclass(frozen=True, slots=True)
class RequestsView:
    """Every endpoint's traffic and limits, and the line counts of each input."""

    endpoints: tuple[EndpointView, ...] = ()
    configured_by: str | None = None
    inputs: tuple[IntakeCounts, ...] = ()


class _Limit(NamedTuple):
    size: int
    basis: Basis
    evidence: str
    source: str | None = None
    setting: ConfiguredLimit | None = None


class _EndpointLimits(msgspec.Struct, frozen=True):
    """One endpoint's view, with the limits that its findings describe."""

    view: EndpointView
    enforced: _Limit | None
    configured: ConfiguredLimit | None  # The lower of the server's and the platform's.
    server: ConfiguredLimit | None


class RequestAnalysis:
    """Finds limits that are not enforced as configured, and requests near or over the limit."""

    def __init__(self, config: RequestsConfig) -> None:
        self._config = config
        self._safe_sizes = SafeSizeAnalysis()

    def update(self, snapshot: Snapshot) -> tuple[RequestsView, list[Finding]]:
        traffic = {each.endpoint: each for each in snapshot.facts_of(EndpointTraffic)}
        probes = snapshot.facts_of(ProbedLimit)
        settings = snapshot.facts_of(ConfiguredLimit)
        names = {*traffic, *(probe.endpoint for probe in probes), *([WHOLE_SERVER] if settings else [])}
        safe = self._safe_sizes.update(snapshot)
        cases = [_assess(name, traffic, probes, settings, safe.get(name)) for name in sorted(names)]
        findings = [*self._mismatch(cases), *(finding for case in cases for finding in self._traffic(case))]
        configured = min(settings, key=lambda setting: setting.size, default=None)
        view = RequestsView(
            endpoints=tuple(case.view for case in cases),
            configured_by=configured.origin if configured else None,
            inputs=tuple(snapshot.facts_of(IntakeCounts)),
        )
        return view, findings

    def _mismatch(self, cases: Sequence[_EndpointLimits]) -> Iterator[Finding]:
        """One alert for the server, about its worst endpoint."""
        short = [
            (case.enforced, case.configured, case.server)
            for case in cases
            if case.enforced and case.configured and self._is_mismatch(case.enforced, case.configured)
        ]
        if not short:
            return
        enforced, configured, server = min(short, key=lambda each: each[0].size)
        yield Finding(
            alerts.REQUEST_LIMIT_MISMATCH,
            f"The request size limit is configured as {_exact_size(configured.size)} by {configured.origin}, "
            f"but {_limit_text(enforced)}: {enforced.size / configured.size:.1%} of it.",
            _mismatch_remedies(enforced, configured, server),
            source=enforced.source,
        )

    def _is_mismatch(self, enforced: _Limit, configured: ConfiguredLimit) -> bool:
        return enforced.size / configured.size < self._config.mismatch_ratio

    def _traffic(self, case: _EndpointLimits) -> Iterator[Finding]:
        traffic, enforced, config = case.view.traffic, case.enforced, self._config
        if traffic is None:
            return
        window = format_duration(config.window)
        where = "other paths" if traffic.endpoint == OTHER else traffic.endpoint
        if safe := case.view.safe_size:
            own_setting = case.server if config.limit is None else None
            yield from unsafe_requests(traffic, safe, case.view.enforced_bytes, own_setting)
        largest = traffic.recent_largest_accepted
        if enforced and largest and largest >= config.near_limit_ratio * enforced.size:
            yield self._finding(
                alerts.REQUESTS_NEAR_LIMIT,
                f"The largest request to {where} accepted in the last {window} was {format_size(largest)}, "
                f"{min(1, largest / max(1, enforced.size)):.0%} of the limit; {_limit_text(enforced)}.",
                case,
                traffic,
            )
        rejected = traffic.recent_rejections
        is_in_use = traffic.largest_accepted is not None or case.view.probed_bytes is not None
        if rejected < (1 if is_in_use else alerts.MIN_REJECTIONS_ON_UNUSED_PATH):
            return
        description = (
            f"{rejected:,} of {traffic.recent_requests:,} requests to {where} in the last {window} got HTTP "
            f"413{_sizes_seen(traffic)}; {_limit_text(enforced) if enforced else 'the limit is not known'}."
        )
        yield self._finding(alerts.REQUESTS_REJECTED, description, case, traffic)
        is_many = rejected / traffic.recent_requests >= config.page_rejected_ratio
        if is_in_use and is_many and rejected >= config.page_rejections and traffic.endpoint != OTHER:
            yield self._finding(alerts.MANY_REQUESTS_REJECTED, description, case, traffic)

    def _finding(
        self, alert: Alert, description: str, case: _EndpointLimits, traffic: EndpointTraffic
    ) -> Finding:
        return Finding(
            alert,
            description,
            self._remedies(case, traffic),
            source=traffic.source,
            labels=(("endpoint", traffic.endpoint),),
        )

    def _remedies(self, case: _EndpointLimits, traffic: EndpointTraffic) -> tuple[str, ...]:
        enforced, configured = case.enforced, case.configured
        if enforced and configured and self._is_mismatch(enforced, configured):
            return _mismatch_remedies(enforced, configured, case.server)
        limit, safe = enforced.size if enforced else traffic.largest_accepted or 0, case.view.safe_size
        if safe and remedies.raised_size(limit, traffic.recent_largest or 0) > advised_limit(safe):
            return keep_limit(safe)
        return remedies.raise_limit(
            limit,
            traffic.recent_largest or 0,
            enforced.setting if enforced and enforced.setting else case.server,
            is_known=enforced is not None,
        )


def _assess(
    name: str,
    all_traffic: dict[str, EndpointTraffic],
    probes: Sequence[ProbedLimit],
    settings: Sequence[ConfiguredLimit],
    safe_size: SafeSize | None,
) -> _EndpointLimits:
    """Work out an endpoint's enforced limit from settings, probes and logged rejections."""
    traffic = all_traffic.get(name)
    relevant_traffic = all_traffic.values() if name == WHOLE_SERVER else [traffic] if traffic else []
    served = max((each.largest_accepted or 0 for each in relevant_traffic), default=0) - HEADER_BYTES
    own_probes = [probe for probe in probes if probe.endpoint == name]
    probes = own_probes or probes  # Most limits apply to a whole server.
    observed = _observed(traffic, settings)

    limits = [
        _Limit(probe.accepted, "probed", f"a probe of {probe.endpoint}", probe.source)
        for probe in probes
        if probe.is_limit
    ]
    if traffic and observed is not None:
        limits.append(_Limit(observed, "observed", f"rejections at {name}", traffic.source))
    passed_by_probes = min((probe.accepted for probe in probes), default=0)
    for setting in settings:
        size = setting.in_force or setting.size
        if setting.is_platform or (size >= passed_by_probes and not setting.is_assumed):
            evidence = "the server's other settings" if setting.in_force else setting.origin
            limits.append(_Limit(size, "configured", evidence, setting=setting))
    # A limit that a real request has passed is not in force, whatever says so.
    enforced = min(
        (limit for limit in limits if limit.size >= served), key=lambda limit: limit.size, default=None
    )

    configured = min(settings, key=lambda setting: setting.size, default=None)
    view = EndpointView(
        endpoint=name,
        traffic=traffic,
        configured_bytes=configured.size if configured else None,
        observed_bytes=observed,
        probed_bytes=min((probe.accepted for probe in own_probes if probe.is_limit), default=None),
        enforced_bytes=enforced.size if enforced else None,
        enforced_basis=enforced.basis if enforced else None,
        safe_size=safe_size,
    )
    server = next((setting for setting in settings if not setting.is_platform), None)
    return _EndpointLimits(view, enforced, configured, server)


def _observed(traffic: EndpointTraffic | None, settings: Sequence[ConfiguredLimit]) -> int | None:
    """The upper bound on the limit that logged 413s give, or None if they give none."""
    if traffic is None or traffic.smallest_rejected is None or traffic.largest_accepted is None:
        return None
    if any(traffic.smallest_rejected < setting.smallest_size_rejection for setting in settings):
        return None
    return traffic.smallest_rejected - 1


def _mismatch_remedies(
    enforced: _Limit, configured: ConfiguredLimit, server: ConfiguredLimit | None
) -> tuple[str, ...]:
    return remedies.close_the_gap(
        enforced.size, configured.size, server, is_upper_bound=enforced.basis == "observed"
    )


def _exact_size(size: int) -> str:
    return f"{size:,} bytes ({format_size(size)})"


def _limit_text(limit: _Limit) -> str:
    bound = "at most " if limit.basis == "observed" else ""
    return f"the limit in force is {bound}{_exact_size(limit.size)}, going by {limit.evidence}"


def _sizes_seen(traffic: EndpointTraffic) -> str:
    sizes = (("largest accepted", traffic.largest_accepted), ("smallest rejected", traffic.smallest_rejected))
    known = [f"{what} {format_size(size)}" for what, size in sizes if size]
    return f" ({', '.join(known)})" if known else ""
