from tests.engine.shapes import slow_tests_skip_shape_checks  # noqa: F401
