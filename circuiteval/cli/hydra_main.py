"""Handing a command line to Hydra."""

import os
import sys
from collections.abc import Callable, Sequence

import hydra
from omegaconf import DictConfig

from circuiteval.cli.compose import config_errors, store_bundles
from circuiteval.core import CONF


def run_hydra(argv: Sequence[str], job: Callable[[DictConfig], None] = lambda config: None) -> None:
    @hydra.main(str(CONF), "config", version_base="1.3")
    def application(config: DictConfig) -> None:
        job(config)

    store_bundles()
    # Hydra reads sys.argv itself, and raises its errors only when this variable is set.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    before = sys.argv
    sys.argv = ["circuiteval", *argv]
    try:
        with config_errors():
            application()
    finally:
        sys.argv = before
