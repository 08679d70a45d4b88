import pytest

from circuiteval import evaluate
from tests import tiny
from tests.command_line import rows_of


@pytest.fixture(scope="package")
def rows():
    """Of mixed lengths, so that the engine sorts them."""
    return rows_of(tiny.solved_prompts(lengths=(6, 4, 5)))


@pytest.fixture(scope="package")
def judged(tiny_model, rows):
    def run(protocols, circuit=("L0H1", "L1H2", "L2H0"), settings=None, **arguments):
        settings = {"baseline.sets": 3, "baseline.prompts": 10, "device": "cpu"} | (settings or {})
        return evaluate(tiny_model, list(circuit), rows, protocols, settings=settings, **arguments)

    return run
