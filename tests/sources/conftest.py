import time
from types import SimpleNamespace

import pytest

from keepfs.net import vendor
from keepfs.sources import Connectors


@pytest.fixture(autouse=True)
def no_real_tokens_or_files(home, monkeypatch):
    """No test finds the tokens, or the other tools' files, of the person who runs it."""
    monkeypatch.setenv("HOME", str(home))
    tokens = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "NOTION_TOKEN")
    for name in (*tokens, "CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_DATA_HOME", "BASIC_MEMORY_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def connectors(memory, warned):
    return Connectors(memory, on_warning=warned.append)


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that a client would have slept."""
    pauses = []
    monkeypatch.setattr(vendor, "time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic, time=time.time))
    return pauses
