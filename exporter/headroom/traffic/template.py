"""Turns an nginx `log_format` or an Envoy format string into a parser."""

import re

from headroom.traffic.formats import PATH_ROLES, SIZE_ROLES, Parser, field_reader, json_fields
from headroom.traffic.record import Record

MAX_FORMAT_LENGTH = 4096

_VARIABLE = re.compile(r"(\$\{\w+\}|\$\w+|%[A-Z_]+(?:\([^)]*\))?(?::\d+)?%)")
_ROLES = {
    "request": "request",
    "request_method": "method",
    "req(:method)": "method",
    "request_uri": "path",
    "uri": "path",
    "document_uri": "path",
    "req(:path)": "path",
    "req(x-envoy-original-path?:path)": "path",
    "path": "path",
    "status": "status",
    "response_code": "status",
    "content_length": "declared",
    "http_content_length": "declared",
    "req(content-length)": "declared",
    "request_length": "on_wire",
    "bytes_received": "received",
}
# Values that hold spaces even where a format separates its fields by one.
_SPACED = {"time_local": r"\S+ [+-]\d{4}", "request": r"\S+ \S+ \S+"}
_LIST = r"[^ ,]*(?:(?:, | : )[^ ,]+){0,15}"  # One item for each upstream tried, or proxy passed.
_SYSLOG_OR_RUNTIME_PREFIX = re.compile(r"<\d{1,3}>.{15} (?:\S+ )??\w+: |\d{4}-\S+ std(?:out|err) F ")


def compile_format(text: str) -> Parser:
    """Build a parser for a log format. Raise ValueError, saying what to add, if it lacks a field."""
    if len(text) > MAX_FORMAT_LENGTH:
        raise ValueError(f"it is longer than {MAX_FORMAT_LENGTH} characters")
    template = _without_directive(text.strip()).removesuffix("\\n")
    keys = _json_keys(template)
    if keys:
        read = field_reader(keys)
        return lambda line: read(fields) if (fields := json_fields(line)) else None
    pattern = _pattern(template)
    read = field_reader({role: role for role in pattern.groupindex})

    def parse(line: str) -> Record | None:
        prefix = _SYSLOG_OR_RUNTIME_PREFIX.match(line)
        match = pattern.match(line, prefix.end() if prefix else 0)
        return read(match.groupdict()) if match else None

    return parse


def _without_directive(text: str) -> str:
    """The format string alone, if a whole `log_format main '...' '...';` directive was pasted."""
    directive = re.fullmatch(
        r"""(?:log_format\s+\w+\s+(?:escape=\w+\s+)?|(?='))(['"].*['"])\s*;?""", text, re.S
    )
    if not directive:
        return text
    pieces = re.findall(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""", directive[1])
    joined = "".join(single or double for single, double in pieces)
    return re.sub(r"""\\(["'])""", r"\1", joined)


def _name(variable: str) -> str:
    return re.sub(r":\d+$", "", variable.strip("${}%").lower()).replace("request_header(", "req(")


def _require_roles(roles: set[str]) -> None:
    if roles.isdisjoint(SIZE_ROLES):
        raise ValueError(
            "it has no request size ($body_bytes_sent and %BYTES_SENT% are the response's); "
            "add $request_length and $content_length, or %BYTES_RECEIVED%"
        )
    if "status" not in roles:
        raise ValueError("it has no status; add $status or %RESPONSE_CODE%")
    if roles.isdisjoint(PATH_ROLES):
        raise ValueError("it has no path; add $request, $request_uri or %REQ(:PATH)%")


def _json_keys(template: str) -> dict[str, str]:
    """Which key plays which role, if the format is a flat JSON object, whose keys may come in any order."""
    fields = json_fields(re.sub(r"(:\s*)(\$\w+)(?=\s*[,}])", r'\1"\2"', template))
    if not fields or not template.startswith("{") or any(isinstance(v, dict) for v in fields.values()):
        return {}
    named = {_name(value): key for key, value in fields.items() if _VARIABLE.fullmatch(str(value))}
    keys = {_ROLES[name]: key for name, key in named.items() if name in _ROLES}
    _require_roles(set(keys))
    return keys


def _pattern(template: str) -> re.Pattern[str]:
    first, *rest = _VARIABLE.split(template.replace("\\t", "\t"))
    parts, roles, needed = [re.escape(first)], set(), 0
    adjacent: list[str] = []  # Variables with no text between them, as in $host$uri$is_args$args.
    for position, (variable, after) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        adjacent.append(variable)
        if not after and 2 * position < len(rest):
            continue
        value = _value_pattern(_name(variable), after)
        with_role = next((each for each in adjacent if _name(each) in _ROLES), None)
        if with_role and (role := _ROLES[_name(with_role)]) not in roles:
            if len(adjacent) > 1 and role != "path":
                raise ValueError(f"nothing separates {with_role} from the field beside it")
            before_path = "" if with_role == adjacent[0] else "[^/ ]*(?=/)"
            roles.add(role)
            value, needed = f"{before_path}(?P<{role}>{value})", len(parts) + 1
        parts.append(value + re.escape(after))
        adjacent = []
    _require_roles(roles)
    return re.compile("".join(parts[:needed]))


def _value_pattern(name: str, after: str) -> str:
    """Each value stops at the first character that follows it, so matching takes linear time."""
    if not after:
        return ".*"
    if after[0] == '"':
        return r'[^"\\]*(?:\\.[^"\\]*)*'
    if name in _SPACED and after[0] == " ":
        return _SPACED[name]
    if after[0] == " " and (name.startswith("upstream_") or name.endswith("forwarded_for")):
        return _LIST
    stop = re.escape(after[0])
    return f"[^{stop}]*(?={stop})"
