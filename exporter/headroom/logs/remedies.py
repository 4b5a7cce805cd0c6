"""Names that have moved, for the modules that still import them from here."""

from headroom.analysis.remedies.logged_errors import _BY_SIGNATURE, remedies

__all__ = ["_BY_SIGNATURE", "remedies"]
