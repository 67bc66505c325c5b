import pytest
from api.applications import Application
from servers import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "tmp").mkdir()
    env = {"KEEPFS_MEANING": "off", "TMPDIR": str(folder / "tmp"), "XDG_CACHE_HOME": str(folder / "cache")}
    with Server(folder, env=env, auth_failures_per_minute=100_000, log_level="debug") as started:
        yield started


@pytest.fixture
def app(server):
    with Application(server) as application:
        yield application
