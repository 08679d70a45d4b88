"""The engine's annotated shapes are checked as the tests run, which more than doubles a tiny model's time."""

import jaxtyping
import pytest


@pytest.fixture(autouse=True)
def slow_tests_skip_shape_checks(request, monkeypatch):
    """A slow test repeats paths whose shapes the quick tests check."""
    if not request.node.get_closest_marker("slow"):
        return
    jaxtyped = jaxtyping.jaxtyped

    # A nested function is decorated afresh on each call of the function around it.
    def unless_nested(**options):
        return lambda function: function if "<locals>" in function.__qualname__ else jaxtyped(function, **options)

    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
    monkeypatch.setattr(jaxtyping, "jaxtyped", unless_nested)
