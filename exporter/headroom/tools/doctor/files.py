"""Whether the model, the logs and the state directory can be used.

Each is really opened, since `access` ignores capabilities.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from headroom.core.check_result import Result
from headroom.core.facts.models import Load
from headroom.tools.doctor.fixes import fix_for
from headroom.tools.doctor.result import Inspection


def check_models(view: Inspection) -> Iterator[Result]:
    loads = [load for load in view.snapshot.facts_of(Load) if load.path]
    errors = view.errors("models")
    for error in errors:
        yield Result("gap", error, "repair the model's mount, or set disable: [models]")
    for load in loads:
        if load.problem and os.strerror(errno.EACCES) in load.problem:
            yield view.gap(load.problem, "read_file")
        elif load.problem:
            yield Result("note", f"the fit is unknown: {load.problem}")
        elif load.model:
            yield Result("ok", f"{load.path} can be read")
        else:
            fix = f"if it is not still to arrive, {fix_for('find_file', view.place)}"
            yield Result("note", f"no weights can be seen at {load.path}", fix)
    if not loads and not errors:
        yield Result("absent", "no model is known, so no fit is checked", "name it with --model")


def check_logs(view: Inspection) -> Iterator[Result]:
    config = view.config
    for path in (*config.failures.logs, *config.requests.access_logs):
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except PermissionError as error:
            yield view.gap(f"{path}: {error.strerror}", "read_file")
        except OSError as error:
            if path.parent.is_dir() and error.errno == errno.ENOENT:
                yield Result("note", f"{path} does not exist yet")
            else:
                yield view.gap(f"{path}: {error.strerror}", "find_file")
        else:
            folder = Result("gap", f"{path} is a folder", "name the log file in it")
            yield folder if path.is_dir() else Result("ok", f"{path} can be read")
    if not config.failures.logs and view.place not in ("sagemaker", "daemonset"):
        text = "no error log is followed, so a GPU's OOM is not seen as a failure"
        yield Result("absent", text, "name the server's with --error-log, or wrap it in `headroom run`")


def check_state(view: Inspection) -> Iterator[Result]:
    if (folder := view.config.state_dir) is None:
        fix = None if view.place == "sagemaker" else fix_for("state", view.place)
        yield Result("absent", "no state directory, so forecasts start afresh after a restart", fix)
        return
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)):
            yield Result("ok", f"{folder} can be written")
    except OSError as error:
        yield view.gap(f"{folder}: {error.strerror}", "state")


def _nearest_existing(folder: Path) -> Path:
    """The daemon makes the folder; looking must not."""
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
