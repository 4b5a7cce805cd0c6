"""Names that have moved, for the modules that still import them from here."""

from headroom.servers.known.mms import MMS_STORE

__all__ = ["MMS_STORE"]
