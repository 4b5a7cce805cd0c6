"""Forecasters to bytes and back."""

import zlib
from array import array
from collections.abc import Mapping

import msgspec

from headroom.analysis.forecast.forecaster import Forecaster
from headroom.core.pools import PoolId

_FORMAT = b"\x01"  # Changes with the meaning of any stored field; a new field with a default keeps it.
_CHECKSUM_BYTES = 4


def encode(forecasters: Mapping[PoolId, Forecaster]) -> bytes:
    body = _FORMAT + msgspec.msgpack.encode(list(forecasters.items()), enc_hook=array.tobytes)
    return _checksum(body) + body


def decode(data: bytes) -> dict[PoolId, Forecaster]:
    """Raise ValueError unless `encode` wrote it."""
    body = data[_CHECKSUM_BYTES:]
    if data[:_CHECKSUM_BYTES] != _checksum(body):
        raise ValueError("it is corrupt")
    if not body.startswith(_FORMAT):
        raise ValueError("another version of headroom wrote it")
    try:
        pairs = msgspec.msgpack.decode(
            body[len(_FORMAT) :],
            type=list[tuple[PoolId, Forecaster]],
            dec_hook=lambda _, raw: array("d", raw),
        )
    except msgspec.DecodeError as error:
        raise ValueError(f"it is corrupt: {error}") from None
    return dict(pairs)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "big")
