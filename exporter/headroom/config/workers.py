"""The `workers` section: which processes to watch."""

import re
from typing import Annotated

import msgspec

WORKER_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"


class WorkerPattern(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # Its workers are called NAME-0, NAME-1 and so on.
    process: str | None = None  # A regular expression for the whole of the program's name.
    # A regular expression to find in the first and last 2,048 characters of the arguments, joined by spaces.
    command_line: str | None = None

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
    discover: bool = True  # Look for known servers, and for large processes, among all processes.
    # Also watch these processes and their descendants.
    pids: tuple[Annotated[int, msgspec.Meta(ge=1, le=2**22)], ...] = ()
    patterns: tuple[WorkerPattern, ...] = ()  # Also watch the processes that match.
    limit: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 128  # The most workers listed.
