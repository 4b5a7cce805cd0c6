"""The first release's list of a node's containers, which gave each as text."""

from pathlib import Path

from headroom.sources.containers import find_containers


def list_containers(directory: Path) -> dict[str, str]:
    return {identifier: str(container) for identifier, container in find_containers(directory).items()}
