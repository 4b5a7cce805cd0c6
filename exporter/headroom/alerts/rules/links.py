"""The templates with which a rule links to its instance's status page, its runbook and its panel."""

import re

from headroom.alerts.catalogue import ALERTS_WITH_POOLS, outside
from headroom.alerts.panels import FIRING, FLEET_UID, INSTANCE_UID, NOT_REPORTING, instance_panel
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
    if grafana := config.delivery.grafana_url:
        annotations["dashboard_url"] = f"{grafana.rstrip('/')}/d/{_dashboard_path(alert)}"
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


def panel_annotations(alert: Alert) -> dict[str, str]:
    """Links a Grafana-managed rule to a panel: one of Fleet's, since the link cannot choose an instance."""
    is_silence = alert in (*_WITHOUT_A_PAGE, outside.SAMPLES_STALE)
    return {"__dashboardUid__": FLEET_UID, "__panelId__": str((NOT_REPORTING if is_silence else FIRING).id)}


def _dashboard_path(alert: Alert) -> str:
    if alert in _WITHOUT_A_PAGE:
        return f"{FLEET_UID}?viewPanel={NOT_REPORTING.id}"
    panel = instance_panel(alert)
    view = f"&viewPanel={panel.id}" if panel else ""
    own = f"{INSTANCE_UID}?var-instance={{{{ urlquery $labels.instance }}}}{view}"
    return f"{{{{ if $labels.instance }}}}{own}{{{{ else }}}}{FLEET_UID}{{{{ end }}}}"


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
