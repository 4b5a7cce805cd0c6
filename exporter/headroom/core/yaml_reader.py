"""Parses YAML into nodes, refusing a document as soon as it passes a limit.

Nodes keep each value's text and line. YAML's guesses at types are not used: the schema says whether `no` or
`1:30` is text.
"""

import math
from typing import Any

import yaml

from headroom.core.errors import InputError

MAX_DEPTH = 32
MAX_NODES = 20_000
MAX_VALUE_CHARACTERS = 32_768
MAX_TOTAL_CHARACTERS = 262_144


class YamlReader:
    """The documents that one reader parses share its limits. An alias counts as all that it stands for."""

    def __init__(self) -> None:
        self._used = (0, 0)

    def parse(self, content: str | bytes, origin: str) -> yaml.Node | None:
        """Raise InputError, naming `origin`. PyYAML's own messages quote the line, which may be a secret."""
        try:
            loader = _BoundedLoader(content, *self._used)
            node = loader.get_single_node()
        except _LimitError as error:
            raise InputError(f"{origin}, line {loader.line + 1}: {error}") from None
        except yaml.MarkedYAMLError as error:
            place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise InputError(f"{origin}{place}: not valid YAML: {_describe_problem(error)}") from None
        except yaml.YAMLError:
            raise InputError(f"{origin}: not UTF-8 or UTF-16 text; save it as UTF-8") from None
        except (ValueError, OverflowError):  # PyYAML hands an escape such as \UFFFFFFFF to chr().
            raise InputError(f"{origin}: not valid YAML: an escape or a number is out of range") from None
        self._used = (loader.nodes, loader.characters)
        return node


def _describe_problem(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "indent with spaces, not tabs"
    if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        return "it holds a no-break space, as text copied from a web page may; retype the spaces"
    return str(error.problem)[:200]


class _LimitError(Exception):
    pass


class _BoundedLoader(yaml.SafeLoader):
    def __init__(self, content: str | bytes, nodes: int, characters: int) -> None:
        self.nodes, self.characters = nodes, characters
        self._depth = 0
        self._anchor_sizes: dict[str, tuple[int, int]] = {}
        self._token_must_end_by = math.inf
        super().__init__(content)

    def scan_to_next_token(self) -> None:
        self._token_must_end_by = math.inf  # Comments take no memory.
        super().scan_to_next_token()
        self._token_must_end_by = self.index + MAX_VALUE_CHARACTERS

    def forward(self, length: int = 1) -> None:
        if self.index + length > self._token_must_end_by:
            raise _LimitError(f"a value is longer than {MAX_VALUE_CHARACTERS:,} characters")
        super().forward(length)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            aliased = super().compose_node(parent, index)
            if event.anchor not in self._anchor_sizes:
                raise _LimitError("an alias is inside its own anchor")
            self._count(*self._anchor_sizes[event.anchor])
            return aliased
        if self._depth == MAX_DEPTH:
            raise _LimitError(f"nested too deeply: more than {MAX_DEPTH} levels")
        nodes_before, characters_before = self.nodes, self.characters
        self._count(1, len(getattr(event, "value", "")) + len(event.tag or ""))
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        node.end_mark = None  # Unused, and a third of the node's memory.
        if event.anchor:
            self._anchor_sizes[event.anchor] = self.nodes - nodes_before, self.characters - characters_before
        return node  # type: ignore[no-any-return]

    def _count(self, nodes: int, characters: int) -> None:
        self.nodes += nodes
        self.characters += characters
        if self.nodes > MAX_NODES:
            raise _LimitError(f"more than {MAX_NODES:,} keys and values, with aliases written out")
        if self.characters > MAX_TOTAL_CHARACTERS:
            raise _LimitError(f"more than {MAX_TOTAL_CHARACTERS:,} characters of keys and values")
