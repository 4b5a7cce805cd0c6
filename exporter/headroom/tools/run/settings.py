"""The settings of `headroom run`. A bad flag is refused; anything else that is bad is left out."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NoReturn

from msgspec.structs import replace

from headroom.alerts.muting import Muting
from headroom.config.convert import SettingError
from headroom.config.delivery import Delivery, Receiver
from headroom.config.load import add_flags, from_flags_alone, usable_from_args
from headroom.config.mute import Mute
from headroom.config.schema import Config, parse_address
from headroom.core.errors import InputError
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source, SourceError

LOOPBACK = ("127.0.0.1", "::1", "localhost")


class BadSettings(Source):
    """A source that is always down, so that an alert and `headroom status` keep showing bad settings."""

    name = "settings"

    def __init__(self, faults: list[str]) -> None:
        self._faults = faults

    def read(self, latest: Snapshot) -> Reading:
        raise SourceError(f"correct this and restart: {'; '.join(self._faults)}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def flag_parser(description: str | None = None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="headroom run",
        usage="%(prog)s [flags] -- COMMAND...",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_flags(parser)
    parser.add_argument("--size", action="store_true", help="when it ends, print what `headroom size` would")
    return parser


def check_flags(flags: Sequence[str]) -> None:
    """Raise InputError on a bad flag. It reads no file and no environment variable."""
    args, unknown = flag_parser().parse_known_args(flags)
    if unknown:
        # Values are not quoted, since a URL may be a secret.
        what = f"no such flag: {unknown[0].partition('=')[0]}" if unknown[0].startswith("-") else ""
        raise InputError(what or "a value has no flag; the command goes after --")
    from_flags_alone(args)


def usable_settings(flags: Sequence[str]) -> tuple[Config, list[str]]:
    """The configuration without its invalid settings, and a message for each that was left out."""
    config, errors = usable_from_args(flag_parser().parse_args(flags))
    faults = list(map(str, errors))
    address = parse_address(config.listen)
    if any(map(_may_hide_web_config, errors)) and not config.web_config and address.host not in LOOPBACK:
        config = replace(config, listen=str(address._replace(host=LOOPBACK[0])))
        faults.append("listening on loopback only, in case what was left out asked for TLS or a password")
    receivers = {
        name: tuple(_usable_receivers(config.delivery, name, faults))
        for name in ("alertmanagers", "webhooks", "slack")
    }
    mute = tuple(_usable_mutes(config.mute, faults))
    return replace(config, delivery=replace(config.delivery, **receivers), mute=mute), faults


def _usable_mutes(mutes: Sequence[Mute], faults: list[str]) -> Iterator[Mute]:
    for index, mute in enumerate(mutes):
        try:
            Muting([mute])
        except InputError as error:
            faults.append(str(error).replace("mute[0]", f"mute[{index}]", 1))
        else:
            yield mute


def _may_hide_web_config(error: InputError) -> bool:
    if not isinstance(error, SettingError):
        return True  # Nothing could be read.
    whole_file = not error.key and "`name: value`" in str(error)
    return whole_file or error.key.rpartition(".")[2].startswith(("web_", "webc"))


def _usable_receivers(delivery: Delivery, name: str, faults: list[str]) -> Iterator[Receiver]:
    for index, receiver in enumerate(getattr(delivery, name)):
        from headroom.notify.client import targets  # It takes megabytes.

        try:
            targets(replace(Delivery(), **{name: (receiver,)}))
        except InputError as error:
            faults.append(f"delivery.{name}[{index}]: {str(error).partition(': ')[2]}")
        else:
            yield receiver
