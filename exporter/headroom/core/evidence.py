"""What a log line proves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from headroom.core.pools import Cause

# certain: the program names what ran out. likely: the message has other, rarer causes.
# possible: no proof, only a sign that something died, such as a SIGKILL.
Certainty = Literal["certain", "likely", "possible"]


@dataclass(frozen=True, slots=True)
class Evidence:
    cause: Cause
    fields: Mapping[str, int]  # Those stated of `figures.FIELDS`.
    line: str  # For the user's own terminal alone: it may hold secrets. Bounded and printable.
    certainty: Certainty = "certain"
    fragmentation: bool | None = None  # None: the message does not allow telling.
    signature: str = ""  # The name of the `Signature` that matched.
    program: str = ""
    recovered: bool = False  # The program said that it retries or carries on.
    line_number: int = 0
    quote: str = ""  # The signature's own words and the figures in the line. Safe to store and to send.
    # What the message itself says to do, and to which setting. Of known words, so as safe as `quote`.
    advice: tuple[tuple[Literal["raise", "lower", "set"], str], ...] = ()

    @property
    def is_failure(self) -> bool:
        return self.certainty != "possible" and not self.recovered
