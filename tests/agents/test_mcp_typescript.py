"""`keepfs mcp` under the official TypeScript clients, over stdio."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import KEEPFS, need, unavailable


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    npm = need("Node.js 20 and npm", shutil.which("npm"))
    folder = shutil.copytree(Path(__file__).with_name("typescript"), tmp_path_factory.mktemp("npm") / "client")
    options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--prefer-offline"]
    done = subprocess.run([npm, "install", *options], cwd=folder, capture_output=True, text=True, timeout=300)
    if done.returncode:
        unavailable(f"npm could not install the TypeScript SDK: {done.stderr[-500:]}")
    return folder / "client.js"


@pytest.mark.parametrize(("flavour", "era"), [("v1", "legacy"), ("legacy", "legacy"), ("modern", "modern")])
def test_a_typescript_client_uses_tools_resources_prompts_and_subscriptions(script, root, memory, flavour, era):
    done = subprocess.run(["node", script, flavour, *KEEPFS], cwd=root, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    seen = json.loads(done.stdout)
    [entry] = memory.list(all=True)
    assert (seen["era"], entry.author, entry.channel) == (era, "typescript", "agent")
    assert {"keepfs_context", "keepfs_session_complete"} < set(seen["tools"])
    assert seen["saved"] == {"text": f"stored [{entry.id}].", "isError": False}
    assert seen["refused"]["isError"]
    for text in (seen["recalled"]["text"], seen["read"], seen["prompt"]):
        assert f"> {entry.text}" in text
    assert seen["updated"] == seen["resources"][-1] == f"keepfs://memory/{entry.id}"
    assert entry.text not in seen["afterForgetting"]["text"]
