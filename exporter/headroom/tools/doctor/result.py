"""What a check is given, and what it finds."""

from dataclasses import dataclass
from typing import Literal

from headroom.config.schema import Config
from headroom.core.snapshot import Snapshot
from headroom.tools.doctor.fixes import Need, Place, fix_for

# `absent`: there is nothing to see. `note`: a limit that no setting lifts, or one that the user chose.
State = Literal["ok", "absent", "note", "gap"]


@dataclass(frozen=True, slots=True)
class Result:
    state: State
    text: str
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class Check:
    subject: str
    state: State
    text: str
    fix: str | None


@dataclass(frozen=True, slots=True)
class DoctorReport:
    place: Place
    user: str
    ok: bool
    checks: tuple[Check, ...]


@dataclass(frozen=True, slots=True)
class Inspection:
    config: Config
    place: Place
    snapshot: Snapshot

    def gap(self, text: str, need: Need) -> Result:
        return Result("gap", text, fix_for(need, self.place))

    def errors(self, *prefixes: str) -> list[str]:
        sources = self.snapshot.sources.items()
        return [f"{name}: {h.error}" for name, h in sources if h.error and name.startswith(prefixes)]

    def notes(self, *prefixes: str) -> list[str]:
        sources = self.snapshot.sources.items()
        return list(dict.fromkeys(n for name, h in sources if name.startswith(prefixes) for n in h.notes))

    def pools(self, kind: str) -> list[str]:
        return [pool.name for pool in self.snapshot.pools if pool.kind == kind and pool.unit == "bytes"]


def some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
