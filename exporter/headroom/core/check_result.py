"""What one check of `headroom doctor` finds, and the places for which a fix is worded."""

from dataclasses import dataclass
from typing import Literal

Place = Literal["shell", "unit", "container", "sidecar", "daemonset", "sagemaker"]
# `absent`: there is nothing to see. `note`: a limit that no setting lifts, or one that the user chose.
State = Literal["ok", "absent", "note", "gap"]

IN_UNIT_SET = "in `systemctl edit headroom`, set "


@dataclass(frozen=True, slots=True)
class Result:
    state: State
    text: str
    fix: str | None = None


def some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
