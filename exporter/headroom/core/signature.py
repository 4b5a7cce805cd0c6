"""One kind of error message, and the small language in which its patterns are written."""

from dataclasses import dataclass

from headroom.core.evidence import Certainty
from headroom.core.pools import Cause


@dataclass(frozen=True, slots=True)
class Signature:
    """Patterns are regular expressions that ignore case, and in which

    - a space is a few blanks or none, since wrapping adds and removes them;
    - `~` is a gap of up to 120 characters within the line;
    - `<device>` and `<pid>` capture an integer, and `<requested>`, `<free>` and so on a size.

    Every repetition is bounded, so the time to match grows only with the length of the line. A report
    quotes only what literals and placeholders matched, never what a wildcard did.
    """

    name: str
    program: str
    cause: Cause
    cues: str  # Comma-separated, one in every match. Only their letters count, unless one is a number.
    pattern: str
    figures: tuple[str, ...] = ()  # Sought in the whole message; the first to give a field stands.
    certainty: Certainty = "certain"
    given: str = ""  # Must be in the same message.
    unless: str = ""  # Must not be.
    more_lines: int = 0  # How many of the lines that follow may hold its figures.
    recovered: bool = False  # The program prints it and carries on.
    decimal: bool = False  # The program means 10^6 by MB. Most mean 2^20.
    details: str = ""  # Further words worth quoting, if they are in the same message.
    # The lowest to match a line wins. `errorlogs.signatures` numbers the general rows, from 100.
    priority: int = 0
    remedy: str = ""  # What to change in the server that printed it. Shown before the advice for the cause.
    after: str = ""  # Must be in the same message, or in one of the four lines before it.
    remedy_is_whole: bool = False  # The advice for the cause would be wrong here, and is left out.
