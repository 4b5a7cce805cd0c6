"""Servers made of a launcher, a router and one Python shard per GPU, under the same program names."""

from collections.abc import Mapping

from headroom.core.launch import Quantization
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import Role

PROGRAMS = r"text-generation-(launcher|server|router(-v[23])?)"

# The values of --quantize that quantize while loading. Any other names the form that the files are in.
QUANTIZERS: Mapping[str | None, Quantization] = {
    "eetq": "int8",
    "bitsandbytes": "int8",
    "bitsandbytes-nf4": "nf4",
    "bitsandbytes-fp4": "nf4",
    "fp8": "fp8",
}


def role_of(server: str, command: CommandLine) -> Role | None:
    """The role of one of `PROGRAMS`, given the server that it belongs to."""
    if command.program == "text-generation-launcher":
        return Role(server, f"{server}-launcher", launcher=True)
    if command.program.startswith("text-generation-router"):
        return Role(server, f"{server}-router", launcher=True)
    return Role(server, f"{server}-shard", slot_variable="RANK") if "serve" in command.args[:1] else None
