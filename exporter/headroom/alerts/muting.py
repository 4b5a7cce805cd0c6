"""Which alerts the `mute` setting silences."""

from collections.abc import Iterable

from headroom.alerts.catalogue import ALERTS, ALERTS_WITH_POOLS, outside
from headroom.config.mute import Mute
from headroom.core.errors import InputError
from headroom.core.findings import Alert, Finding
from headroom.core.pools import PoolId
from headroom.core.text import nearest_name


def short_name(name: str) -> str:
    """One spelling for `HeadroomRunningOut`, `running-out` and the like."""
    return "".join(filter(str.isalnum, name)).lower().removeprefix("headroom")


class Muting:
    """The entries of `mute`, by the alerts that they apply to."""

    def __init__(self, mutes: Iterable[Mute] = ()) -> None:
        """Raise InputError on an entry that could never match."""
        self._entries: dict[str, list[Mute]] = {}
        for index, mute in enumerate(mutes):
            for alert in _alerts_of(mute, f"mute[{index}]"):
                self._entries.setdefault(alert.name, []).append(mute)

    def entries(self, alert: Alert) -> list[Mute]:
        return self._entries.get(alert.name, [])

    def covers(self, finding: Finding) -> bool:
        return any(mute.selects(finding.pool) for mute in self.entries(finding.alert))

    def alerts_of(self, pool: PoolId) -> frozenset[str]:
        """The names of the alerts that are muted for this pool."""
        return frozenset(name for name, mutes in self._entries.items() if any(m.selects(pool) for m in mutes))

    def covers_every_case(self, alert: Alert) -> bool:
        return any(mute.selects(None) for mute in self.entries(alert))


def _alerts_of(mute: Mute, key: str) -> tuple[Alert, ...]:
    if mute.alert is None:
        return ALERTS_WITH_POOLS
    known = {short_name(alert.name): alert for alert in (*ALERTS, outside.DATA_SOURCE_DOWN)}
    written = mute.alert[:64]
    if not (alert := known.get(short_name(written))):
        close = nearest_name(short_name(written), known)
        hint = f"did you mean {known[close].name}?" if close else "`headroom runbook` lists them"
        raise InputError(f"{key}.alert: no alert is called {written!r}; {hint}")
    if alert not in ALERTS_WITH_POOLS and not mute.selects(None):
        raise InputError(f"{key}: {alert.name} is not about a pool, so leave out kind and pool")
    return (alert,)
