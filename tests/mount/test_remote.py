"""An add that the service fails only once the file is closed."""

import os
import signal
from contextlib import suppress
from importlib.util import find_spec

import pytest
from alibaba.fake_agentloop import FakeAgentLoop, failure
from support import need

ADD = "stores/notes/_add.txt"


@pytest.fixture
def service(monkeypatch, mount_points):
    need("the alibaba extra", find_spec("alibabacloud_cms20240330"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with FakeAgentLoop() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        service.fill("notes")
        yield service


def test_an_acknowledged_add_outlasts_an_outage_and_a_kill(service, mount):
    remote = mount(None, "--backend", "agentloop")
    descriptor = os.open(remote / ADD, os.O_WRONLY)
    os.write(descriptor, b"Likes tea.\n")
    service.outage = failure(403, "Forbidden.RAM")
    with pytest.raises(OSError, match=r"denied|Input/output"):
        os.close(descriptor)
    assert "Not stored yet" in (remote / "_errors.txt").read_text()
    remote.sh(f"echo 'Never taken.' > {ADD}", fails=True)
    service.outage = None
    remote.sh(f"echo 'Likes\ncoffee.' > {ADD}")
    assert service.texts("notes") == ["Likes tea.", "Likes\ncoffee."]

    descriptor = os.open(remote / ADD, os.O_WRONLY)
    os.write(descriptor, b"Likes cake.\n")
    os.kill(remote.pid, signal.SIGKILL)
    with suppress(OSError):
        os.close(descriptor)
    mount(None, "--backend", "agentloop", at=remote.path)
    assert service.texts("notes")[2:] == ["Likes cake."]
