"""Writes an OCI image archive: github.com/opencontainers/image-spec, image-layout.md."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from release import archives

MEDIA = "application/vnd.oci.image"


class ImageArchive:
    """One image, with a variant for each architecture that is added."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._files: dict[str, bytes] = {}
        self._variants: list[dict[str, Any]] = []

    def add(self, architecture: str, layers: Sequence[bytes], settings: Mapping[str, object]) -> None:
        """Add a variant from uncompressed layers, lowest first."""
        platform = {"architecture": architecture, "os": "linux"}
        rootfs = {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]}
        config = self._blob("config.v1+json", _json({**platform, "config": settings, "rootfs": rootfs}))
        packed = [self._blob("layer.v1.tar+gzip", archives.compress(layer)) for layer in layers]
        manifest = self._blob("manifest.v1+json", _document("manifest", config=config, layers=packed))
        self._variants.append(manifest | {"platform": platform})
        # Without containerd's image store, `docker load` reads only this, and so takes the first variant.
        paths = [_path(blob["digest"]) for blob in packed]
        for_docker = {"Config": _path(config["digest"]), "RepoTags": [self._name], "Layers": paths}
        self._files.setdefault("manifest.json", _json([for_docker]))

    def to_bytes(self) -> bytes:
        image = self._blob("index.v1+json", _document("index", manifests=self._variants))
        image["annotations"] = {
            "io.containerd.image.name": self._name,
            "org.opencontainers.image.ref.name": self._name,
        }
        layout = {
            "index.json": _document("index", manifests=[image]),
            "oci-layout": _json({"imageLayoutVersion": "1.0.0"}),
        }
        return archives.tar(self._files | layout)

    def _blob(self, kind: str, content: bytes) -> dict[str, Any]:
        digest = _digest(content)
        self._files[_path(digest)] = content
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(content)}


def _document(kind: str, **fields: object) -> bytes:
    return _json({"schemaVersion": 2, "mediaType": f"{MEDIA}.{kind}.v1+json", **fields})


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"
