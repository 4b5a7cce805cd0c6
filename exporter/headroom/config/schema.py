"""Every setting, with its default."""

from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from headroom.config.delivery import Delivery
from headroom.config.failures import Failures
from headroom.config.identity import Identity
from headroom.config.model import ModelConfig
from headroom.config.node import Node
from headroom.config.requests import RequestsConfig
from headroom.config.thresholds import Thresholds
from headroom.config.volumes import Volumes
from headroom.config.workers import Workers
from headroom.core.units import MINUTE, Duration

DEFAULT_LISTEN = "127.0.0.1:9849"
MIN_INTERVAL_SECONDS = 0.05
MAX_INTERVAL_SECONDS = 5 * MINUTE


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
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning"] = "info"
    summary_interval: Duration | None = None


class Paths(msgspec.Struct, frozen=True, kw_only=True):
    proc: Path = Path("/proc")
    sys: Path = Path("/sys")
    neuron_monitor: str | None = None


class Config(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal["1"] = "1"  # Of the file's format.
    listen: str = DEFAULT_LISTEN
    web_config: Path | None = None
    interval: Duration = Duration(1)
    state_dir: Path | None = None
    disable: tuple[
        Literal["host", "cgroup", "workers", "volumes", "writes", "nvidia", "neuron", "models"], ...
    ] = ()
    devices: Literal["all", "workers"] = "all"  # Which accelerators are watched.
    log: Log = Log()
    paths: Paths = Paths()
    workers: Workers = Workers()
    node: Node = Node()
    volumes: Volumes = Volumes()
    model: ModelConfig = ModelConfig()
    failures: Failures = Failures()
    thresholds: Thresholds = Thresholds()
    requests: RequestsConfig = RequestsConfig()
    delivery: Delivery = Delivery()
    identity: Identity = Identity()

    def __post_init__(self) -> None:
        try:
            parse_address(self.listen)
        except ValueError as error:
            raise ValueError(f"listen {error}") from None
        if not MIN_INTERVAL_SECONDS <= self.interval <= MAX_INTERVAL_SECONDS:
            raise ValueError("interval must be from 50ms to 5m")
