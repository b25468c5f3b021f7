"""One name has one meaning."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
NOT_SOURCE = ("tests", "benchmarks", "build")


def test_no_two_public_classes_have_the_same_name():
    places = defaultdict(list)
    for package in ROOT.glob("*/__init__.py"):
        for path in package.parent.rglob("*.py") if package.parent.name not in NOT_SOURCE else ():
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert "Driver" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
