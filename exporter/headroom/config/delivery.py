"""The `delivery` section: who is told of alerts, besides the log and the metrics."""

import re
from typing import Annotated, ClassVar

import msgspec

from headroom.core.findings import Severity
from headroom.core.units import HOUR, MINUTE, Duration

MAX_RECEIVERS = 16  # Of each kind; each has a thread.
DEFAULT_REPEAT = Duration(4 * HOUR)
DEFAULT_TIMEOUT = Duration(30)
URL_PLACEHOLDER = r"\{(host|pod|namespace|node)\}"
_PLAIN_URL = r'https?://[^\s{}<>|"`?#@]{1,1000}'


class Receiver(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    shorthand: ClassVar[str] = "url"  # A lone value stands for this setting.

    url: str  # Or `@FILE`. `user:password@` in it becomes basic authentication.
    headers: tuple[str, ...] = ()  # `Name: value`, or `@FILE` with one on each line.
    token: str | None = None  # A bearer token, or `@FILE`.
    severity: Severity = "warning"  # The least that is sent: critical sends only pages.


Receivers = tuple[Receiver, ...]


class Delivery(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    alertmanagers: Receivers = ()  # Every replica, not a load balancer.
    webhooks: Receivers = ()  # Each is sent Alertmanager's webhook payload.
    slack: Receivers = ()  # Slack's incoming webhooks.
    # How often Alertmanager, which forgets when it restarts, is told again; from 1s to 1m.
    resend_interval: Duration = Duration(30)
    repeat_interval: Duration = DEFAULT_REPEAT  # Time between reminders to webhooks and Slack; at least 1m.
    flush_timeout: Duration = Duration(5)  # How long an exit may wait for what is unsent; up to 1m.
    queue_size: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 256  # Notifications held for each receiver.
    runbook_url: str | None = None  # Where the runbooks are published; `/NAME.md` is added.
    # How long a receiver may take to connect, and then to answer; up to 5m.
    timeout: Duration = DEFAULT_TIMEOUT
    # The status page's address, for links. It may hold `{host}`, `{pod}`, `{namespace}` and `{node}`.
    external_url: str | None = None
    grafana_url: str | None = None  # Where the dashboards are. Exported rules then link to their panels.

    def __post_init__(self) -> None:
        for name in ("alertmanagers", "webhooks", "slack"):
            if len(getattr(self, name)) > MAX_RECEIVERS:
                raise ValueError(f"{name} takes at most {MAX_RECEIVERS} receivers")
        if not 1 <= self.resend_interval <= MINUTE:
            raise ValueError("resend_interval must be from 1s to 1m")
        if self.repeat_interval < MINUTE:
            raise ValueError("repeat_interval must be at least 1m")
        if self.flush_timeout > MINUTE:
            raise ValueError("flush_timeout must be at most 1m")
        if not 0 < self.timeout <= 5 * MINUTE:
            raise ValueError("timeout must be above 0s and at most 5m")
        if self.runbook_url is not None and not re.fullmatch(r"https?://[^\s{}<>|]+", self.runbook_url):
            raise ValueError("runbook_url must be the http:// or https:// address of a folder")
        if self.grafana_url is not None and not re.fullmatch(_PLAIN_URL, self.grafana_url):
            raise ValueError("grafana_url must be an http:// or https:// address with no password or query")
        url = self.external_url
        if url is not None and not re.fullmatch(_PLAIN_URL, re.sub(URL_PLACEHOLDER, "x", url)):
            raise ValueError(
                "external_url must be an http:// or https:// address with no password or query, "
                "and no placeholder but {host}, {pod}, {namespace} and {node}"
            )
