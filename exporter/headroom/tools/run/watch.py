"""The daemon's process under `headroom run`. The wrapper's messages arrive on its standard input."""

import contextlib
import logging
import signal
import sys
import threading

import msgspec

from headroom.core.errors import InputError
from headroom.core.facts.command import WrappedCommand
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.daemon.loop import Daemon
from headroom.sources.base import Reading, Source
from headroom.tools.run.settings import BadSettings, flag_parser, usable_settings
from headroom.tools.run.source import CommandSource

UNSEARCHED_OUTPUT = "output to this terminal is not searched for errors; add `2>&1 | cat` to have it searched"

log = logging.getLogger("headroom.run")


class _UnsearchedOutput(Source):
    """Says in `headroom status` that errors printed to the terminal are not seen."""

    name = "terminal"

    def read(self, latest: Snapshot) -> Reading:
        return Reading(notes=[UNSEARCHED_OUTPUT])


def watch(command: WrappedCommand, flags: list[str], output_searched: bool = True) -> None:
    """Run the daemon until the command has ended."""
    config, faults = usable_settings(flags)
    workers = msgspec.structs.replace(config.workers, pids=(command.pid, *config.workers.pids))
    source = CommandSource(command)
    sources: list[Source] = [source, BadSettings(faults)] if faults else [source]
    if not output_searched:
        sources.append(_UnsearchedOutput())
    daemon = Daemon(msgspec.structs.replace(config, workers=workers), sources)
    if not output_searched:
        log.info("%s", UNSEARCHED_OUTPUT)
    for fault in faults:
        log.error("bad settings, watching with the rest: %s", fault)

    def listen() -> None:
        # Not `sys.stdin`, whose lock this thread would hold while the interpreter shuts down.
        with open(0, "rb", closefd=False) as pipe:
            try:
                source.listen(pipe)
            finally:
                daemon.stop()

    threading.Thread(target=listen, name="headroom-command", daemon=True).start()
    daemon.run(require_port=False)
    if flag_parser().parse_args(flags).size:
        _print_sizes(daemon)


def _print_sizes(daemon: Daemon) -> None:
    from headroom.tools.size.gpus import with_smaller_gpu
    from headroom.tools.size.text import describe_sizes

    sizes = [with_smaller_gpu(size) for size in daemon.final_sizes()]
    with contextlib.suppress(OSError):  # Nobody may be reading.
        print(f"headroom: what to set, from this run\n{describe_sizes(sizes, 'kubernetes')}", file=sys.stderr)


if __name__ == "__main__":
    # A service manager's TERM goes to every process. The command is watched until it has acted on its own.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # The wrapper's is inherited.
    pid, kills, searched, *rest = sys.argv[1:]
    try:
        watch(WrappedCommand(int(pid), int(kills) if kills else None), rest, searched == "1")
    except InputError as error:
        print(f"headroom: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
