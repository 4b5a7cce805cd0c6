"""An entry of the catalogue, and one case of it."""

from dataclasses import dataclass
from typing import Literal

from headroom.core.pods import pod_labels
from headroom.core.pools import Pool, PoolId

Severity = Literal["critical", "warning"]
Labels = tuple[tuple[str, str], ...]
Easing = Literal["room_is_back", "stopped", "slowed"]

ROOM_AGAIN_RATIO = 0.05  # The share of capacity that must be freed to mend a shortage.


@dataclass(frozen=True, slots=True)
class Alert:
    """One kind of alert. The daemon evaluates it, and the rule files are generated from it."""

    name: str  # CamelCase, starting with Headroom.
    severity: Severity
    summary: str  # One sentence, true of every case.
    remedy: str  # What to do when nothing more exact is known.
    # The same condition in PromQL, over exported measurements. `${section.key}` stands for a setting.
    expr: str
    hold_seconds: float = 0.0  # How long the condition must last before it fires.
    linger_seconds: float = 60.0  # How long it must be gone before it resolves; outlasts a scrape.


@dataclass(frozen=True, slots=True)
class Finding:
    """An alert's condition, found true in one snapshot."""

    alert: Alert
    description: str  # What is wrong here, with the figures.
    remedies: tuple[str, ...] = ()  # Computed for this case; the alert's own remedy serves otherwise.
    pool: PoolId | None = None  # It cannot resolve while this pool is unknown,
    source: str | None = None  # nor while this source is down.
    labels: Labels = ()  # What else tells two cases apart. Bounded: no PIDs, no log text.
    eased: Easing | None = None  # Why its cause has gone. It then keeps an alert open, but begins none.
    available: int | None = None  # What its pool had left.
    failed_at: float | None = None  # When it happened, if it tells of a failure and not of a state.
    diagnosis: str = (
        ""  # Of a failure: changes when more is learnt, as when an eviction that was due happens.
    )

    @property
    def key(self) -> tuple[str, PoolId | None, Labels]:
        return self.alert.name, self.pool, self.labels

    @property
    def advice(self) -> tuple[str, ...]:
        return self.remedies or (self.alert.remedy,)

    @property
    def case_labels(self) -> dict[str, str]:
        """The labels that tell this case from others of the same alert."""
        labels = (
            {"kind": self.pool.kind, "pool": self.pool.name, **pod_labels(self.pool.name)}
            if self.pool
            else {}
        )
        if self.pool:
            labels |= self.pool.unit_label
        return labels | dict(self.labels)


def has_room_again(pool: Pool, least_available: int) -> bool:
    """Whether enough has been freed, since the pool was down to `least_available`, to end its shortage."""
    return pool.available - least_available > ROOM_AGAIN_RATIO * pool.capacity
