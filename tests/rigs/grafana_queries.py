"""Does to a dashboard's queries what Grafana does: resolves its variables and repeats its panels."""

import json
import re
import time
from urllib.parse import urlencode

from rigs.daemon import http_get

RANGE_SECONDS = 120
_BUILT_IN = {"__range": f"{RANGE_SECONDS}s", "__rate_interval": "15s"}


def panels_of(board):
    return [p for top in board["panels"] for p in (top, *top.get("panels", ())) if p["type"] != "row"]


def _as_regex(value):
    return re.sub(r"[$^*{}\[\]+?.()|\\]", r"\\\\\g<0>", value)


class Viewer:
    def __init__(self, board, prometheus, **chosen):
        self.board, self._prometheus = board, prometheus
        self.options = {}  # For each query variable, its values' texts.
        self._values = dict(_BUILT_IN)
        for variable in board["templating"]["list"]:
            name = variable["name"]
            if variable["type"] == "custom":
                self._values[name] = variable["current"]["value"]
            elif variable["type"] == "query":
                self.options[name] = self._options(variable)
                default = variable.get("allValue") or next(iter(self.options[name]), "")
                self._values[name] = chosen.get(name, default)

    def fill_in(self, expr, **values):
        return re.sub(r"\$([a-z_]\w*)", lambda match: (self._values | values)[match[1]], expr)

    def results(self):
        """The series of every query, by panel title and legend. Copies and columns are pooled."""
        found = {}
        for panel in panels_of(self.board):
            repeat = panel.get("repeat")
            copies = [{repeat: _as_regex(value)} for value in self.options[repeat]] if repeat else [{}]
            for target in panel["targets"]:
                key = (panel["title"], target.get("legendFormat") or panel["type"])
                exprs = [self.fill_in(target["expr"], **copy) for copy in copies]
                answers = [series for expr in exprs for series in self._run(expr, target["instant"])]
                found.setdefault(key, []).extend(answers)
        for annotation in self.board["annotations"].get("list", ()):
            found[annotation["name"], "annotation"] = self._run(self.fill_in(annotation["expr"]), False)
        return found

    def samples_read(self, expr):
        answer = self._ask("query", query=self.fill_in(expr), stats="all")
        return answer["stats"]["samples"]["totalQueryableSamples"]

    def _run(self, expr, instant):
        if instant:
            return self._prometheus.query(expr)
        now = time.time()
        return self._ask("query_range", query=expr, start=now - RANGE_SECONDS, end=now, step=1)["result"]

    def _options(self, variable):
        query = self.fill_in(variable["query"])
        if match := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            return {value: value for value in self._ask(f"label/{match[2]}/values", **{"match[]": match[1]})}
        pattern = re.compile(variable["regex"].strip("/").replace("(?<", "(?P<"))
        lines = [
            "{" + ", ".join(f'{name}="{value}"' for name, value in series["metric"].items()) + "} 1 0"
            for series in self._prometheus.query(re.fullmatch(r"query_result\((.+)\)", query)[1])
        ]
        return {match["value"]: match["text"] for match in map(pattern.search, lines)}

    def _ask(self, path, **parameters):
        answer = json.loads(http_get(f"{self._prometheus.url}/api/v1/{path}?{urlencode(parameters)}")[1])
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]
