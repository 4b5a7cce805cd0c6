"""Hands each report to the writer of Kubernetes Events, where that is turned on."""

from typing import TYPE_CHECKING

from headroom.analysis.report import Report
from headroom.config.node import NodeApi
from headroom.config.schema import Config
from headroom.core.delivery import DeliveryCounts

if TYPE_CHECKING:
    from headroom.notify.events.notices import Notices
    from headroom.notify.events.writer import EventWriter


class KubernetesEvents:
    def __init__(self) -> None:
        self._settings: tuple[NodeApi, str | None] | None = None
        self._output: tuple[Notices, EventWriter] | None = None

    def configure(self, config: Config) -> None:
        settings = api, node = config.node.api, config.identity.node
        if settings == self._settings:
            return
        if self._output:
            self._output[1].close(wait=0)
        self._settings, self._output = settings, None
        if api.enabled and api.events and node:
            # HTTP and TLS take megabytes.
            from headroom.core.kubernetes_api import ApiClient
            from headroom.notify.events.notices import Notices
            from headroom.notify.events.writer import EventWriter

            self._output = Notices(node), EventWriter(ApiClient(api.url, api.credentials_dir), node)

    def publish(self, report: Report) -> None:
        if self._output:
            notices, writer = self._output
            for notice in notices.of(report):
                writer.record(notice)

    def tallies(self) -> tuple[DeliveryCounts, ...]:
        return (self._output[1].tally(),) if self._output else ()

    def close(self) -> None:
        if self._output:
            self._output[1].close()
