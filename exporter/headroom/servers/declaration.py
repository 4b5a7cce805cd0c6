"""The form in which a module of `servers.known` describes its server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from headroom.core.facts.models import KvCache
from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.launch import Launch, Loader
from headroom.core.signature import Signature
from headroom.servers.command_line import CommandLine
from headroom.servers.metrics_page import MetricsPage
from headroom.servers.own_limits import KillThreshold, MemoryStore
from headroom.servers.settings import Environment, ReadFile, Settings


@dataclass(frozen=True, slots=True)
class Role:
    """What one process does for its server. Its worker is named `NAME-SLOT`."""

    server: str  # The `ModelServer.name`.
    name: str
    slot: str | None = None  # A port, rank or instance that the command line states. Else it is numbered.
    launcher: bool = False  # Starts or fronts the workers, and holds no model itself.
    slot_variable: str | None = None  # The environment variable that holds the slot instead.
    # The user's own name for what it serves, which goes before the slot. Only a plain word is used.
    deployment: str | None = None
    starter: "Role | None" = None  # The role of the Python script that started it, which has no known name.


# Given a process's command line and the role of the nearest worker above it: its role, or None.
Rule = Callable[[CommandLine, Role | None], Role | None]


class RequestLimit(Protocol):
    """How to read a server's request size limit. `limits.FlagLimit` does for a flag or a variable."""

    @property
    def role(self) -> str | None:
        """The name of the role that is given the setting. None if every process of the server is."""

    def read(
        self, argv: Sequence[str], environment: Environment, read_file: ReadFile
    ) -> ConfiguredLimit | None:
        """The limit that such a process was started with, or None if it has none."""


class KvCacheMetrics(msgspec.Struct, frozen=True):
    """How to read the use of the KV cache from a server's own /metrics."""

    names: tuple[str, ...]
    # Given the values of every series of each name, which may be none. Returns None if they say nothing.
    read: Callable[[Mapping[str, Sequence[float]]], KvCache | None]


# Assumes as little as it can of the dtype and the split over devices, and names no flag.
UNDESCRIBED_LOADER = Loader(
    dtype_in_code=True,
    splits_by_layer=True,
    dtype_remedy=None,
    quantize_remedies={},
    parallel_remedy=None,
    context_remedy=None,
    fraction_remedy=None,
    workers_remedy=None,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelServer:
    """All that headroom knows of one server. Only the first three fields are required."""

    name: str
    """In lower case: the value of `check --server`, of `model.server` and of the `server` label."""

    title: str
    """What messages call it."""

    processes: Mapping[str, Role | Rule]
    """A role, or a rule that decides it, by a regular expression for the whole of `CommandLine.program`.

    That is a file's base name, a Python script or module, or a process title. The first role found counts.
    """

    read_launch: Callable[[Settings], Launch] | None = None
    """Reads the model and its settings from the flags, variables and files of the server's first process."""

    loader: Loader = UNDESCRIBED_LOADER
    """How it uses memory, and the flags that remedies name."""

    request_limit: RequestLimit | None = None
    """None if it has no such setting."""

    kv_cache: KvCacheMetrics | None = None
    """For its `metrics_page`, or `model.metrics_url`."""

    log_signatures: tuple[Signature, ...] = ()
    """The errors that only it prints, each with its remedy. Rows that share a name become one."""

    jvm_options: str | None = None
    """Where its JVM's options are set, for the remedy when that runs out of memory."""

    model_store: tuple[str, str] | None = None
    """A regular expression for paths where it downloads models, and the remedy when that disk fills."""

    borrows_programs: bool = False
    """It runs programs that another server also claims, so its rules are tried first."""

    children_name_model: bool = False
    """If its first process names no model, one of the others may."""

    general_purpose: bool = False
    """A web server, which may be serving no model at all."""

    images: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The entrypoint of its container images, by a regular expression for the whole repository.

    A repository includes its registry, if the reference names one, and has no tag or digest.
    """

    release_images: str | None = None
    """Likewise, the repositories whose tags are its own releases."""

    locate_model: Callable[[str, Settings], str | None] | None = None
    """If it keeps models under names of its own: the path of the weights with this name, or None."""

    start_program: str | None = None
    """The program that users run, if that only starts the processes above. For `headroom check`."""

    metrics_page: MetricsPage | None = None
    """Where it serves the metrics for `kv_cache` and `memory_store`."""

    kill_threshold: KillThreshold | None = None
    """Time left on its memory pool runs to this."""

    memory_store: MemoryStore | None = None
    """It becomes a pool."""

    configures_engine: bool = False
    """It may start another server's engine, which then loads its model, with the flags that it was given."""

    recycling: str | None = None
    """Its flags that replace a worker after `{requests}` requests and up to `{jitter}` more."""
