"""Request sizes and limits. Each input, and each way of learning the limit, is a source of its own."""

from pathlib import Path
from typing import TYPE_CHECKING

from headroom.config.requests import RequestsConfig
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.requests.inputs import AccessLog, DatagramInput, RequestInput
from headroom.sources.requests.limits import ConfiguredLimits
from headroom.traffic.intake import RequestIntake
from headroom.traffic.template import compile_format
from headroom.traffic.totals import TrafficTotals

if TYPE_CHECKING:
    from headroom.sources.requests.probe import Prober


class RequestsSource(Source):
    """Returns the totals so far. Inputs are parsed on threads of their own, so a read never waits."""

    name = "requests"

    def __init__(self, config: RequestsConfig, proc: Path = Path("/proc")) -> None:
        parse_given = None if config.log_format is None else compile_format(config.log_format)
        self._intake = RequestIntake(TrafficTotals(config.max_endpoints, config.window), parse_given)
        paths = dict.fromkeys(config.access_logs)
        self._inputs: list[RequestInput] = [AccessLog(path, self._intake) for path in paths]
        self._children: list[Source] = [ConfiguredLimits(config, proc, self._forget_limits)]
        if config.listen:
            from headroom.sources.requests.worker_memory import WorkerMemorySource  # Only datagrams need it.

            memory = WorkerMemorySource(proc)
            self._inputs.append(DatagramInput(config.listen, self._intake, memory.receive))
            self._children.append(memory)
        self._inputs_are_open = False
        self._probers: list[Prober] = []
        if config.probe_urls:
            from headroom.sources.requests import probe  # Most never need it.

            self._probers = [probe.Prober(url, config, self._intake) for url in config.probe_urls]

    def read(self, latest: Snapshot) -> Reading:
        counts = [each.inlet.counts() for each in self._inputs]
        skipped = [each.skipped() for each in self._inputs if isinstance(each, AccessLog)]
        # A probe sent before its log is open is never matched, and would later claim a real rejection.
        # One that hangs as it opens is in the snapshot, and is not waited for.
        self._inputs_are_open |= all(i.open_was_tried or i.name in latest.sources for i in self._inputs)
        children = [*self._inputs, *self._children, *(self._probers if self._inputs_are_open else ())]
        return Reading(facts=[*self._intake.summary(), *counts, *skipped], children=children)

    def _forget_limits(self) -> None:
        self._intake.forget_limits()
        for prober in self._probers:
            prober.forget()
