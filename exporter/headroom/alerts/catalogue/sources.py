"""The alert that fires when headroom cannot read one of its sources."""

from headroom.core.findings import Alert

SOURCE_DOWN = Alert(
    name="HeadroomSourceDown",
    severity="warning",
    summary="headroom cannot read one of its sources, and is blind to the pools behind it.",
    remedy="Run `headroom status` on the machine for the error. The source is retried, and heals by itself.",
    expr="headroom_source_up == 0",
    hold_seconds=10,
)

ALERTS = (SOURCE_DOWN,)
