import ast
from collections import defaultdict
from pathlib import Path

import headroom


def test_no_two_classes_in_the_package_share_a_name():
    package = Path(headroom.__file__).parent
    places = defaultdict(list)
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{file.relative_to(package)}:{node.lineno}")

    assert "Daemon" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
