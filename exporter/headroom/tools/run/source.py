"""The command that `headroom run` wraps: the error lines in its output, and how it ended."""

from dataclasses import replace
from typing import IO

from headroom.core.facts.command import WrappedCommand
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.logs.errors import ErrorCounter
from headroom.tools.run import channel


class CommandSource(Source):
    """Reports the wrapped command's exit status and the errors in its output."""

    name = "command"

    def __init__(self, command: WrappedCommand) -> None:
        self._command = command
        self._errors = ErrorCounter("the command's output")
        self._notes: list[str] = []

    def listen(self, pipe: IO[bytes]) -> None:
        """Take the wrapper's messages, and return when the command or the wrapper has ended."""
        for kind, data in channel.receive(pipe):
            if kind == channel.EXITED:
                self._errors.flush()
                self._command = replace(self._command, returncode=int(data))
                return
            if kind == channel.SKIPPED:
                self._notes = ["some output came too fast to be searched for errors; all was passed on"]
            else:
                self._errors.feed(data, kind)

    def read(self, latest: Snapshot) -> Reading:
        return Reading(facts=[self._command, *self._errors.facts()], notes=self._notes)
