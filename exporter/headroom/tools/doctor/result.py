"""What a check is given, and the report that the checks add up to."""

from dataclasses import dataclass

from headroom.config.schema import Config
from headroom.core.check_result import Place, Result, State
from headroom.core.snapshot import Snapshot
from headroom.sources.vendor import VendorNeed
from headroom.tools.doctor.fixes import Need, fix_for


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

    def gap(self, text: str, need: Need | VendorNeed) -> Result:
        return Result("gap", text, fix_for(need, self.place))

    def errors(self, *prefixes: str) -> list[str]:
        sources = self.snapshot.sources.items()
        return [f"{name}: {h.error}" for name, h in sources if h.error and name.startswith(prefixes)]

    def notes(self, *prefixes: str) -> list[str]:
        sources = self.snapshot.sources.items()
        return list(dict.fromkeys(n for name, h in sources if name.startswith(prefixes) for n in h.notes))

    def pools(self, kind: str) -> list[str]:
        return [pool.name for pool in self.snapshot.pools if pool.kind == kind and pool.unit == "bytes"]
