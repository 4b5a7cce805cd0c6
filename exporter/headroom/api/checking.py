"""`headroom.check` and `headroom.check_manifest`."""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from headroom.api.arguments import PathName, parse_arguments
from headroom.core.errors import InputError
from headroom.tools.check.checker import Checker
from headroom.tools.check.options import OPTION_PARSERS, CheckOptions
from headroom.tools.check.result import CheckResult

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CheckArguments(TypedDict, total=False):
    """The flags of `headroom check`. A size is a number of bytes, or text such as "24GiB"."""

    revision: str | None
    config: PathName | None
    server: str | None
    server_release: str | None
    dtype: str | None
    quantize: str | None
    tensor_parallel: int | None
    workers: int | None
    context: int | str | None
    sequences: int | None
    batch_size: int | None
    gpu_memory_fraction: float | None
    copy_to: PathName | None
    instance: str | None
    gpu: str | None
    gpu_memory: int | str | None
    neuron_memory: int | str | None
    gpu_free: int | str | None
    devices: int | None
    host_memory: int | str | None
    disk_space: int | str | None


def _checker(model: PathName | None, arguments: CheckArguments) -> Checker:
    return Checker(CheckOptions(**parse_arguments({"model": model, **arguments}, OPTION_PARSERS)))


def check(
    model: PathName | None = None,
    *,
    command: str | Sequence[PathName] = (),
    **arguments: "Unpack[CheckArguments]",
) -> CheckResult:
    """Say whether a model will fit. Raise InputError for bad input.

    `command` is a server's own command or a `docker run` of it, as words or as one line. It is never run.
    """
    try:
        words = shlex.split(command.replace("\\\n", "")) if isinstance(command, str) else command
    except ValueError:
        raise InputError("command: a quote is not closed") from None
    return _checker(model, arguments).command([os.fspath(word) for word in words])


def check_manifest(
    file: PathName,
    model: PathName | None = None,
    *,
    only: str | None = None,
    **arguments: "Unpack[CheckArguments]",
) -> list[CheckResult]:
    """Check each server of a Kubernetes or Compose file against its own limits."""
    return list(_checker(model, arguments).manifest(os.fspath(file), only))
