"""The `workers` section: which processes to watch."""

import re
from typing import Annotated

import msgspec

WORKER_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"


class WorkerPattern(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    process: str | None = None  # A regular expression for the whole of the program's name.
    command_line: str | None = None  # One to find anywhere in the arguments, joined by spaces.

    def __post_init__(self) -> None:
        if not re.fullmatch(WORKER_NAME, self.name):
            raise ValueError("name takes up to 40 ASCII letters, digits, dots, dashes and underscores")
        if not self.process and not self.command_line:
            raise ValueError("give process, command_line or both")
        for key, pattern in (("process", self.process), ("command_line", self.command_line)):
            try:
                re.compile(pattern or "")
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{key} is not a regular expression: {error}") from None


class Workers(msgspec.Struct, frozen=True, kw_only=True):
    discover: bool = True
    pids: tuple[Annotated[int, msgspec.Meta(ge=1, le=2**22)], ...] = ()
    patterns: tuple[WorkerPattern, ...] = ()
    limit: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 128
