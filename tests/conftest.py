import gc
import os

import pytest
from hypothesis import settings

from tests import tiny
from tests.engine.shapes import slow_tests_skip_shape_checks  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# Imports, Hydra and the models make millions of small objects, and the collector would run after every 700.
gc.set_threshold(50_000)


def pytest_collection_finish():
    # Each model that loads starts a full garbage collection, which would walk all that torch and transformers import.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def wandb_stays_on_this_machine(tmp_path_factory):
    """No test sees the developer's login, writes to their folders or reaches W&B's service."""
    scratch = tmp_path_factory.mktemp("wandb-home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(scratch))
        patch.setenv("NETRC", str(scratch / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny GPT-2."""
    return tiny.save_model(tmp_path_factory.mktemp("models") / "tiny")
