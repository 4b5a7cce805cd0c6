"""Names the directory being written on a volume that is falling. docs/internals/writes.md has the method."""

from headroom.sources.writes.source import WritesSource

__all__ = ["WritesSource"]
