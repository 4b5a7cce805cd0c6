"""Reads the eviction thresholds of a running kubelet from its flags, its file and its drop-ins.

The order is that of cmd/kubelet/app/server.go: the file, then each drop-in as a merge patch, then the flags.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from headroom.config.node import DEFAULT_EVICTION_HARD
from headroom.core.errors import InputError
from headroom.core.units import MIB
from headroom.core.yaml_reader import YamlReader
from headroom.sources import procfs
from headroom.sources.containers import container_id
from headroom.sources.memory.cgroup_files import parse_membership

MAX_FILE_BYTES = MIB
MAX_DROP_INS = 256
KUBELET_USER = 0
_FLAGS = {"evictionHard": "--eviction-hard", "evictionSoft": "--eviction-soft"}
_NULL = "tag:yaml.org,2002:null"

Statements = dict[str, dict[str, str]]  # Under each key of `_FLAGS`, a threshold for each signal.


def find_kubelet(proc: Path) -> int | None:
    """The PID of the node's kubelet. A process of that name in a pod, or of another user, is not it."""
    for pid in sorted(int(name) for name in os.listdir(proc) if name.isdigit()):
        try:
            if procfs.read_bytes(f"{proc}/{pid}/comm") != b"kubelet\n":
                continue
            if os.stat(f"{proc}/{pid}").st_uid != KUBELET_USER:
                continue
            _, path = parse_membership(procfs.read_bytes(f"{proc}/{pid}/cgroup")) or (0, "")
        except OSError:
            continue
        if not (container_id(path) and "pod" in path):
            return pid
    return None


def read_statements(argv: Sequence[str], root: str, directory: str) -> Statements:
    """`root` and `directory` lead to the kubelet's own. Raise OSError or InputError on a bad file."""

    def local(path: str) -> str:
        return root + path if path.startswith("/") else f"{directory}/{path}"

    statements: Statements = {"evictionHard": dict(DEFAULT_EVICTION_HARD), "evictionSoft": {}}
    for path in _flag_values(argv, "--config")[-1:]:
        document = _read_document(local(path))
        merges = getattr(document.get("mergeDefaultEvictionSettings"), "value", "") in ("true", "True")
        stated = {key: node for key, node in document.items() if node.tag != _NULL}
        if "evictionHard" in stated and not merges:
            statements["evictionHard"] = {}  # Setting any one drops the other defaults.
        _patch(statements, stated)
    for path in filter(None, _flag_values(argv, "--config-dir")[-1:]):
        for count, file in enumerate(_drop_ins(local(path))):
            if count == MAX_DROP_INS:
                raise InputError(f"it has more than {MAX_DROP_INS} drop-ins")
            _patch(statements, _read_document(file))
    for key, flag in _FLAGS.items():
        if values := _flag_values(argv, flag):
            pairs = (pair.partition("<") for value in values for pair in value.split(",") if pair)
            statements[key] = {signal.strip(): threshold.strip() for signal, _, threshold in pairs}
    return statements


def _flag_values(argv: Sequence[str], flag: str) -> list[str]:
    values = []
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") == flag:
            values.append(value if equals else following)
    return values


def _drop_ins(directory: str) -> Iterator[str]:
    for name in sorted(os.listdir(directory)):
        path = f"{directory}/{name}"
        if os.path.isdir(path) and not os.path.islink(path):
            yield from _drop_ins(path)
        elif name.endswith(".conf"):
            yield path


def _read_document(path: str) -> dict[str, yaml.Node]:
    with open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    name = os.path.basename(path)
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than 1 MiB")
    # The kubelet takes JSON, which may be indented with tabs. YAML may not.
    is_json = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    node = YamlReader().parse(content.replace(b"\t", b" ") if is_json else content, name)
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{name} is not a KubeletConfiguration")
    return _entries(node)


def _entries(node: yaml.Node) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _patch(statements: Statements, document: dict[str, yaml.Node]) -> None:
    for key in _FLAGS.keys() & document.keys():
        if document[key].tag == _NULL:
            statements[key] = {}
        for signal, value in _entries(document[key]).items():
            if value.tag == _NULL:
                statements[key].pop(signal, None)
            elif isinstance(value, yaml.ScalarNode):
                statements[key][signal] = value.value
