"""Gunicorn: a master that forks workers. It has no request size limit."""

from headroom.core.launch import Launch
from headroom.core.log_phrases import PID
from headroom.core.signature import Signature
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER, read_web_launch
from headroom.servers.settings import Settings

NAME = "gunicorn"
_MASTER = Role(NAME, "gunicorn-master", launcher=True)
_WORKER = Role(NAME, "gunicorn-worker")
_ROLES_BY_TITLE = {
    "master": _MASTER,
    "worker": _WORKER,
    "dirty-arbiter": Role(NAME, "gunicorn-dirty-arbiter", launcher=True),
    "dirty-worker": Role(NAME, "gunicorn-dirty-worker"),
}


def _recognise(command: CommandLine, parent: Role | None) -> Role:
    title = command.program.removeprefix("gunicorn: ").partition(" ")[0]
    # Without setproctitle, only descent tells a worker from its master.
    return _ROLES_BY_TITLE.get(title, _WORKER if parent in (_MASTER, _WORKER) else _MASTER)


def _read_launch(settings: Settings) -> Launch:
    return read_web_launch(NAME, settings, more_flags=settings.get("GUNICORN_CMD_ARGS") or "")


_LOG_SIGNATURES = (
    Signature(
        name="gunicorn-sigkill",
        program="gunicorn",
        cause="host_oom",
        cues="sigkill",
        pattern=r"was sent SIGKILL",
        figures=PID,
        certainty="possible",
        priority=201,
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="Gunicorn",
    processes={r"gunicorn(: .*|\.app\.wsgiapp)?": _recognise},
    read_launch=_read_launch,
    loader=HANDLER_LOADER,
    general_purpose=True,
    recycling="--max-requests {requests} --max-requests-jitter {jitter}",
    log_signatures=_LOG_SIGNATURES,
)
