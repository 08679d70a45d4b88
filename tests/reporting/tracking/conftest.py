import pytest
import wandb

from circuiteval.reporting.tracking import job
from tests.reporting.tracking.standin import KEY, StandIn


@pytest.fixture(autouse=True)
def no_session(no_pictures, monkeypatch, tmp_path):
    """A session of another test would count as the caller's."""
    wandb.teardown()
    monkeypatch.chdir(tmp_path)  # away from a `wandb offline` of the developer's
    monkeypatch.setattr(job, "_sweeps_kept_offline", set())


@pytest.fixture
def server(monkeypatch):
    """A stand-in for W&B's server, to which the user is logged in."""
    with StandIn() as standin:
        monkeypatch.setenv("WANDB_BASE_URL", standin.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield standin
