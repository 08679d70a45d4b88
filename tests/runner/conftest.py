import pytest

from tests.cli.conftest import no_report, no_weights, setup  # noqa: F401


@pytest.fixture
def quick(setup):  # noqa: F811
    """Overrides for a run or sweep without random sets, into the folder `out`."""
    return [*setup, "baseline.sets=0", "hydra.run.dir=out", "hydra.sweep.dir=out"]
