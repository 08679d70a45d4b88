"""Imports run one way."""

import ast

import pytest

from circuiteval.paths import PACKAGE

ALLOWED = {
    "results": set(),
    "inputs": {"results"},
    "engine": {"inputs"},
    "protocols": {"engine", "inputs", "results"},
    "runner": {"protocols", "engine", "inputs", "results"},
    "reporting": {"results"},
    "cli": {"reporting", "runner", "protocols", "engine", "inputs", "results"},
}


def imports(layer):
    nodes = [node for file in (PACKAGE / layer).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return {module.removeprefix("circuiteval.").partition(".")[0] for module in modules}


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    found = imports(layer)
    assert found & ALLOWED.keys() <= ALLOWED[layer] | {layer}
    assert layer == "cli" or not found & {"hydra", "omegaconf"}
    assert layer == "reporting" or "wandb" not in found
    assert layer in ("engine", "inputs") or "torch" not in found
