"""Reads counts, numbers and dtypes from a server's flags and variables."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from headroom.core.launch import Dtype
from headroom.servers.flags import flag_value, has_flag

Environment = Mapping[str, str]
ReadFile = Callable[[str], str]  # Takes a path as the server sees it. Empty if there is no such file.

MAX_COUNT = 4096
MAX_CONTEXT = 100_000_000
LARGE_LORA_RANK = 64  # Allowed for an adapter whose rank only its own files state.
DTYPES: Mapping[str | None, Dtype | None] = {
    "auto": None,
    **dict.fromkeys(("float32", "float", "fp32", "f32"), "float32"),
    **dict.fromkeys(("float16", "half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
}

_TOKENS = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,3})?)([kKmM]?)")
_TOKEN_UNITS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_TRUE = ("1", "true", "on", "yes", "enabled")


@dataclass(frozen=True, slots=True)
class Settings:
    """What one process was started with."""

    argv: Sequence[str]
    environment: Environment
    read_file: ReadFile

    def get(self, *names: str) -> str | None:
        """The value of one of the flags among `names` or, failing that, of the first variable."""
        flags = [name for name in names if name.startswith("-")]
        variables = (self.environment.get(name) for name in names if name not in flags)
        return flag_value(self.argv, *flags) or next(filter(None, variables), None)

    def count(self, *names: str) -> int | None:
        """Like `get`, for a whole number from 1 to `MAX_COUNT`."""
        return parse_count(self.get(*names))

    def has(self, *names: str) -> bool:
        """Whether one of the flags among `names` is given, or one of the variables is true."""
        variables = (self.environment.get(name, "") for name in names if not name.startswith("-"))
        return has_flag(self.argv, *names) or any(value.lower() in _TRUE for value in variables)

    def number(self, *names: str, most: float) -> float | None:
        """Like `get`, for a number above 0 and up to `most`."""
        try:
            number = float(self.get(*names) or "")
        except ValueError:
            return None
        return number if 0 < number <= most else None


def parse_count(text: str | None) -> int | None:
    count = int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else 0
    return count if 1 <= count <= MAX_COUNT else None


def parse_byte_count(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 20 else None


def parse_tokens(text: str | None) -> int | None:
    """A context length such as `8192`, `32k` (thousands) or `32K` (1,024s)."""
    match = _TOKENS.fullmatch(text or "")
    tokens = int(float(match[1]) * _TOKEN_UNITS[match[2]]) if match else 0
    return tokens if 1 <= tokens <= MAX_CONTEXT else None


def cache_item_bytes(kind: str | None) -> float:
    """The size of an element of a KV-cache type such as `q4_0` or `fp8_e4m3`: its first number is bits."""
    bits = re.search(r"32|16|[2-8]", kind or "")
    return int(bits[0]) / 8 if bits else 2
