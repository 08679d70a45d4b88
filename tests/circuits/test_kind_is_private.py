"""Only `circuits` and the engine may ask what kind a circuit is. Other code calls a method of its graph."""

import ast

import pytest

from circuiteval.circuits import GRAPHS
from circuiteval.core.paths import PACKAGE

PRIVATE = {"NODES", "EDGES", *(kind.__name__ for kind in GRAPHS.values())}


def questions(source):
    """Return the lines that name a kind of graph, or that compare a level or a universe with a text."""

    def asks(node):
        if isinstance(node, ast.ImportFrom):
            return "circuits" in (node.module or "") and any(alias.name in PRIVATE for alias in node.names)
        if not isinstance(node, ast.Compare):
            return False
        sides = [node.left, *node.comparators]
        texts = {side.value for side in sides if isinstance(side, ast.Constant)}
        is_equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
        return bool(texts & {"edges", "edge"}) or (is_equality and "nodes" in texts)

    return [node.lineno for node in ast.walk(ast.parse(source)) if asks(node)]


@pytest.mark.parametrize(
    "source", ["from circuiteval.circuits import EdgeGraph", "graph.level == 'nodes'", "'edges' in table"]
)
def test_a_question_is_seen(source):
    assert questions(source) == [1]


@pytest.mark.slow
def test_no_other_module_asks():
    files = [file for file in PACKAGE.rglob("*.py") if file.relative_to(PACKAGE).parts[0] not in ("circuits", "engine")]
    assert [f"{file}:{line}" for file in files for line in questions(file.read_text(encoding="utf-8"))] == []
