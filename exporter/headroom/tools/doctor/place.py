"""Works out where headroom is running."""

import os

from headroom.config.schema import Config
from headroom.core.check_result import Place

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
SAGEMAKER_LAYER = "/opt/headroom/entrypoint"
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # The kernel's PROC_PID_INIT_INO.


def find_place(config: Config) -> Place:
    if config.node.containers_dir:
        return "daemonset"
    # A terminal that a unit started inherits the variable, but its commands are not PID 1's children.
    if "INVOCATION_ID" in os.environ and os.getppid() == 1:
        return "unit"
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "sidecar"
    if os.path.exists(SAGEMAKER_LAYER):
        return "sagemaker"
    if "container" in os.environ or any(map(os.path.exists, _CONTAINER_MARKS)):
        return "sagemaker" if (config.requests.platform or "").startswith("sagemaker") else "container"
    return "shell"


def shares_host_pids(config: Config) -> bool:
    return os.stat(config.paths.proc / "self/ns/pid").st_ino == _HOST_PID_NAMESPACE
