"""The one version: the package's, which the chart and the examples repeat."""

import re
from pathlib import Path

from release import ROOT, ReleaseError

PACKAGE = "exporter/headroom/__init__.py"
# By file, what comes before the version.
PLACES = {
    PACKAGE: '__version__ = "',
    "deploy/helm/headroom/Chart.yaml": "(?:version|appVersion): ",
    "deploy/kubernetes/examples/*/kustomization.yaml": " +newTag: ",
}
NUMBER = r"(?:0|[1-9][0-9]*)"


def read(root: Path = ROOT) -> str:
    """Raises ReleaseError unless every place agrees."""
    stated = {path: pattern.findall(path.read_text()) for path, pattern in _places(root).items()}
    version: str = stated[root / PACKAGE][0][1]
    for path, matches in stated.items():
        if {found for _, found in matches} != {version}:
            name = path.relative_to(root)
            raise ReleaseError(f"{name} is not at {version}: run `scripts/release version {version}`")
    return version


def write(version: str, root: Path = ROOT) -> None:
    # pip and Helm spell pre-releases differently, so there are none.
    if not re.fullmatch(rf"{NUMBER}\.{NUMBER}\.{NUMBER}", version):
        raise ReleaseError(f"{version!r} is not three numbers, such as 1.2.0")
    for path, pattern in _places(root).items():
        path.write_text(pattern.sub(rf"\g<1>{version}", path.read_text()))


def _places(root: Path) -> dict[Path, re.Pattern[str]]:
    return {
        path: re.compile(rf'^({before})([^"\s]+)', re.MULTILINE)
        for files, before in PLACES.items()
        for path in root.glob(files)
    }
