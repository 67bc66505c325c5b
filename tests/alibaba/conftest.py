import os
import socket
from importlib.util import find_spec

import pytest
from alibaba.fake_agentloop import FakeAgentLoop
from support import need


@pytest.fixture(autouse=True)
def service(monkeypatch, tmp_path):
    """The local service. The environment of every test points to it, so that no test can reach the real one."""
    need("the alibaba extra", find_spec("alibabacloud_cms20240330") and find_spec("dotenv"))
    for name in list(os.environ):
        if name.startswith(("ALIBABA_CLOUD_", "CMS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with FakeAgentLoop() as service:
        for name, value in service.environment.items():
            monkeypatch.setenv(name, value)
        yield service


@pytest.fixture(autouse=True)
def dialled(monkeypatch):
    """The addresses that this process looks up. A lookup of any but loopback is blocked, and fails the test."""
    addresses, look_up = [], socket.getaddrinfo

    def on_loopback_only(host, port, *rest, **options):
        addresses.append((host, port))
        if host != "127.0.0.1":
            raise socket.gaierror("tests stay on loopback")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback_only)
    yield addresses
    assert {host for host, _ in addresses} <= {"127.0.0.1"}


@pytest.fixture
def parse():
    from keepfs.alibaba.options import declare
    from keepfs.cli.app import Parser

    parser = Parser("keepfs mount", "")
    declare(parser)
    return lambda *arguments: parser.parse_args(list(map(str, arguments)))


@pytest.fixture
def impatient(parse):
    """Makes a back end that hardly pauses between attempts."""
    from keepfs.alibaba.backend import AgentLoop
    from keepfs.alibaba.service import Service
    from keepfs.alibaba.settings import read_settings

    return lambda **seconds: AgentLoop(Service(read_settings(parse()), **{"pause": 0.001, **seconds}))


@pytest.fixture
def backend(impatient):
    return impatient()
