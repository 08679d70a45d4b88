"""How far does a circuit claim hold? The names here are the Python API; the modules below them are internal."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circuiteval.api import evaluate as evaluate
    from circuiteval.api import explore as explore
    from circuiteval.api import load_circuit as load_circuit
    from circuiteval.core.errors import InputError as InputError
    from circuiteval.protocols.own.finding import register_protocol as register_protocol
    from circuiteval.protocols.own.measure import Measure as Measure
    from circuiteval.reporting.comparing import compare as compare
    from circuiteval.results.metric import Metric as Metric
    from circuiteval.results.opening import load_result as load_result
    from circuiteval.results.record import Result as Result
    from circuiteval.results.sweep import Sweep as Sweep

# Imported on first use, so that `--help` doesn't wait for pandas.
_HOMES = {
    "InputError": "core.errors",
    "Measure": "protocols.own.measure",
    "Metric": "results.metric",
    "Result": "results.record",
    "Sweep": "results.sweep",
    "compare": "reporting.comparing",
    "evaluate": "api",
    "explore": "api",
    "load_circuit": "api",
    "load_result": "results.opening",
    "register_protocol": "protocols.own.finding",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'circuiteval' has no attribute {name!r}")
    # NumPy and others add warning filters as they are imported.
    with warnings.catch_warnings():
        globals()[name] = getattr(import_module(f"circuiteval.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    """List the public names too, so that a notebook completes them before they have been used."""
    return sorted({*globals(), *__all__})
