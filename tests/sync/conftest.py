import pytest
from servers import Server
from sync.relay import Relay
from sync.teamwork import Project


@pytest.fixture(autouse=True)
def no_server_of_the_user(monkeypatch):
    for name in ("KEEPFS_KEY", "KEEPFS_CONTROL_PLANE", "KEEPFS_ADMIN_TOKEN", "KEEPFS_ALLOW_HTTP"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Its operator has chosen an embedder, which no project may get to use."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "config/keepfs").mkdir(parents=True)
    (folder / "config/keepfs/config.toml").write_text('[recall]\nmode = "hybrid"\n[gate]\npersonal_data = "reject"\n')
    (folder / "tmp").mkdir()
    places = {"XDG_CONFIG_HOME": "config", "XDG_CACHE_HOME": "cache", "TMPDIR": "tmp", "HF_HOME": "models"}
    env = {"HF_HUB_OFFLINE": "1", **{name: str(folder / place) for name, place in places.items()}}
    with Server(folder, env=env, auth_failures_per_minute=1000) as started:
        yield started


@pytest.fixture
def project(server, tmp_path):
    return Project(server, tmp_path)


@pytest.fixture
def relay(server):
    with Relay(server.url) as started:
        yield started


@pytest.fixture
def ann(project):
    with project.replica("ann") as memory:
        yield memory


@pytest.fixture
def bob(project):
    with project.replica("bob") as memory:
        yield memory
