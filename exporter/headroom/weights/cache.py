"""A least-recently-used cache that is bounded by the size of its values, not only by their number."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class SizedCache(Generic[_Value]):
    """Safe to share between threads. Sizes are in any unit that the caller chooses."""

    def __init__(self, max_size: int) -> None:
        self._room = max_size
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: _Value, size: int = 1) -> None:
        with self._lock:
            if key in self._entries:
                self._room += self._entries.pop(key)[1]
            self._entries[key] = value, size
            self._room -= size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
