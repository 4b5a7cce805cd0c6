"""Fills in, narrows and lays out the catalogue's PromQL."""

import operator
import re
import warnings

from headroom.config.identity import LABEL_NAME
from headroom.config.schema import Config
from headroom.core.errors import InputError
from headroom.core.units import DAY, HOUR, MINUTE

WIDTH = 100
MAX_SELECTOR_LENGTH = 4096

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_MATCHER = re.compile(
    rf"""\s*({LABEL_NAME})\s*(=~|!~|!=|=)\s*"""
    r"""(?:"((?:[^"\\]|\\[\\"])*)"|'([^'"\\]*)'|([^\s"'\\,{}=~]+))\s*(?:,\s*|$)"""
)
# Python has these and RE2 has not: look-around and the like, back references, possessives, counts over 1,000.
_NOT_IN_RE2 = re.compile(r"\(\?(?:[=!>#(]|<[=!]|P=)|\\[1-9Z]|[*+?}]\+|\{(?:\d+,)?(?!1000\b)\d{4,}[,}]")
_LITERAL = re.compile(r"\\[^1-9Z]|\[(?:\\.|[^]\\])+\]")
_SERIES = re.compile(r"(?<![\w:*])(headroom_\w+|up|process_start_time_seconds)\b(?:\{([^}]*)\})?")
_GROUP_LEFT = r"(?:group_left \([^)]*\) )?"
_TOKEN = re.compile(
    rf"{_STRING}|[()]| (?:or|and|unless|\*(?= ignoring)) (?:(?:on|ignoring) \([^)]*\) )?{_GROUP_LEFT}"
)


def parse_selector(text: str) -> str:
    """Label matchers as people type them, with or without braces and quotes, as PromQL without braces."""
    rest = text.strip()
    rest = rest[1:-1].strip() if rest.startswith("{") and rest.endswith("}") else rest
    if len(text) > MAX_SELECTOR_LENGTH or not rest.isprintable():
        raise InputError(f"--selector must be one line of at most {MAX_SELECTOR_LENGTH} characters")
    matchers = []
    while rest:
        match = _MATCHER.match(rest)
        if not match or match[1] == "__name__":
            raise InputError(
                f'--selector: cannot read {rest[:64]!r}; write it like job="headroom",env=~"a|b"'
            )
        value = match[3] or match[4] or match[5] or ""
        if "~" in match[2]:
            _check_pattern(re.sub(r"\\(.)", r"\1", value))
        matchers.append(f'{match[1]}{match[2]}"{value}"')
        rest = rest[match.end() :]
    return ", ".join(matchers)


def _check_pattern(pattern: str) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of `[[:alpha:]]`, which Prometheus knows.
            re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--selector: {pattern[:64]!r} is not a regular expression: {error}") from None
    # One such matcher would make Prometheus refuse the whole file.
    if found := _NOT_IN_RE2.search(_LITERAL.sub("x", pattern)):
        raise InputError(f"--selector: Prometheus's regular expressions (RE2) have no {found[0][:16]!r}")


def with_settings(expr: str, config: Config) -> str:
    def value(match: re.Match[str]) -> str:
        return f"{operator.attrgetter(match[1])(config):.15g}"

    return re.sub(r"\$\{([\w.]+)\}", value, expr)


def with_selector(expr: str, selector: str) -> str:
    """Narrow every scraped series. Recorded ones were narrowed when they were recorded."""
    if not selector:
        return expr
    return _SERIES.sub(lambda match: f"{match[1]}{{{', '.join(filter(None, (selector, match[2])))}}}", expr)


def layout(expr: str, indent: str = "") -> str:
    """Put each operand of `or`, `and`, `unless` or a join on a line of its own, and open long brackets."""
    if len(indent + expr) <= WIDTH:
        return indent + expr
    lines, start, depth, opened = [], 0, 0, 0
    bracket = None  # The longest at this depth.
    for token in _TOKEN.finditer(expr):
        if token[0] == "(":
            opened = token.end() if depth == 0 else opened
            depth += 1
        elif token[0] == ")":
            depth -= 1
            if depth == 0 and (not bracket or token.start() - opened > bracket[1] - bracket[0]):
                bracket = opened, token.start()
        elif depth == 0 and token[0].startswith(" "):
            lines += [layout(expr[start : token.start()], indent), indent + token[0].strip()]
            start = token.end()
    if lines:
        return "\n".join((*lines, layout(expr[start:], indent)))
    if not bracket or bracket[1] - bracket[0] < len(expr) / 2:
        return indent + expr
    inside = layout(expr[bracket[0] : bracket[1]], indent + "  ")
    return f"{indent}{expr[: bracket[0]]}\n{inside}\n{indent}{expr[bracket[1] :]}"


def duration(seconds: float) -> str:
    whole = round(seconds)
    units = ((DAY, "d"), (HOUR, "h"), (MINUTE, "m"))
    return next((f"{whole // size}{unit}" for size, unit in units if whole and not whole % size), f"{whole}s")
