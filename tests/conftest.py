import atexit
import compileall
import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import Clock, Command

from keepfs import Memory
from keepfs.system.machine import AGENT_VARIABLES

pytest_plugins = ["tiers"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Models are downloaded once, though each test has a cache folder of its own.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"))
# npm keeps the registry and the cache of whoever runs the tests, though each test has a home of its own.
os.environ.setdefault("npm_config_userconfig", str(Path.home() / ".npmrc"))
os.environ.setdefault("npm_config_cache", str(Path.home() / ".npm"))
# Fixtures that outlive a test are made before `home`, and must not meet the personal store of whoever runs them.
_DATA_HOME = tempfile.TemporaryDirectory(prefix="keepfs-data-")
os.environ["XDG_DATA_HOME"] = _DATA_HOME.name
atexit.register(_DATA_HOME.cleanup)
# Loading a model would take most of each command's time. tests/memory/test_meaning_by_default.py takes this away.
os.environ["KEEPFS_MEANING"] = "off"
os.environ["TZ"] = "UTC"  # days are local, and tests name them
time.tzset()


def pytest_sessionstart(session):
    """Compile keepfs once. Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would do it again."""
    compileall.compile_dir(session.config.rootpath / "src", quiet=2)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the cache, the settings or the variables of the person who runs it."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("LOGNAME", "pat")
    monkeypatch.setenv("KEEPFS_RUNTIME_DIR", str(home))
    monkeypatch.setenv("KEEPFS_RESIDENT", "off")
    for name in ("KEEPFS_ROOT", *AGENT_VARIABLES, "GIT_AUTHOR_NAME", "NO_COLOR", "OPENAI_API_KEY", "VOYAGE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def root(tmp_path):
    Memory.init(tmp_path / "project").close()
    return tmp_path / "project"


@pytest.fixture
def shared(root):
    return root / ".keepfs/memory/shared"


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def warned():
    """The warnings of every `Memory` that `open_as` opened."""
    return []


@pytest.fixture
def open_as(root, clock, warned):
    """A function that opens the store as the named agent, or with no name as the person who is logged in."""
    opened = []

    def open_as(agent=None, at=root):
        opened.append(Memory.open(at, agent=agent, clock=clock, on_warning=warned.append))
        return opened[-1]

    yield open_as
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_as):
    return open_as()


@pytest.fixture
def keepfs(root):
    return Command(root)
