"""orlop's pairings. Its round trip is in tests/server/test_dev.py, and its five steps in tests/disk/test_mount.py."""

import random

import pytest
from mounts import Sandbox, need_fuse
from servers import Server
from support import Command, need, unavailable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


def test_each_of_the_four_variables_is_required(server, tmp_path):
    need_fuse()
    sandbox = Sandbox(tmp_path, server, "forgetful")
    given = server.mount_env("forgetful", mount_point=sandbox.point)
    try:
        for absent in given:
            env = {name.replace("KEEPFS", "ORLOP"): value for name, value in given.items() if name != absent}
            assert absent in sandbox.keepfs("mount", "--from-env", env=env, status=2).stderr
    finally:
        sandbox.discard()


def test_claudes_own_file_memory_follows_its_agent_and_no_other(server, tmp_path):
    need("anthropic")
    try:
        from anthropic.lib.tools._beta_builtin_memory_tool import BetaLocalFilesystemMemoryTool
    except ImportError:
        unavailable("anthropic is not installed")

    def use(sandbox, command, **arguments):
        return BetaLocalFilesystemMemoryTool(str(sandbox.point)).call({"command": command, **arguments})

    with Sandbox(tmp_path / "monday", server, "builder") as sandbox:
        use(sandbox, "create", path="/memories/draft.md", file_text="the build uses Go 1.23\n")
        use(sandbox, "str_replace", path="/memories/draft.md", old_str="1.23", new_str="1.24")
        use(sandbox, "rename", old_path="/memories/draft.md", new_path="/memories/notes/build.md")
        sandbox.unmount()
    with Sandbox(tmp_path / "tuesday", server, "builder") as sandbox:
        assert "the build uses Go 1.24" in use(sandbox, "view", path="/memories/notes/build.md")
    with Sandbox(tmp_path / "neighbour", server, "tester") as sandbox:
        assert list(sandbox.point.iterdir()) == []


def test_the_chunks_can_rest_on_another_network_file_system(server, tmp_path):
    """Another server's disk stands in for JuiceFS: it too is FUSE over a network."""
    data = random.Random(0).randbytes(1 << 20)
    with Sandbox(tmp_path / "storage", server, "storage") as storage:
        with Server(tmp_path / "upper", chunks=storage.point / "chunks") as upper:
            with Sandbox(tmp_path / "first", upper, "agent") as sandbox:
                (sandbox.point / "dataset").write_bytes(data)
                sandbox.unmount()
            Command(tmp_path)("admin", "gc", env=upper.settings_env)  # until then, a small pack waits in the database
            with Sandbox(tmp_path / "second", upper, "agent") as sandbox:
                assert (sandbox.point / "dataset").read_bytes() == data
        assert server.control.get("storage").used_bytes >= len(data)
