"""An alert in the form that receivers get: labels, annotations and wall-clock times."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone

from headroom.alerts.runbooks import RUNBOOKS_PATH, runbook_annotations
from headroom.alerts.state import Episode
from headroom.core.text import printable
from headroom.notify.links import InstanceLinks

MAX_TEXT_LENGTH = 4000


@dataclass(frozen=True, slots=True)
class Notification:
    """The news that one alert is firing or has resolved."""

    labels: dict[str, str]
    annotations: dict[str, str]
    start: float
    end: float | None
    heard: threading.Event | None = None  # Set once any Alertmanager has accepted news of this episode.
    # The fingerprints of the receivers that have accepted it as firing, shared by all news of the episode.
    told: set[str] = field(default_factory=set, compare=False)
    page_labels: dict[str, str] | None = (
        None  # If it only updates an incident, those of the alert that paged.
    )
    phase: Hashable = None  # Changes when its words stop being true, as when the fill stops or goes on.

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(self.labels.items()))

    @property
    def status(self) -> str:
        return "firing" if self.end is None else "resolved"

    @property
    def ended_unheard(self) -> bool:
        """Whether it resolved before any Alertmanager had accepted it."""
        return self.end is not None and self.heard is not None and not self.heard.is_set()


def notification_of(
    episode: Episode,
    identity: Mapping[str, str],
    runbook_url: str | None,
    wall_offset: float = 0.0,
    heard: threading.Event | None = None,
    links: InstanceLinks | None = None,
) -> Notification:
    """Build the notification of an alert that is firing or has resolved."""
    finding, alert = episode.finding, episode.finding.alert
    own = {"alertname": alert.name, "severity": alert.severity, "origin": "daemon"}
    texts = {
        "summary": alert.summary,
        "description": printable(episode.description),
        "remedy": "\n".join(map(printable, finding.advice)),
    }
    runbooks = runbook_url or (links.base_url + RUNBOOKS_PATH if links else None)
    return Notification(
        {
            name: printable(value)
            for name, value in (dict(identity) | own | finding.case_labels).items()
            if value
        },
        {name: text[:MAX_TEXT_LENGTH] for name, text in texts.items()}
        | runbook_annotations(alert.name, runbooks)
        | (links.annotations(finding.pool) if links else {}),
        episode.start + wall_offset,
        None if episode.end is None else episode.end + wall_offset,
        heard,
        phase=(finding.eased, episode.correction is None, finding.diagnosis),
    )


def rfc3339(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"
