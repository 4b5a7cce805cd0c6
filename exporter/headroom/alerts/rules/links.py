"""The templates with which a rule links to its instance's status page and to its runbook."""

import re

from headroom.alerts.catalogue import ALERTS_WITH_POOLS, outside
from headroom.alerts.runbooks import RUNBOOKS_PATH, runbook_annotations
from headroom.config.delivery import URL_PLACEHOLDER
from headroom.config.schema import Config, parse_address
from headroom.core.findings import Alert

_PORT = '":[0-9]+$"'
_HOST = f'{{{{ or $labels.host (reReplaceAll {_PORT} "" $labels.instance) }}}}'
_CARD = (
    "{{ if $labels.pool }}#kind={{ $labels.kind }}&pool={{ urlquery $labels.pool }}"
    "{{ with $labels.unit }}&unit={{ . }}{{ end }}{{ end }}"
)
# No daemon answers while these fire, or they have no one instance.
_WITHOUT_A_PAGE = (outside.TARGET_DOWN, outside.ABSENT, outside.DATA_SOURCE_DOWN)


def link_annotations(alert: Alert, config: Config) -> dict[str, str]:
    annotations = runbook_annotations(alert.name, config.delivery.runbook_url)
    if alert in _WITHOUT_A_PAGE:
        return annotations
    base = _base_url(config)
    links = {
        "runbook_url": f"{base}{RUNBOOKS_PATH}/{alert.name}.md",
        "status_url": f"{base}/{_CARD if alert in ALERTS_WITH_POOLS else ''}",
    }
    for name, link in links.items():
        annotations.setdefault(name, f"{{{{ if $labels.instance }}}}{link}{{{{ end }}}}")
    return annotations


def _base_url(config: Config) -> str:
    if url := config.delivery.external_url:
        return re.sub(URL_PLACEHOLDER, _label_template, url).rstrip("/")
    # The chart names an instance after its node, without the port.
    port = (
        f"{{{{ if not (match {_PORT} $labels.instance) }}}}:{parse_address(config.listen).port}{{{{ end }}}}"
    )
    return "http://{{ $labels.instance }}" + port


def _label_template(placeholder: re.Match[str]) -> str:
    return _HOST if placeholder[1] == "host" else f"{{{{ $labels.{placeholder[1]} }}}}"
