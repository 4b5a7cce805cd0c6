"""The generated dashboards: fresh, valid by Grafana's own schemas, and whole."""

import json
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from headroom.alerts import panels as linked
from headroom.alerts.catalogue import ALERTS
from headroom.alerts.rules.links import link_annotations, panel_annotations
from headroom.config.delivery import Delivery
from headroom.config.schema import Config
from headroom.tools.dashboards import render
from rigs.grafana_queries import panels_of

ROOT = Path(__file__).parents[2]
BOARDS = {name: json.loads(text) for name, text in render().items()}
# Grafana's schema leaves an annotation's query to its data source.
PROMETHEUS_ANNOTATION = {"expr", "step", "useValueForTime", "titleFormat", "textFormat", "tagKeys"}

each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def files_in(folder):
    return {file.name: file.read_text() for file in folder.glob("*.json")}


@pytest.mark.extended
def test_the_generated_files_are_fresh(tmp_path):
    pytest.importorskip("grafana_foundation_sdk", reason="Grafana's SDK needs Python 3.11")
    subprocess.run([sys.executable, ROOT / "dashboards/generate.py", tmp_path], check=True)

    assert len(files_in(tmp_path)) == 2
    assert files_in(tmp_path) == render() == files_in(ROOT / "dashboards/json"), "run dashboards/generate.py"


def schema_errors(board):
    schemas = json.loads((ROOT / "tests/rigs/grafana/schemas.json").read_text())  # scripts/test builds it.

    def check(value, group, name):
        validator = Draft7Validator(schemas[group] | {"$ref": f"#/definitions/{name}"})
        return [
            f"{group} {name} {error.json_path}: {error.message}" for error in validator.iter_errors(value)
        ]

    marks = [
        {key: mark[key] for key in mark.keys() - PROMETHEUS_ANNOTATION}
        for mark in board["annotations"].get("list", ())
    ]
    errors = []
    for panel in panels_of(board):
        kind, config = panel["type"], panel["fieldConfig"]
        errors += check(panel, "dashboard", "Panel") + check(panel["options"], kind, "Options")
        custom = config["defaults"].get("custom")
        for override in config["overrides"]:
            changes = {change["id"]: change["value"] for change in override["properties"]}
            own = {key.removeprefix("custom."): changes.pop(key) for key in list(changes) if "." in key}
            own.pop("hidden", None)  # What Grafana 11 has for `hideFrom`, which is set too.
            errors += check(changes, "dashboard", "FieldConfig") + check(custom | own, kind, "FieldConfig")
        errors += check(custom, kind, "FieldConfig") if custom else []
    return errors or check(board | {"annotations": {"list": marks}}, "dashboard", "Dashboard")


@pytest.mark.extended
@each_board
def test_grafanas_schemas_accept_it(board):
    assert schema_errors(board) == []


@pytest.mark.extended
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"graphMode"', '"graphMood"'),
        ('"mode": "normal"', '"mode": "piled"'),
        ('"multi": true', '"multi": 1'),
    ],
)
def test_the_schemas_notice_a_mistake(right, wrong):
    assert schema_errors(json.loads(render()["headroom-instance.json"].replace(right, wrong)))


@each_board
def test_every_panel_explains_itself_and_uses_the_chosen_source(board):
    for panel in panels_of(board):
        defaults = panel["fieldConfig"]["defaults"]
        assert all((panel["description"], defaults["unit"], defaults["noValue"])), panel["title"]
        assert {part["datasource"]["uid"] for part in (panel, *panel["targets"])} == {"${datasource}"}


@each_board
def test_no_panels_overlap(board):
    def cells(panel):
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        return {(x + i, y + j) for i in range(width) for j in range(height)}

    for one, other in combinations(panels_of(board), 2):
        assert not cells(one) & cells(other), (one["title"], other["title"])


def test_every_fleet_table_links_to_the_instance():
    tables = [panel for panel in panels_of(BOARDS["headroom-fleet.json"]) if panel["type"] == "table"]
    target = BOARDS["headroom-instance.json"]["uid"]

    assert tables
    assert all(re.search(rf'"/d/{target}\?[^"]*var-instance=', json.dumps(table)) for table in tables)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_an_alerts_links_lead_to_panels_that_exist(alert):
    ids = {board["uid"]: [panel["id"] for panel in panels_of(board)] for board in BOARDS.values()}
    url = link_annotations(alert, Config(delivery=Delivery(grafana_url="https://grafana.example/")))[
        "dashboard_url"
    ]
    managed = panel_annotations(alert)

    assert ids[managed["__dashboardUid__"]].count(int(managed["__panelId__"])) == 1
    uid, query = re.match(r"https://grafana.example/d/(?:{{.*?}})?([\w-]+)\?(.*)", url).groups()
    assert uid in ids
    assert all(ids[uid].count(int(panel)) == 1 for panel in re.findall(r"viewPanel=(\d+)", query))
    assert ("viewPanel" in query) >= bool(linked.instance_panel(alert))


def test_a_selector_reaches_every_metric_as_typed():
    selector = r'job=~"a\\.b|\\1", team="up{"'
    for text in render(selector).values():
        board = json.loads(text)
        queries = [target["expr"] for panel in panels_of(board) for target in panel["targets"]]
        queries += [v["query"] for v in board["templating"]["list"] if v["type"] == "query"]
        queries += [mark["expr"] for mark in board["annotations"].get("list", ())]
        for query in queries:
            assert selector in query
            assert not re.search(r"headroom_|\bup\b", re.sub(rf"\w+{{{re.escape(selector)}, ", "", query))
