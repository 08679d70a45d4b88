import pytest


@pytest.fixture(scope="module")
def no_pictures():
    """Drawing takes longer than these runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("circuiteval.cli.task.publish", lambda *arguments, **options: None)
        yield
