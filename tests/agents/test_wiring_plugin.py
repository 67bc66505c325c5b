"""The generated opencode plugin in Node, against the real hooks, called as each version of opencode documents."""

import json
import shutil
import subprocess

import pytest
from support import need

_START = """
import plugin from "./plugin.mjs";
const directory = process.cwd(), sessionID = "ses_1", args = { filePath: `${directory}/pay.py` };
const prompt = "Why do the herons nest on the quay?";
"""
_VERSION_1 = """
const on = await plugin.server({ directory, client: {} }), request = { system: [] }, result = { output: "code" };
const parts = [{ type: "text", text: prompt }, { type: "file" }];
await on["chat.message"]({ sessionID }, { parts });
await on["experimental.chat.system.transform"]({}, request);
await on["experimental.chat.system.transform"]({ sessionID }, request);
await on["tool.execute.after"]({ sessionID, tool: "read", args }, result);
await on.event({ event: { type: "session.deleted", properties: { info: { id: sessionID } } } });
console.log(JSON.stringify([request.system.join() + (parts[2]?.text ?? ""), result.output]));
"""
_VERSION_2 = """
const on = {}, hook = async (name, callback) => void (on[name] = callback), request = { sessionID, system: [] };
const event = { async *subscribe() { yield { type: "session.created", data: { sessionID } }; } };
await plugin.setup({ location: { directory }, session: { hook }, tool: { hook }, event });
const call = { sessionID, tool: "read", input: args, status: "completed", result: { content: "code" } };
await on.prompt({ sessionID, prompt: { text: prompt } });
await on.context(request);
await on["execute.after"]({ ...call, status: "error", result: undefined });
await on["execute.after"](call);
console.log(JSON.stringify([request.system.map((part) => part.text).join(), call.result.content]));
"""
_COMPACTED = """
const on = await plugin.server({ directory, client: {} }), request = { system: [] };
await on.event({ event: { type: "session.created", properties: { info: { id: sessionID } } } });
(await import("node:fs")).writeFileSync(".keepfs/core.md", "Now a shop for anglers.");
await on.event({ event: { type: "session.compacted", properties: { sessionID } } });
await on["experimental.chat.system.transform"]({ sessionID }, request);
console.log(JSON.stringify(request.system.join()));
"""


def drive(root, script):
    node = need("Node.js", shutil.which("node"))
    shutil.copy(root / ".opencode/plugins/keepfs.js", root / "plugin.mjs")
    (root / "host.mjs").write_text(_START + script)
    return json.loads(subprocess.check_output([node, "host.mjs"], cwd=root, timeout=120))


@pytest.mark.parametrize("script", [_VERSION_1, _VERSION_2], ids=["v1", "v2"])
def test_the_plugin_passes_on_what_the_hooks_say(keepfs, root, memory, script):
    (root / "pay.py").write_text("TIMEOUT = 60\n")
    memory.core.write("A shop for bird watchers.", sha256=memory.core.read().sha256)
    memory.remember("Herons nest on the quay for its warm pipes.", kind="episode")
    memory.remember("The gateway gives up after a minute.", kind="episode", anchors="pay.py")
    memory.config.set("context.budget", 60)  # so that the briefing has room for neither
    keepfs("generate", "agent", "opencode")
    system, output = drive(root, script)
    assert ("bird watchers" in system, "warm pipes" in system) == (True, True)
    assert (output.startswith("code\n\n"), "gives up after a minute" in output) == (True, True)


@pytest.mark.parametrize(
    "script",
    [
        """const on = await plugin.server({ directory, client: {} }), request = { system: ["You are opencode."] };
        await on["experimental.chat.system.transform"]({ sessionID }, request);
        console.log(JSON.stringify(request.system));""",
        """const on = {}, hook = async (name, callback) => void (on[name] = callback);
        await plugin.setup({ location: { directory }, session: { hook }, tool: { hook }, event: {} });
        const request = { sessionID, system: [{ type: "text", text: "You are opencode." }] };
        await on.context(request);
        console.log(JSON.stringify(request.system.map((part) => part.text)));""",
    ],
    ids=["v1", "v2"],
)
def test_the_briefing_extends_the_first_system_message(keepfs, root, script):
    (root / ".keepfs/core.md").write_text("A shop for bird watchers.")
    keepfs("generate", "agent", "opencode")
    [system] = drive(root, script)
    assert (system.startswith("You are opencode.\n\n"), "bird watchers" in system) == (True, True)


def test_of_a_persons_copy_and_a_projects_only_the_later_speaks(keepfs, root):
    (root / ".keepfs/core.md").write_text("A shop for bird watchers.")
    keepfs("generate", "agent", "opencode")
    script = """
    const copies = [plugin, (await import("./plugin.mjs?again")).default], loaded = [], said = [];
    for (const copy of copies) loaded.push(await copy.server({ directory, client: {} }));
    for (const on of loaded) {
      const request = { system: [] };
      await on["experimental.chat.system.transform"]({ sessionID }, request);
      said.push(request.system.join().includes("bird watchers"));
    }
    console.log(JSON.stringify(said));"""
    assert drive(root, script) == [False, True]


def test_a_missing_keepfs_does_not_stop_the_agent(keepfs, root):
    keepfs("generate", "agent", "opencode", "--command", root / "gone/keepfs")
    assert drive(root, _VERSION_1) == ["", "code"]


def test_compaction_replaces_the_briefing(keepfs, root):
    (root / ".keepfs/core.md").write_text("A shop for bird watchers.")
    keepfs("generate", "agent", "opencode")
    system = drive(root, _COMPACTED)
    assert ("anglers" in system, "bird watchers" in system) == (True, False)


def test_in_version_2_a_request_to_save_leaves_the_system_prompt_when_the_turn_ends(keepfs, root):
    (root / ".keepfs/core.md").write_text("A shop for bird watchers.")
    keepfs("generate", "agent", "opencode")
    script = """
    const on = {}, hook = async (name, callback) => void (on[name] = callback);
    const during = { sessionID, system: [] }, after = { sessionID, system: [] };
    async function* subscribe() {
      await on.prompt({ sessionID, prompt: { text: "never push to main" } });
      await on.context(during);
      yield { type: "session.idle", data: { sessionID } };
      await on.context(after);
      console.log(JSON.stringify([during.system[0].text, after.system[0].text]));
    }
    await plugin.setup({ location: { directory }, session: { hook }, tool: { hook }, event: { subscribe } });"""
    during, after = drive(root, script)
    assert ("keepfs_remember" in during, "keepfs_remember" in after, "bird watchers" in after) == (True, False, True)
