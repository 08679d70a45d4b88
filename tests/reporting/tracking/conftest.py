import pytest
import wandb

from circuiteval.reporting.tracking import job
from tests.reporting.tracking.standin import KEY, StandIn


@pytest.fixture(autouse=True)
def no_session_and_no_figures(monkeypatch, tmp_path):
    """A session of another test would count as the caller's. Figures are slow to draw, and show nothing here."""
    wandb.teardown()
    monkeypatch.chdir(tmp_path)  # away from a `wandb offline` of the developer's
    monkeypatch.setattr(job, "_sweeps_kept_offline", set())
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for_sweep", lambda sweep: [])


@pytest.fixture
def server(monkeypatch):
    """A stand-in for W&B's server, to which the user is logged in."""
    with StandIn() as standin:
        monkeypatch.setenv("WANDB_BASE_URL", standin.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield standin
