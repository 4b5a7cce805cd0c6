"""Warns of OOM, ENOSPC and 413 on machines that serve ML models, before they happen."""

from headroom import _importer

__version__ = "0.1.0"

_importer.install()
