"""Lists the commands of a shell script, without running any of it.

Quotes, variables and arguments are followed. What only running could tell, such as a command's output or
a variable that is set under a condition, becomes a placeholder.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from headroom.core.errors import InputError
from headroom.tools.check.start import MAX_EXPANDED_CHARACTERS, join_bounded, placeholder

MAX_SCRIPT_CHARACTERS = 131_072  # The kernel's limit on one argument.
MAX_COMMANDS = 2000
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)

_EXPANSION = r"\$\{[^{}]*\}|\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$(?:[A-Za-z_]\w*|[0-9@*])"
_PIECE = re.compile(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|{_EXPANSION}|[^\s;&|()<>]""", re.DOTALL)
_IN_QUOTES = re.compile(rf"""(\\[$`"\\\n]|{_EXPANSION})""")
_VARIABLE = re.compile(r"\$\{?(\w+|[@*])(?:(:?)([-=?+])(.*))?\}?", re.DOTALL)
_GAP = re.compile(r"(?:[^\S\n]|\\\n|#[^\n]*)*")
_OPERATOR = re.compile(r"(?P<redirection>[0-9]?(?:&>|<<<|<<-?|[<>]&?)[>|]?)|[;&|()\n]")
_OPENERS, _CLOSERS = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_KEYWORDS = (*_OPENERS, *_CLOSERS, "then", "else", "elif", "do", "{", "!")

_Word = list[str]  # Its pieces, as written.


def _written_commands(script: str) -> Iterator[list[_Word]]:
    """Each simple command, without its redirections and here-documents."""
    words: list[_Word] = []
    position, redirection, delimiter = 0, "", ""
    while (gap := _GAP.match(script, position)) and (position := gap.end()) < len(script):
        if operator := _OPERATOR.match(script, position):
            position, redirection = operator.end(), operator["redirection"] or ""
            if not redirection:
                yield words
                words = []
            if operator[0] == "\n" and delimiter:
                end = re.compile(rf"^[ \t]*{re.escape(delimiter)}$", re.MULTILINE).search(script, position)
                position, delimiter = end.end() if end else len(script), ""
            continue
        word: _Word = []
        while piece := _PIECE.match(script, position):
            word.append(piece[0])
            position = piece.end()
        if redirection in ("<<", "<<-"):
            delimiter = "".join(word).strip("'\"\\")
        elif not redirection:
            words.append(word)
        redirection = ""
    yield words


class _Shell:
    def __init__(self, environment: Mapping[str, str], arguments: Sequence[str]) -> None:
        self.variables = {**environment, **{str(number): word for number, word in enumerate(arguments)}}
        self.exported = set(environment)
        self._arguments = list(arguments[1:])
        self._characters_left = 4 * MAX_EXPANDED_CHARACTERS

    def _value(self, expansion: str) -> str:
        match = _VARIABLE.fullmatch(expansion.removesuffix("}"))
        if match is None:
            return placeholder("(...)")
        name, colon, operator, other = match.groups()
        value = " ".join(self._arguments) if name in "@*" else self.variables.get(name)
        is_set = bool(value) if colon else value is not None
        if operator == "+":
            value = self._quoted(other.replace('"', "")) if is_set else ""
        elif operator in ("-", "=") and not is_set:
            value = self._quoted(other.strip("\"'"))
        self._characters_left -= len(value or "")
        if self._characters_left < 0:
            raise InputError(
                f"a script's variables expand to over {4 * MAX_EXPANDED_CHARACTERS:,} characters"
            )
        return placeholder(name) if value is None else value

    def _quoted(self, text: str) -> str:
        parts = _IN_QUOTES.split(text)
        parts[1::2] = [part[1:].strip("\n") if part[0] == "\\" else self._value(part) for part in parts[1::2]]
        return join_bounded(parts)

    def expand(self, word: _Word, *, split: bool = True) -> list[str]:
        if word in (['"$@"'], ['"${@}"']):
            return self._arguments
        fields: list[list[str]] = [[]]
        for piece in word:
            if len(piece) == 1:
                fields[-1].append(piece)
            elif piece[0] == '"':
                fields[-1].append(self._quoted(piece[1:-1]))
            elif piece[0] in "'\\":
                fields[-1].append(piece[1:-1] if piece[0] == "'" else piece[1].strip("\n"))
            else:
                first, *rest = re.split(r"\s+", self._value(piece)) if split else [self._value(piece)]
                fields[-1] += filter(None, [first])
                fields += [[part] if part else [] for part in rest]
        return [join_bounded(parts) for parts in fields if parts]

    def assignment(self, word: _Word) -> tuple[str, str] | None:
        if not (match := ASSIGNMENT.fullmatch("".join(word))):
            return None
        value = "".join(self.expand(word, split=False)).partition("=")[2]
        return match[1], join_bounded([self.variables.get(match[1], "") if match[2] else "", value])


def script_commands(
    script: str, environment: Mapping[str, str], arguments: Sequence[str] = ()
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each command's words and its environment. `arguments` begins with `$0`."""
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise InputError(f"a script is longer than {MAX_SCRIPT_CHARACTERS:,} characters")
    shell, conditions = _Shell(environment, arguments), 0
    for count, words in enumerate(filter(None, _written_commands(script))):
        if count == MAX_COMMANDS:
            raise InputError(f"a script has more than {MAX_COMMANDS:,} commands")
        first = 0
        while first < len(words) and (keyword := "".join(words[first])) in _KEYWORDS:
            conditions = max(0, conditions + (keyword in _OPENERS) - (keyword in _CLOSERS))
            first += 1
        exports = words[first : first + 1] == [list("export")]
        first += exports
        assigned = {}
        while first < len(words) and (pair := shell.assignment(words[first])):
            assigned[pair[0]] = pair[1]
            first += 1
        argv = [part for word in words[first:] for part in shell.expand(word)]
        if argv and not exports:
            yield argv, {k: v for k, v in shell.variables.items() if k in shell.exported} | assigned
            continue
        shell.variables |= {name: placeholder(name) for name in assigned} if conditions else assigned
        shell.exported.update([*assigned, *argv] if exports else ())
