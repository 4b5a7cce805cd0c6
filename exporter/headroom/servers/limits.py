"""Request size limits that a flag, a variable or headroom's own configuration states."""

from collections.abc import Sequence
from dataclasses import dataclass

from headroom.core.facts.requests import ConfiguredLimit, LimitPitfall
from headroom.core.units import MIB
from headroom.servers.flags import flag_value
from headroom.servers.settings import Environment, ReadFile, parse_byte_count

AXUM_DEFAULT = 2 * MIB  # Of the Rust web framework, wherever a server does not override it.


@dataclass(frozen=True, slots=True, kw_only=True)
class FlagLimit:
    """A limit in bytes that is set by a flag or, failing that, by an environment variable."""

    title: str  # What messages call the server.
    flag: str
    default: int
    variable: str | None = None
    role: str | None = None  # The name of the role that is given the setting, if only one is.
    pitfall: LimitPitfall | None = None
    smallest_size_rejection: int = 0  # A 413 for less than this has some other cause than size.
    in_every_release: bool = True  # If not, some have no limit, and only the flag shows that this one has.

    def read(self, argv: Sequence[str], environment: Environment, read_file: ReadFile) -> ConfiguredLimit:
        default_origin = f"{self.title}'s default" + ("" if self.in_every_release else " in newer releases")
        size, origin = self.default, default_origin
        if given := parse_byte_count(flag_value(argv, self.flag)):
            size, origin = given, f"{self.title}'s {self.flag}"
        elif self.variable and (given := parse_byte_count(environment.get(self.variable))):
            size, origin = given, f"{self.title}'s {self.variable}"
        variable = f" (or {self.variable}={{size}})" if self.variable else ""
        return ConfiguredLimit(
            size,
            origin,
            f"Start {self.title} with {self.flag} {{size}}{variable}.",
            trap=self.pitfall,
            smallest_size_rejection=self.smallest_size_rejection,
            is_assumed=origin == default_origin and not self.in_every_release,
        )


def stated_limit(size: int, server: ConfiguredLimit | None) -> ConfiguredLimit:
    """The limit that the user has told headroom of, with what is known of the server behind it."""
    unknown = "Raise the limit of the server, and of any proxy before it, to {size} bytes."
    return ConfiguredLimit(
        size,
        "headroom's requests.limit",
        f"{server.how_to_raise if server else unknown} Then update requests.limit.",
        trap=server.trap if server else None,
        smallest_size_rejection=server.smallest_size_rejection if server else 0,
    )
