"""Feeds one series to the forecaster, the conditions and the alert state that the daemon runs."""

from collections.abc import Iterable
from dataclasses import dataclass

from headroom.alerts.catalogue.pools import NEARLY_EXHAUSTED
from headroom.alerts.muting import Muting
from headroom.alerts.state import AlertState, Episode
from headroom.analysis.forecast import Forecaster, Outlook
from headroom.analysis.forecast.forecaster import RAN_OUT_RATIO
from headroom.analysis.pools import Condition, conditions
from headroom.config.thresholds import Thresholds
from headroom.core.findings import Alert, Finding
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot

Sample = tuple[float, int, int, int]  # Time, used, available, capacity.


@dataclass(slots=True)
class Firing:
    """An episode, with what was known at the moment when it fired."""

    alert: Alert
    start: float
    pool: Pool
    seconds_left: float | None
    end: float | None = None
    ran_out: float | None = None  # When the pool did run out, if this was firing then.


def replay(
    pool_id: PoolId, samples: Iterable[Sample], thresholds: Thresholds, muting: Muting | None = None
) -> tuple[list[Firing], Outlook | None]:
    """Return what fired, oldest first, and the outlook at the last sample. Times must increase."""
    thresholds = thresholds.for_pool(pool_id)
    muted = muting.alerts_of(pool_id) if muting else frozenset()
    forecaster, alerts = Forecaster(), AlertState()
    firings: list[Firing] = []
    active: dict[Alert, Firing] = {}
    outlook, settled = None, True
    held: list[Condition] = []

    def update_alerts(time: float, holding: list[Condition]) -> list[Episode]:
        return alerts.update(Snapshot(time), [Finding(alert, "", pool=pool_id) for alert, _ in holding])

    for time, used, available, capacity in samples:
        pool, before = Pool(pool_id, capacity, used, available), forecaster.time
        outlook = forecaster.add(time, pool, thresholds, NEARLY_EXHAUSTED.name not in muted)
        holding = conditions(outlook, thresholds, muted)
        if holding and muted:
            holding = [each for each in holding if each[0].name not in muted]
        # While just what holds is firing, the alert state only needs to know when it last held.
        if holding != held or not settled:
            if settled:
                update_alerts(before, held)
            for episode in update_alerts(time, holding):
                alert = episode.finding.alert
                if episode.end is None:
                    active[alert] = Firing(alert, time, pool, outlook.seconds_left)
                    firings.append(active[alert])
                else:
                    active.pop(alert).end = episode.end
            held, settled = holding, active.keys() == {alert for alert, _ in holding}
        if available <= capacity * RAN_OUT_RATIO:
            for firing in active.values():
                firing.ran_out = time if firing.ran_out is None else firing.ran_out
    return firings, outlook
