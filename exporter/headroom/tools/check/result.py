"""What `check` answers."""

from dataclasses import asdict, dataclass

from headroom.analysis.fit.estimate import Estimate


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckResult(Estimate):
    """The estimate for one server, and what follows from it. The fields are those of `check --json`."""

    name: str | None = None  # Of its container, in a manifest.
    model: str | None = None
    server: str | None = None
    # The most that fit, with all else unchanged. None if none does, or if that cannot be told.
    max_context_tokens: int | None = None
    max_sequences: int | None = None
    max_workers: int | None = None
    instance_types: tuple[str, ...] = ()  # The smallest that would fit, if the named hardware does not.
    unknown_flags: tuple[str, ...] = ()  # Flags that may bear on memory, and are not understood.
    unresolved: tuple[str, ...] = ()  # Variables and files that bear on it, and cannot be seen from here.
    problem: str | None = None  # Why it could not be judged.

    def as_json(self) -> dict[str, object]:
        return asdict(self)
