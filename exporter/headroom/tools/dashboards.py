"""Grafana dashboards. `dashboards/generate.py` has written their JSON, so that rendering needs no SDK."""

import json
import re
from typing import Any

from headroom.core.packaged import data_folder

_QUERY_KEYS = ("expr", "query", "definition")
_METRIC = re.compile(r"\b(?:headroom_\w+|up)\{")  # Every metric in a generated query has matchers.


def render(selector: str = "") -> dict[str, str]:
    """JSON by file name. `selector`, such as `job="headroom"`, is added to every metric's matchers."""
    matchers = selector.strip().removesuffix(",")

    def narrow(fields: dict[str, Any]) -> dict[str, Any]:
        for key in _QUERY_KEYS:
            if matchers and isinstance(fields.get(key), str):
                fields[key] = _METRIC.sub(lambda metric: f"{metric[0]}{matchers}, ", fields[key])
        return fields

    return {
        file.name: json.dumps(json.loads(file.read_bytes(), object_hook=narrow), indent=2) + "\n"
        for file in sorted(data_folder("dashboards", "dashboards/json").glob("*.json"))
    }
