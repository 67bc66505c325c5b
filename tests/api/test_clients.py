"""mem0's real clients and the packed TypeScript package, each against a real server."""

import json
import re
import runpy
import shutil

import pytest
from clients.programs import HERE, INSTALLED, application, compile_strictly, run
from support import PROJECT

import keepfs

pytestmark = pytest.mark.slow

PACKAGE = PROJECT / "clients/typescript"


@pytest.fixture
def host(app):
    return {"HOST": app.server.url, "KEY": app.key}


@pytest.mark.parametrize("major", ["2", "1"])
def test_mem0s_python_client(host, tmp_path, major):
    path = [INSTALLED / "mem0ai-1"] if major == "1" else []
    printed = run(tmp_path, "python", HERE / "with_mem0.py", python_path=path, **host)
    assert re.match(rf"{major}\.\S+ Error: .*key", printed), printed


def test_mem0s_typescript_clients(host, tmp_path):
    assert run(tmp_path, "node", HERE / "with_mem0.cjs", NODE_PATH=str(INSTALLED / "node_modules"), **host) == "done\n"


def test_the_typescript_package_and_its_example(host, tmp_path):
    project = application(tmp_path)
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["keepfs"]
    shutil.copy(HERE / "with_keepfs.ts", project)
    (example,) = re.findall(r"(?s)```ts\n(.*?)```", (PROJECT / "docs/guide-building.md").read_text(encoding="utf-8"))
    (project / "example.ts").write_text(example, encoding="utf-8")
    compile_strictly(project, "with_keepfs.ts", "example.ts")
    assert re.search(r"(?m)^# pass [1-9]", run(project, "node", "--test-reporter=tap", "with_keepfs.js", **host))
    assert "Lille" in run(project, "node", "example.js", KEEPFS_CONTROL_PLANE=host["HOST"], KEEPFS_KEY=host["KEY"])


def test_the_typescript_package_keeps_up_with_the_server():
    made = runpy.run_path(str(PROJECT / "scripts/typescript_types.py"))["text"]()
    assert (PACKAGE / "src/types.ts").read_text(encoding="utf-8") == made, "Run `python scripts/regenerate.py`."
    methods = (PACKAGE / "src/memory.ts").read_text(encoding="utf-8")
    assert [route for route in re.findall(r'(?m)^  (".+"): \{', made) if f"({route}, " not in methods] == []
    assert json.loads((PACKAGE / "package.json").read_text())["version"] == keepfs.__version__
