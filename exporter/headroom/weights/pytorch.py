"""PyTorch checkpoints. Their pickle is only disassembled: nothing in it is imported, built or called."""

import io
import struct
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from headroom.core.weights import Format, Group, Header, Storage
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.roles import group_of
from headroom.weights.stream import MAX_HEADER_BYTES, read_exactly

ZIP_MAGIC = b"PK\x03\x04"
MAX_OPCODES = 2_000_000  # A tensor takes about 30.
MAX_ZIP_MEMBERS = 100_000  # One for each tensor.

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LOCAL_HEADER = struct.Struct("<4s4xH16xHH")  # Magic, compression, lengths of the name and the extra field.
_STORAGES: dict[str, tuple[Storage, int]] = {
    "FloatStorage": ("float32", 4),
    "HalfStorage": ("float16", 2),
    "BFloat16Storage": ("bfloat16", 2),
    "DoubleStorage": ("packed", 8),
    "LongStorage": ("packed", 8),
    "IntStorage": ("packed", 4),
    "ShortStorage": ("packed", 2),
}
_ONE_BYTE: tuple[Storage, int] = ("packed", 1)


class _StoredTensor(NamedTuple):
    group: Group
    size: int


class _Global(str):
    """The name of a class or function that a pickle refers to."""


_END_OF_ID, _END_OF_TUPLE = object(), object()


def _literals(pickled: IO[bytes]) -> Iterator[object]:
    """The strings, integers and names in one pickle, in order, with back-references resolved."""
    import pickletools

    memo: list[object] = []  # Picklers number its entries in order, and a dict would take ten times as much.
    recent: deque[object] = deque([None, None], maxlen=2)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(pickled)):
        if count > MAX_OPCODES:
            raise MalformedError(f"its pickle has more than {MAX_OPCODES:,} instructions")
        name, value = opcode.name, argument
        if name.endswith("PUT") or name == "MEMOIZE":
            slot = len(memo) if argument is None else argument
            if 0 <= slot <= MAX_OPCODES:
                memo.extend([None] * (slot + 1 - len(memo)))
                memo[slot] = recent[-1]
            continue
        if name == "FRAME":
            continue
        if name.endswith("GET"):
            value = memo[argument] if argument is not None and 0 <= argument < len(memo) else None
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            value = _Global(str(argument or recent[-1]).rpartition(" ")[2])
        elif name == "BINPERSID":
            value = _END_OF_ID
        elif "TUPLE" in name:
            value = _END_OF_TUPLE
        recent.append(value)
        if value is not None:
            yield value


def _tensors(pickled: IO[bytes]) -> dict[str, _StoredTensor]:
    """By storage key, so that tied weights count once.

    A tensor reads: name, ("storage", type, key, device, elements), end of id, offset, (sizes).
    """
    tensors: dict[str, _StoredTensor] = {}
    recent: deque[object] = deque(maxlen=12)
    literals = _literals(pickled)
    for value in literals:
        if value is not _END_OF_ID:
            recent.append(value)
            continue
        *before, kind, key, _, elements, _ = [None] * 5 + list(recent)
        if not (isinstance(kind, _Global) and isinstance(elements, int) and 0 <= elements < 2**60):
            continue
        names = [
            word
            for word in before
            if type(word) is str and not word.startswith(("torch", "_rebuild", "storage"))
        ]
        offset_and_sizes = [n for n in iter(literals.__next__, _END_OF_TUPLE) if isinstance(n, int)]
        storage, item_bytes = _STORAGES.get(kind, _ONE_BYTE)
        names = [name for name in names if not name.endswith("Storage")]
        group = group_of(names[-1] if names else "", storage, offset_and_sizes[1:])
        tensors.setdefault(str(key), _StoredTensor(group, elements * item_bytes))
        recent.clear()
    return tensors


def _header(tensors: Iterable[_StoredTensor]) -> Header:
    groups: Counter[Group] = Counter()
    for tensor in tensors:
        groups[tensor.group] += tensor.size
    return Header("pytorch", groups, groups.total())


def by_size(kind: Format, size: int) -> Header:
    """The header of a compiled graph, which takes as much memory as its file's size."""
    return Header(kind, {Group("replicated", "packed"): size}, size)


def _read_legacy(file: IO[bytes], size: int) -> Header | None:
    """Before PyTorch 1.6: pickles of a magic number, a version, the platform and the object, then data."""
    start = file.read(MAX_HEADER_BYTES // 8)
    if _LEGACY_MAGIC not in start[:32]:
        return None
    pickles = io.BytesIO(start)
    try:
        return _header([_tensors(pickles) for _ in range(4)][-1].values())
    except ValueError as error:
        raise (TruncatedError() if len(start) == size else MalformedError(f"bad pickle: {error}")) from None


def _read_zip(file: IO[bytes], size: int) -> Header:
    import zipfile
    import zlib

    from headroom.weights.zips import open_zip

    try:
        with open_zip(file, MAX_ZIP_MEMBERS) as archive:
            members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
            if "constants.pkl" in members:
                return by_size("neuron" if any("neuron" in name for name in members) else "torchscript", size)
            if "data.pkl" not in members:
                raise MalformedError("a zip file, but not a PyTorch checkpoint")
            with archive.open(members["data.pkl"]) as member:
                pickled = read_exactly(member, members["data.pkl"].file_size)
            sizes = {name: info.file_size for name, info in members.items() if name.startswith("data/")}
        del archive, members, member  # Free the directory before the pickle is read.
    except zipfile.BadZipFile as error:
        raise TruncatedError(f"its zip directory cannot be read ({error})") from None
    except (ValueError, RuntimeError, EOFError, OverflowError, zlib.error) as error:
        raise MalformedError(f"a damaged zip file: {error}") from None
    try:
        described = _tensors(io.BytesIO(pickled))
    except ValueError:
        described = {}  # The members' sizes are still right.
    unnamed = _StoredTensor(Group("linear", "unknown"), 0)
    return _header(
        described.get(name.removeprefix("data/"), unnamed)._replace(size=size) for name, size in sizes.items()
    )


def _read_zip_start(file: IO[bytes], size: int) -> Header:
    """Without the zip directory, which is at the end. `torch.save` puts the pickle first, uncompressed."""
    _, compression, name_length, extra_length = _LOCAL_HEADER.unpack(read_exactly(file, _LOCAL_HEADER.size))
    name = read_exactly(file, name_length + extra_length)[:name_length]
    try:
        if name.endswith(b"/data.pkl") and not compression:
            tensors = _tensors(io.BytesIO(file.read(MAX_HEADER_BYTES // 8)))
            if tensors:
                return _header(tensors.values())
    except ValueError as error:
        raise MalformedError(f"bad pickle: {error}") from None
    return by_size("neuron" if b"neuron" in name else "torchscript", size)


def read_header(file: IO[bytes], size: int, *, streamed: bool) -> Header | None:
    """Sum a checkpoint's tensors. None if it is not PyTorch's: other programs also use `.bin`."""
    magic = read_exactly(file, len(ZIP_MAGIC))
    file.seek(0)
    if magic != ZIP_MAGIC:
        return _read_legacy(file, size)
    return _read_zip_start(file, size) if streamed else _read_zip(file, size)
