"""Words from command lines that are fit to be labels: a program's name, and only so many of them."""

import re
import time
from collections.abc import Mapping

from headroom.config.workers import WORKER_NAME
from headroom.core.units import DAY
from headroom.servers.command_line import SPAWNED, CommandLine, first_operand, parse_command
from headroom.sources.workers.processes import Process

MAX_PROGRAM_NAMES = 64
FORGET_AFTER_SECONDS = DAY

_SCRIPT_SUFFIXES = {
    "java": (".jar",),
    "julia": (".jl",),
    "ruby": (".rb",),
    **dict.fromkeys(("node", "bun", "deno"), (".js", ".mjs", ".cjs", ".ts")),
}
_FLAGS_WITH_VALUES = ("-r", "--require", "--import", "--loader", "-I", "-t", "--threads")
_TITLE_SIGN = re.compile(r"[\s:=@?]")
_FIRST_WORD = re.compile(r"[A-Za-z0-9_.-]*(?:::[A-Za-z0-9_]+)?")


class Vocabulary:
    """Admits a bounded number of plain words. One that no new worker has had for a day makes room."""

    def __init__(self) -> None:
        self._used_at: dict[str, float] = {}

    def admit(self, word: str | None) -> str | None:
        if not word or not re.fullmatch(WORKER_NAME, word):
            return None
        now = time.monotonic()
        if word not in self._used_at and len(self._used_at) >= MAX_PROGRAM_NAMES:
            oldest = min(self._used_at, key=self._used_at.__getitem__)
            if now - self._used_at[oldest] < FORGET_AFTER_SECONDS:
                return None
            del self._used_at[oldest]
        self._used_at[word] = now
        return word


def _script(command: CommandLine) -> str:
    """The file that an interpreter runs. What follows that is the program's own, and may be secret."""
    if command.program == "java":
        script = command.option("-jar") or ""
    else:
        args = command.args[1:] if "run" in command.args[:1] else command.args
        script = first_operand(args, lambda flag: flag not in _FLAGS_WITH_VALUES) or ""
    is_file = script.endswith(_SCRIPT_SUFFIXES.get(command.program, ())) and not _TITLE_SIGN.search(script)
    return script if is_file else ""


def program_name(process: Process, processes: Mapping[int, Process]) -> str | None:
    """Its script, module or program. A child of multiprocessing goes by its parent's."""
    command = parse_command(process.argv)
    if command.program == SPAWNED and process.parent in processes:
        return program_name(processes[process.parent], {})
    # A title that a process gave itself may hold anything, and the kernel's name for it may be the title's
    # start. So only a first word is taken.
    is_title = not process.argv or _TITLE_SIGN.search(process.argv[0])
    word = _FIRST_WORD.match(process.name)
    candidates = (
        _script(command).rpartition("/")[2],
        "" if is_title else command.program,
        word[0].replace("::", "-").strip("_.-") if word else "",
    )
    return next((name for name in candidates if re.fullmatch(WORKER_NAME, name)), None)
