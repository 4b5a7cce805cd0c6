"""Multi Model Server, from which TorchServe descends. SageMaker's inference toolkit starts it."""

from dataclasses import replace

from headroom.core.units import MIB
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.families.java_frontend import WORKER_SCRIPT, JavaFrontend, worker_port

NAME = "mms"
MMS_STORE = "/.sagemaker/mms/models"  # Some releases of the toolkit copy the model here first.
_FRONTEND = JavaFrontend(NAME, "Multi Model Server", "com.amazonaws.ml.mms.ModelServer", package="mms")


def _worker(command: CommandLine, parent: Role | None) -> Role | None:
    """One process per model listens on the port, and forks a worker for each connection."""
    if not _FRONTEND.owns_script(command):
        return None
    if parent and parent.name in ("mms-listener", "mms"):
        return Role(NAME, "mms")
    return Role(NAME, "mms-listener", worker_port(command), launcher=True)


SERVER = ModelServer(
    name=NAME,
    title=_FRONTEND.title,
    processes={"java": _FRONTEND.recognise, WORKER_SCRIPT: _worker},
    read_launch=_FRONTEND.read_launch,
    loader=replace(
        HANDLER_LOADER,
        copies_to=MMS_STORE,
        frontend_bytes=(96 * MIB, 192 * MIB),
        unpacks_to="/tmp/models",
        workers_remedy="SAGEMAKER_MODEL_SERVER_WORKERS={0}, or default_workers_per_model={0}",
    ),
    start_program="multi-model-server",
    request_limit=_FRONTEND,
)
