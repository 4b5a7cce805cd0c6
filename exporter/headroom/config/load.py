"""Gathers settings from flags, then HEADROOM_* variables, then the YAML file."""

import argparse
import os
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
import yaml

from headroom.config.convert import LEFT_OUT, MAX_ITEMS, Converter, Given, Section, SettingError, is_section
from headroom.config.schema import DEFAULT_LISTEN, Config
from headroom.core.errors import InputError
from headroom.core.units import MIB
from headroom.core.yaml_reader import YamlReader

MAX_FILE_BYTES = MIB
MAX_FAULTS = 20
PREFIX = "HEADROOM_"


@dataclass(frozen=True, slots=True)
class Flag:
    """A command-line flag, and the dotted key of the setting that it sets."""

    name: str
    key: str
    metavar: str
    help: str
    repeatable: bool = False

    @property
    def attribute(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")


FLAGS = (
    Flag("--listen", "listen", "HOST:PORT", f"where to serve metrics (default {DEFAULT_LISTEN})"),
    Flag("--web-config", "web_config", "FILE", "TLS and basic authentication, in Prometheus's format"),
    Flag("--interval", "interval", "DURATION", "time between samples (default 1s)"),
    Flag("--volume", "volumes.paths", "PATH", "also watch the filesystem that holds PATH", repeatable=True),
    Flag("--reserve", "volumes.reserve", "R", "room on volumes that does not count: a percentage or a size"),
    Flag("--pid", "workers.pids", "N", "also watch this process and its descendants", repeatable=True),
    Flag("--model", "model.path", "DIR", "the model that is to be loaded, if the server does not say"),
    Flag("--copy-to", "model.copy_to", "DIR", "where the model is copied or unpacked before loading"),
    Flag("--access-log", "requests.access_logs", "FILE", "read request sizes from FILE", repeatable=True),
    Flag("--state-dir", "state_dir", "DIR", "keep history and failure reports here across restarts"),
    Flag("--error-log", "failures.logs", "FILE", "follow the server's log for errors", repeatable=True),
    Flag("--termination-log", "failures.termination_log", "FILE", "write the latest failure's report here"),
    Flag("--alertmanager", "delivery.alertmanagers", "URL", "push alerts to this replica", repeatable=True),
    Flag("--webhook", "delivery.webhooks", "URL", "post Alertmanager's payload here", repeatable=True),
    Flag("--slack", "delivery.slack", "URL", "a Slack webhook; @FILE keeps it secret", repeatable=True),
    Flag("--log-format", "log.format", "FORMAT", "text (default) or json"),
)


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="YAML settings")


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--config` and the daemon's flags."""
    add_config_flag(parser)
    for flag in FLAGS:
        action, suffix = ("append", "; repeatable") if flag.repeatable else ("store", "")
        parser.add_argument(flag.name, action=action, metavar=flag.metavar, help=flag.help + suffix)


def from_args(args: argparse.Namespace) -> Config:
    """Settings for a command that called `add_flags`."""
    return load_config(args.config, _flag_values(args))


def from_flags_alone(args: argparse.Namespace) -> Config:
    """Settings from the flags, without the variables or the file."""
    return load_config(None, _flag_values(args), {})


def usable_from_args(args: argparse.Namespace) -> tuple[Config, list[InputError]]:
    """The settings with each bad one left out, and the faults. A bad flag still raises InputError."""
    faults: list[InputError] = []
    overrides: dict[str, Given] = {}
    reader = YamlReader()
    for variable, text in os.environ.items():
        try:
            overrides |= _from_environment({variable: text}, reader) if variable.startswith(PREFIX) else ()
        except InputError as error:
            faults.append(error)
    overrides |= _from_flags(_flag_values(args))
    root = None
    try:
        if file := args.config or os.environ.get(f"{PREFIX}CONFIG"):
            root = _read_file(Path(file), reader)
    except InputError as error:
        faults.append(error)
    while len(faults) < MAX_FAULTS:
        overrides = {key: given for key, given in overrides.items() if given.node.tag != LEFT_OUT}
        try:
            usable_root = root if root and root.node.tag != LEFT_OUT else None
            return Converter(overrides).section(Config, usable_root), faults
        except SettingError as error:
            faults.append(error)
            error.node.tag = LEFT_OUT
    return from_flags_alone(args), [*faults, InputError("too many faults: only the flags are used")]


def _flag_values(args: argparse.Namespace) -> dict[str, str | Sequence[str] | None]:
    return {flag.name: getattr(args, flag.attribute) for flag in FLAGS}


def _from_flags(values: Mapping[str, str | Sequence[str] | None]) -> Iterator[tuple[str, Given]]:
    for flag in FLAGS:
        if (value := values.get(flag.name)) is not None:
            yield flag.key, Given(_text_node(value), flag.name)


def load_config(
    file: Path | None = None,
    flags: Mapping[str, str | Sequence[str] | None] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Config:
    """Settings from `flags`, `environment` and `file`, in that order. Raise InputError on any fault."""
    reader = YamlReader()
    overrides = dict(_from_environment(environment, reader)) | dict(_from_flags(flags or {}))
    if file is None and (named := environment.get(f"{PREFIX}CONFIG")):
        file = Path(named)
    return Converter(overrides).section(Config, _read_file(file, reader) if file else None)


def load_section(kind: type[Section], file: Path) -> Section:
    """Read another YAML file by the same rules."""
    return Converter({}).section(kind, _read_file(file, YamlReader()))


def _read_file(file: Path, reader: YamlReader) -> Given | None:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{file}: larger than 1 MiB, the limit for a config file")
    node = reader.parse(content, str(file))
    return Given(node, str(file), in_file=True) if node and node.value else None


def _from_environment(environment: Mapping[str, str], reader: YamlReader) -> Iterator[tuple[str, Given]]:
    """Other HEADROOM_* names are ignored: Kubernetes sets several for any Service called headroom."""
    containers = dict(_settings(Config))
    names = [(key.replace(".", "_"), key) for key in containers] + [(f.attribute, f.key) for f in FLAGS]
    for name, key in names:
        variable = PREFIX + name.upper()
        if not (text := environment.get(variable, "").strip()):
            continue
        if containers[key] not in (tuple, list, dict):
            node: yaml.Node | None = _text_node(text)
        elif text.startswith(("[", "{")):
            node = reader.parse(text, variable)
        else:
            items = (item[0].strip() for item in re.finditer(r"[^,\s][^,]*", text))
            node = _text_node(list(islice(items, MAX_ITEMS + 1)))  # One too many is enough to be refused.
        if node:
            yield key, Given(node, variable)


def _settings(section: type[msgspec.Struct], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each dotted key, with the container that it takes, if any."""
    for field in msgspec.structs.fields(section):
        if is_section(field.type):
            yield from _settings(field.type, f"{prefix}{field.name}.")
        elif field.name != "version":  # Images often set HEADROOM_VERSION to the release.
            yield prefix + field.name, typing.get_origin(field.type)


def _text_node(value: str | Sequence[str]) -> yaml.Node:
    if isinstance(value, str):
        return yaml.ScalarNode("tag:yaml.org,2002:str", value)
    return yaml.SequenceNode("tag:yaml.org,2002:seq", [_text_node(item) for item in value])
