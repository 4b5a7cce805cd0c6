"""Builds what a release holds. Run it with scripts/release."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
LOCKS = ROOT / "release/locks"


class ReleaseError(Exception):
    """Something that the person releasing must put right."""
