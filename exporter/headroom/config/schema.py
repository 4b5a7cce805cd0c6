"""Every setting, with its default."""

from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from headroom.config.delivery import Delivery
from headroom.config.failures import Failures
from headroom.config.identity import Identity
from headroom.config.model import ModelConfig
from headroom.config.mute import Mute
from headroom.config.node import Node
from headroom.config.pod import Pod
from headroom.config.pool_selector import MAX_SELECTORS
from headroom.config.requests import RequestsConfig
from headroom.config.thresholds import Thresholds
from headroom.config.volumes import Volumes
from headroom.config.workers import Workers
from headroom.core.pools import COUNTED_KINDS
from headroom.core.units import MINUTE, Duration
from headroom.core.vendors import VENDOR_NAMES

DEFAULT_LISTEN = "127.0.0.1:9849"
MIN_INTERVAL_SECONDS = 0.05
MAX_INTERVAL_SECONDS = 5 * MINUTE

_SOURCE_NAMES = (
    *("host", "cgroup", "workers", "volumes", "writes", *VENDOR_NAMES, "models", *COUNTED_KINDS),
    *("kv_cache", "server_limits"),
)
SourceName: TypeAlias = Literal[_SOURCE_NAMES]  # type: ignore[valid-type]


class Address(NamedTuple):
    host: str  # Empty for every interface.
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    host, colon, port = text.strip().rpartition(":")
    if (
        not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535)
        or "/" in host
    ):
        raise ValueError(f"must be HOST:PORT, such as {DEFAULT_LISTEN}, or :PORT for every interface")
    return Address(host.removeprefix("[").removesuffix("]"), int(port))


class Log(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["text", "json"] = "text"  # json is one object a line. The log goes to standard error.
    level: Literal["debug", "info", "warning"] = "info"  # The least that is logged.
    summary_interval: Duration | None = None  # Log a summary of the pools this often.


class Paths(msgspec.Struct, frozen=True, kw_only=True):
    proc: Path = Path("/proc")  # Where procfs is mounted.
    sys: Path = Path("/sys")  # Where sysfs is mounted.
    # If set, it runs even when sysfs shows no device. Otherwise PATH and /opt/aws/neuron/bin are searched.
    neuron_monitor: str | None = None


class Config(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal["1"] = "1"  # The format of the file.
    listen: str = DEFAULT_LISTEN  # HOST:PORT, or :PORT for every interface.
    web_config: Path | None = None  # A file of TLS settings and passwords.
    interval: Duration = Duration(1)  # Time between samples, from 50ms to 5m.
    state_dir: Path | None = None  # Keeps history and failure reports across restarts.
    # Sources to turn off.
    disable: tuple[SourceName, ...] = ()
    # `workers` watches only the accelerators whose device files a worker's container has.
    devices: Literal["all", "workers"] = "all"
    log: Log = Log()  # headroom's own log.
    paths: Paths = Paths()  # Where the kernel's files and other programs are.
    workers: Workers = Workers()  # Which processes to watch.
    node: Node = Node()  # Watching every pod on a Kubernetes node. The Helm chart sets these.
    volumes: Volumes = Volumes()  # Which filesystems and directories to watch.
    model: ModelConfig = ModelConfig()  # What is to be loaded. Each overrides what is read from the server.
    failures: Failures = Failures()  # Where errors are read, where reports go, and when /readyz fails.
    thresholds: Thresholds = Thresholds()  # When a pool's outlook becomes an alert.
    requests: RequestsConfig = RequestsConfig()  # Request sizes, and their limit.
    delivery: Delivery = Delivery()  # Who is told of alerts: up to 16 receivers of each kind.
    identity: Identity = Identity()  # The labels that say where a pushed alert comes from.
    mute: tuple[Mute, ...] = ()  # Alerts that are shown in the status but not sent; up to 64 entries.
    pod: Pod = Pod()  # The limits of the Kubernetes pod that headroom is in. The manifests set these.

    def __post_init__(self) -> None:
        try:
            parse_address(self.listen)
        except ValueError as error:
            raise ValueError(f"listen {error}") from None
        if not MIN_INTERVAL_SECONDS <= self.interval <= MAX_INTERVAL_SECONDS:
            raise ValueError("interval must be from 50ms to 5m")
        if len(self.mute) > MAX_SELECTORS:
            raise ValueError(f"mute takes at most {MAX_SELECTORS} entries")
