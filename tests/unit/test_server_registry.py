import ast
import importlib
import json
import pkgutil
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import headroom
from headroom.core.signature import Signature
from headroom.errorlogs.scan import Scanner
from headroom.errorlogs.signatures import GENERAL_SIGNATURES
from headroom.servers import known
from headroom.servers.registry import DECLARED, SERVER_SIGNATURES, SERVERS, read_launch
from headroom.servers.settings import Settings

PACKAGE = Path(headroom.__file__).parent
CONTRIBUTING = Path(__file__).parents[2] / "CONTRIBUTING.md"
FOR_EARLIER_RELEASES = ("_moved.py", "_released/")
WORD_LIST = "traffic/vocabulary.py"  # Words that occur in URLs. It knows nothing of what they name.
# KServe is also a platform, whose resources `check` reads and whose runtime starts vLLM.
ABOUT_THE_PLATFORM = ("tools/check/", "servers/known/vllm.py")


def code_of(path):
    """A module's names and strings, without its comments and docstrings."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


def test_only_its_own_module_names_a_server():
    modules = {str(path.relative_to(PACKAGE)): code_of(path).lower() for path in PACKAGE.rglob("*.py")}
    del modules[WORD_LIST]
    homes = {
        f"servers/known/{name}.py": importlib.import_module(f"{known.__name__}.{name}").SERVER
        for _, name, _ in pkgutil.iter_modules(known.__path__)
    }
    strays = [
        (module, server.name)
        for home, server in homes.items()
        for module, code in modules.items()
        if module != home and not module.startswith(FOR_EARLIER_RELEASES)
        for word in {server.name, server.title.lower()}
        if not (word == "kserve" and module.startswith(ABOUT_THE_PLATFORM))
        if word in code and re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", code)
    ]
    assert strays == []


def test_no_two_servers_share_a_name():
    assert len({server.name for server in DECLARED}) == len(DECLARED)


def test_signatures_that_share_a_name_differ_only_in_what_is_merged():
    rows = GENERAL_SIGNATURES + SERVER_SIGNATURES
    rest = {replace(row, program="", cues="", pattern="", priority=0) for row in rows}
    assert len(rest) == len({row.name for row in rows})


@pytest.mark.parametrize(("priority", "winner"), [(0, "acme-full"), (10_000, "enospc")])
def test_the_signature_with_the_lowest_priority_wins(priority, winner):
    row = Signature("acme-full", "Acme", "enospc", "spool", r"spool: No space", priority=priority)
    [evidence] = Scanner((row,)).feed(b"ERROR spool: No space left on device\n")
    assert evidence.signature == winner


def test_a_server_that_nothing_describes_has_a_bare_launch():
    launch = read_launch("unheard-of", Settings(["x"], {}, lambda path: ""))
    assert (launch.plan.server, launch.model) == ("unheard-of", None)


PROPERTIES = {
    "variables": ("default_workers_per_model=$$W$$\nmax_request_size=$$M$$\n", {"W": "4", "M": "999"}),
    "spaces": ("default_workers_per_model 4\r\nmax_request_size\t999\r\n", {}),
    "True": (
        "enable_envvars_config=True\n",
        {"{}_DEFAULT_WORKERS_PER_MODEL": "4", "{}_MAX_REQUEST_SIZE": "999"},
    ),
}


@pytest.mark.parametrize(("server", "prefix"), [("torchserve", "TS"), ("mms", "MMS")])
@pytest.mark.parametrize(("text", "variables"), PROPERTIES.values(), ids=PROPERTIES)
def test_workers_and_limit_come_from_one_reading_of_config_properties(server, prefix, text, variables):
    given = ["java"], {name.format(prefix): value for name, value in variables.items()}, lambda path: text
    limit = SERVERS[server].request_limit.read(*given)
    assert (read_launch(server, Settings(*given)).plan.workers, limit.size, limit.in_force) == (4, 999, None)


ONLY_PROCESSES = """
from headroom.servers.declaration import ModelServer, Role
SERVER = ModelServer(name="acme", title="Acme", processes={"acme-serve": Role("acme", "acme-frontend")})
"""
WITH_A_NEW_MODULE = """
import json, sys
from headroom.servers import known
known.__path__.insert(0, sys.argv[1])

from headroom.config.model import ModelConfig
from headroom.config.schema import Config
from headroom.config.workers import Workers
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.sources.models.source import ModelsSource
from headroom.sources.requests.limits import ConfiguredLimits
from headroom.sources.workers.source import WorkersSource

config, pid = Config(model=ModelConfig(server="acme")), int(sys.argv[2])
proc = config.paths.proc
found = WorkersSource(proc, Workers(discover=False, pids=(pid,))).read(Snapshot(0)).workers
snapshot = Snapshot(0, workers=tuple(found), sources={"workers": SourceHealth(None, 0)})
print(json.dumps({
    "workers": [[worker.server, worker.role] for worker in found],
    "limits": [fact.size for fact in ConfiguredLimits(config.requests, proc, print).read(snapshot).facts],
    "copies": [load.launch.plan.workers for load in ModelsSource(proc, config.model).read(snapshot).facts],
}))
"""


def example_in_the_manual():
    return re.search(r'```python\n("""Acme.*?)```', CONTRIBUTING.read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("module", "limits", "copies"),
    [(lambda: ONLY_PROCESSES, [], [1]), (example_in_the_manual, [5000], [3])],
    ids=["only its processes", "the manual's example"],
)
def test_one_new_module_adds_a_server(tmp_path, module, limits, copies):
    (tmp_path / "acme.py").write_text(module())
    (tmp_path / "acme-serve").write_text("print(flush=True); import sys; sys.stdin.read()")
    command = [sys.executable, tmp_path / "acme-serve", "--replicas", "3", "--max-body", "5000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        seen = subprocess.check_output([sys.executable, "-c", WITH_A_NEW_MODULE, tmp_path, str(server.pid)])
    assert json.loads(seen) == {"workers": [["acme", "acme-frontend"]], "limits": limits, "copies": copies}
