"""Recognises the lines of common access logs, each on its own, so that one file may mix them."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from headroom.traffic.record import NoRequestSizeError, Record, make_record

Parser = Callable[[str], Record | None]
FieldReader = Callable[[Mapping[str, Any]], Record | None]

PATH_ROLES = ("path", "request")
SIZE_ROLES = ("declared", "on_wire", "received")

_REQUEST = r'"([A-Z]+) ([^ "]+)(?: [^"]*)?" (\d{1,3}) '
_QUOTED = r'"[^"]*"'
# `combined`, then $request_length $request_time [$proxy_upstream_name].
_INGRESS_NGINX = re.compile(rf"{_REQUEST}\d+ {_QUOTED} {_QUOTED} (\d+) \d+\.\d+ \[")
# Flags, then Istio's details if any, BYTES_RECEIVED, BYTES_SENT, DURATION and the upstream's time.
_ENVOY = re.compile(
    rf'Z\] {_REQUEST}(?:-|[A-Z][A-Za-z,]*) (?:\S+ \S+ {_QUOTED} |{_QUOTED} )?(\d+) \d+ \d+ [-\d"]'
)
_ANY_REQUEST = re.compile(_REQUEST)
_SIZE = r"\d+(?:,\d{3}(?!\d))*[\w.+]*"  # All of it, or 1.5e3 and 1,500 would be read as 1.
_ON_WIRE_FIELD = re.compile(rf' (?:request_length|rl)="?({_SIZE})')
_DECLARED_FIELD = re.compile(rf' (http_)?content_length="?({_SIZE})')
_QUOTED_VALUE = re.compile(r'(?<!=)"[^"]*"')

_TEXT_ADVICE = (
    "its lines hold the size of each response, not of each request, as nginx's `combined` format does. "
    "End log_format with ` request_length=$request_length content_length=$content_length`, or, if a field "
    "already holds $request_length, copy the format into requests.log_format"
)
_JSON_ADVICE = (
    'its JSON lines have no field known to hold the size of the request. Add "request_length" and '
    '"http_content_length" (nginx: $request_length, $http_content_length), or name the fields in '
    "requests.log_format"
)

# By order of preference, in lower case and without punctuation. `size`, `bytes` and `length` are missing on
# purpose: they mostly describe the response.
_JSON_NAMES = {
    "method": "method requestmethod httpmethod verb",
    "path": "path requesturi uri requestpath httppath url requesturl xenvoyoriginpath endpoint",
    "request": "request requestline",
    "status": "status statuscode responsecode responsestatus httpstatus downstreamstatus",
    "declared": "requestbodybytes requestbodysize httpcontentlength requestcontentlength contentlength",
    "on_wire": "requestlength requestsize requestsizebytes requestbytes bytesin",
    "received": "bytesreceived requestcontentsize",
}
_RESPONSE_SIZE_NAMES = {"bodybytessent", "bytessent", "responsesize", "responsebytes", "responselength"}
MAX_JSON_KEYS = 200

_decode_json = msgspec.json.Decoder(dict[str, Any]).decode


def parse_known(line: str) -> Record | None:
    """None for a line that is not about a request. Raise NoRequestSizeError if it lacks only the size."""
    if line.endswith("}") and (fields := json_fields(line)) is not None:
        if "stream" in fields and isinstance(wrapped := fields.get("log"), str):  # Docker's json-file.
            return parse_known(wrapped.strip())
        return _guess_reader(tuple(fields))(fields) if len(fields) <= MAX_JSON_KEYS else None
    if 'Z] "' in line and (match := _ENVOY.search(line)):
        method, path, status, received = match.groups()
        if "request_payload_too_large" in line:  # Envoy's own refusal: what it received is past its limit.
            return make_record(method, path, status, received)
        return make_record(method, path, status, received=received)
    if match := _INGRESS_NGINX.search(line):
        method, path, status, on_wire = match.groups()
        return make_record(method, path, status, "", on_wire)
    if match := _ANY_REQUEST.search(line):
        return _from_named_fields(match)
    return None


def _from_named_fields(request: re.Match[str]) -> Record | None:
    rest = " " + _QUOTED_VALUE.sub("", request.string[request.end() :])  # A User-Agent can say anything.
    declared, on_wire = _DECLARED_FIELD.search(rest), _ON_WIRE_FIELD.search(rest)
    # Alone, a bare `content_length` may well be the response's.
    if not on_wire and not (declared and declared[1]):
        raise NoRequestSizeError(_TEXT_ADVICE)
    method, path, status = request.groups()
    return make_record(method, path, status, declared[2] if declared else "", on_wire[1] if on_wire else "")


def json_fields(line: str) -> dict[str, Any] | None:
    """The object that ends a line, after any prefix from syslog or a container runtime."""
    try:
        return _decode_json(line[line.find("{") :])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


@lru_cache(maxsize=16)
def _guess_reader(keys: tuple[str, ...]) -> FieldReader:
    by_plain_name = {re.sub(r"[\W_]", "", key.lower()): key for key in keys}
    # Application logs call the response's size `content_length`, unless another field has that.
    if "requestlength" not in by_plain_name and not _RESPONSE_SIZE_NAMES & by_plain_name.keys():
        by_plain_name.pop("contentlength", None)
    by_role = {
        role: by_plain_name[name]
        for role, names in _JSON_NAMES.items()
        for name in reversed(names.split())
        if name in by_plain_name
    }
    if "status" not in by_role or by_role.keys().isdisjoint(PATH_ROLES):
        return lambda fields: None
    return _refuse_json if by_role.keys().isdisjoint(SIZE_ROLES) else field_reader(by_role)


def _refuse_json(fields: Mapping[str, Any]) -> None:
    raise NoRequestSizeError(_JSON_ADVICE)


def field_reader(keys: Mapping[str, str]) -> FieldReader:
    """A function that makes a record from a line's fields.

    `keys` maps each role to its field's name, and includes a status, a path and a size.
    """
    method_key, path_key, request_key, status_key, declared_key, on_wire_key, received_key = (
        keys.get(role, "") for role in _JSON_NAMES
    )

    def read(fields: Mapping[str, Any]) -> Record | None:
        get = fields.get
        if path_key:
            method, path = f"{get(method_key, '')}", f"{get(path_key, '')}"
        else:
            method, _, rest = f"{get(request_key, '')}".partition(" ")
            path = rest.partition(" ")[0]
        declared = ""
        if declared_key:
            header = get(declared_key)
            declared = "-" if header in (None, "") else f"{header}"
        status, on_wire, received = get(status_key, ""), get(on_wire_key, ""), get(received_key, "")
        return make_record(method, path, f"{status}", declared, f"{on_wire}", f"{received}")

    return read
