"""Goes once its users have moved."""

from typing import Any, NoReturn

from circuiteval.runner.reuse import findings_in  # noqa: F401


def no_weights(*_: object) -> NoReturn:
    raise RuntimeError("The weights were asked for in a check.")


def prepare_stored(*_: object) -> Any:
    raise NotImplementedError
