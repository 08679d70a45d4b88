import pytest

from circuiteval import evaluate
from tests.cli.conftest import no_report, no_weights, setup  # noqa: F401


@pytest.fixture
def quick(setup):  # noqa: F811
    """Overrides for a run or sweep without random sets, into the folder `out`."""
    return [*setup, "baseline.sets=0", "hydra.run.dir=out", "hydra.sweep.dir=out"]


@pytest.fixture
def store(quick, tiny_model, monkeypatch):
    """A function that stores a run of `quick`'s set-up without Hydra, which takes most of a command's time."""
    monkeypatch.setattr("circuiteval.api.publish", lambda *_: None)
    monkeypatch.setattr("circuiteval.api.publish_sweep", lambda *_: None)

    def store(protocols, ablation=None, output="out", **settings):
        settings |= {"baseline.sets": 0, "device": "cpu"}
        circuit = ["L0H1", "L1H2", "L2H0"]
        return evaluate(tiny_model, circuit, "prompts.jsonl", protocols, ablation, settings=settings, output=output)

    return store
