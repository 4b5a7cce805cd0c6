"""What `replay` answers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from headroom.tools.replay.outcome import Outcome


@dataclass(frozen=True, slots=True)
class ReplayedAlert:
    alert: str
    severity: str
    start: float  # In epoch seconds.
    end: float | None  # None if it was still firing at the last sample.
    series: str


@dataclass(frozen=True, slots=True)
class ReplayedSeries:
    name: str
    seconds_left: float | None


@dataclass(frozen=True, slots=True)
class ReplayResult:
    """What would have fired on one input. The fields are those of `replay --json`, and `notes`."""

    file: str
    alerts: list[ReplayedAlert]  # Of every series, oldest first.
    seconds_left: float | None  # At the last sample; the least of any series.
    series: list[ReplayedSeries]
    notes: tuple[str, ...] = ()  # What was skipped or guessed. The command prints these as warnings.

    @classmethod
    def of(cls, file: str, outcomes: Sequence[Outcome], notes: Sequence[str] = ()) -> "ReplayResult":
        alerts = [
            ReplayedAlert(
                firing.alert.name, firing.alert.severity, firing.start, firing.end, outcome.series.name
            )
            for outcome in outcomes
            for firing in outcome.firings
        ]
        series = [ReplayedSeries(outcome.series.name, outcome.seconds_left) for outcome in outcomes]
        least = min((each.seconds_left for each in series if each.seconds_left is not None), default=None)
        return cls(file, sorted(alerts, key=lambda alert: alert.start), least, series, tuple(notes))

    def as_json(self) -> dict[str, object]:
        """Series are named only if there are several."""
        described = asdict(self)
        del described["notes"]
        if len(self.series) < 2:
            for each in (described, *described["alerts"]):
                del each["series"]
        return described
