"""Reads a server's settings out of its command line."""

import re
from collections.abc import Collection, Sequence
from itertools import islice

MAX_UNREAD_FLAGS = 16
_BEARS_ON_MEMORY = re.compile(
    r"offload|mem(ory)?\b|\bkv\b|quant|torchao|dtype|overrid|parallel|"
    r"-(tp|pp|dp|ep|cp)\b|shard|blocks|sliding|swa\b|v?ram\b"
)


def _spelling(word: str) -> str:
    # vLLM accepts `--max_model_len` for `--max-model-len`, and TGIS documents only the former.
    return word.replace("_", "-")


def flag_value(argv: Sequence[str], *names: str) -> str | None:
    """The value given as `--name value` or `--name=value` to any of `names`. The last one wins."""
    wanted = {_spelling(name) for name in names}
    found = None
    for position, word in enumerate(argv):
        name, equals, value = word.partition("=")
        if _spelling(name) not in wanted:
            continue
        if equals:
            found = value
        elif position + 1 < len(argv) and not argv[position + 1].startswith("--"):
            found = argv[position + 1]
    return found


def has_flag(argv: Sequence[str], *names: str) -> bool:
    wanted = {_spelling(name) for name in names}
    return any(_spelling(word.partition("=")[0]) in wanted for word in argv)


def flag_names(argv: Sequence[str]) -> list[str]:
    """The long flags of a command line, once each, without their values or the keys of `--name.key`."""
    names = (re.match(r"--[A-Za-z][\w-]{0,63}", word) for word in argv)
    return list(dict.fromkeys(_spelling(name[0]) for name in names if name))


def spelled_out(argv: Sequence[str], known: Collection[str]) -> list[str]:
    """The command line with each flag in full that begins just one of `known`, as argparse allows."""

    def whole(word: str) -> str:
        name, equals, value = word.partition("=")
        if not name.startswith("--") or (name := _spelling(name)) in known:
            return word
        longer = [flag for flag in known if flag.startswith(name)]
        return longer[0] + equals + value if len(longer) == 1 else word

    return list(map(whole, argv))


def unread_flags(argv: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """The names of the flags that are not among `known`, and sound as if they bear on memory."""
    unread = (name for name in flag_names(argv) if name not in known and _BEARS_ON_MEMORY.search(name))
    return tuple(islice(unread, MAX_UNREAD_FLAGS))
