import socket
import subprocess

import huggingface_hub
import pytest

from circuiteval.models import info
from tests.models.standin import Hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub, with an empty cache. Meanwhile nothing else can be reached."""
    connect = socket.create_connection

    def loopback_only(address, *arguments, **options):
        assert address[0] == "127.0.0.1", address
        return connect(address, *arguments, **options)

    with Hub(tmp_path / "served") as served:
        constants = huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", served.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", served.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", served.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(socket, "create_connection", loopback_only)
        info._fetch.cache_clear()
        yield served
    info._fetch.cache_clear()


@pytest.fixture
def commands(monkeypatch):
    """No process can be started. The commands that were tried are listed, since a library may hide the error."""
    tried = []

    def blocked(self, command, *arguments, **options):
        self._child_created = False
        tried.append(command)
        raise PermissionError(command)

    monkeypatch.setattr(subprocess.Popen, "__init__", blocked)
    return tried
