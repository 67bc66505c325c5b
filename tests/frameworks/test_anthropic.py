import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from anthropic import Anthropic, AsyncAnthropic
from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import TOKEN, files_holding

from keepfs.frameworks.anthropic import AsyncKeepfsMemoryTool, KeepfsMemoryTool


@pytest.fixture
def tool(memory):
    return KeepfsMemoryTool(memory)


def run(tool, command, path=None, **arguments):
    return tool.call({"command": command, "path": path, **arguments})


def create(tool, path, text="Some words.\n"):
    return run(tool, "create", path, file_text=text)


def content(tool, path):
    return "\n".join(line.partition("\t")[2] for line in run(tool, "view", path).split("\n")[1:])


def listed(tool, path="/memories"):
    return content(tool, path).split("\n")[1:]


class Messages(BaseHTTPRequestHandler):
    """A stand-in for the Messages API, which calls the tool with each of `server.commands` in turn.

    Like the real API, it keeps threads, and rejects a request that leaves a tool call unanswered.
    """

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if previous := request.get("thread", {}).get("previous_message_id"):
            held = self.server.threads[previous]
            request = held | request | {"messages": held["messages"] + request["messages"]}
        self.server.requests.append(request)
        turn = len(request["messages"]) // 2
        is_answered = not turn or request["messages"][-1]["content"][0]["tool_use_id"] == f"toolu_{turn - 1}"
        if not (self.path.startswith("/v1/messages") and self.headers["anthropic-version"] and is_answered):
            return self.send(400, {"type": "error", "error": {"type": "invalid_request_error", "message": "Bad."}})
        block, stop = {"type": "text", "text": "Done."}, "end_turn"
        if turn < len(self.server.commands):
            stop = "tool_use"
            block = {"type": stop, "id": f"toolu_{turn}", "name": "memory", "input": self.server.commands[turn]}
        message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": request["model"]}
        history = [*request["messages"], {"role": "assistant", "content": [block]}]
        self.server.threads[message["id"]] = request | {"messages": history}
        usage = {"input_tokens": 9, "output_tokens": 9}
        return self.send(
            200, message | {"content": [block], "stop_reason": stop, "stop_sequence": None, "usage": usage}
        )

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Messages) as server:
        server.requests, server.threads = [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_real_tool_runner_runs_every_command(memory, api, root, keepfs, is_async):
    path = "/memories/Team/plan.md"
    api.commands = [
        {"command": "view", "path": "/memories"},
        {"command": "create", "path": "/memories/a.md", "file_text": "Deploy on Monday.\n"},
        {"command": "str_replace", "path": "/memories/a.md", "old_str": "Monday", "new_str": "Tuesday"},
        {"command": "insert", "path": "/memories/a.md", "insert_line": 0, "insert_text": "# Plan\n"},
        {"command": "rename", "old_path": "/memories/a.md", "new_path": path},
        {"command": "create", "path": "/memories/key.md", "file_text": f"Use {TOKEN}"},
        {"command": "create", "path": "/memories/../core.md", "file_text": "Outside."},
        {"command": "create", "path": "/memories/b.md", "file_text": "Deploy never."},
        {"command": "delete", "path": "/memories/b.md"},
        {"command": "view", "path": path, "view_range": [2, 2]},
    ]
    client = {"api_key": "unused", "base_url": f"http://127.0.0.1:{api.server_port}", "max_retries": 0}
    request = {
        "model": "local",
        "max_tokens": 99,
        "max_iterations": 20,
        "messages": [{"role": "user", "content": "Go."}],
    }

    async def run_async():
        async with AsyncAnthropic(**client) as claude:
            return await claude.beta.messages.tool_runner(tools=[AsyncKeepfsMemoryTool(memory)], **request).until_done()

    if is_async:
        reply = asyncio.run(run_async())
    else:
        reply = Anthropic(**client).beta.messages.tool_runner(tools=[KeepfsMemoryTool(memory)], **request).until_done()

    results = [message["content"][0] for message in api.requests[-1]["messages"][2::2]]
    assert reply.content[0].text == "Done."
    assert api.requests[0]["tools"] == [{"type": "memory_20250818", "name": "memory"}]
    assert [number for number, result in enumerate(results) if result.get("is_error")] == [5, 6]
    assert "holds a secret" in results[5]["content"]
    assert results[-1]["content"] == f"Here's the content of {path} with line numbers:\n     2\tDeploy on Tuesday."
    assert keepfs.recall("deploy", "--namespace", "stores/anthropic") == ["# Plan\nDeploy on Tuesday."]
    assert memory.recall("deploy") == []
    assert not files_holding(TOKEN, root)


def test_any_text_comes_back_exactly(tool, home, open_as):
    written = {}
    pieces = st.sampled_from(
        ["\n", "\r\n", "\r", " ", "\t", "\0", "\ufeff", "\x85", "---", "⟦0D⟧", "(empty)", "é", "a"]
    )

    @settings(max_examples=80)
    @given(st.lists(pieces | st.text(max_size=3), max_size=8).map("".join))
    @example("")
    @example("one\r\ntwo\r\n")
    @example("\n" * 40_000 + "a")
    @example("---\nid: x\n---\n<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n")
    @example("\ud83d alone")
    def check(text):
        path = f"/memories/{len(written)}"
        written[path] = text
        create(tool, path, text)
        assert content(tool, path) == text

    check()
    with pytest.MonkeyPatch.context() as patch:  # from the files alone
        patch.setenv("XDG_CACHE_HOME", str(home / "another"))
        fresh = KeepfsMemoryTool(open_as())
        assert {path: content(fresh, path) for path in written} == written


def test_edits_and_replies_match_the_sdks_own_file_tool(tool, tmp_path):
    local = BetaLocalFilesystemMemoryTool(str(tmp_path / "local"))
    for number, text in enumerate(["a\nb\nc\nd\ne\nf\n", "a\r\nb\r\n", "  a\nb", "\n\nb\n", "b"]):
        path = f"/memories/{number}.txt"
        for command in (
            {"command": "create", "file_text": text},
            {"command": "view"},
            {"command": "str_replace", "old_str": "b", "new_str": "B\nB"},
            {"command": "insert", "insert_line": 1, "insert_text": "new\n"},
            {"command": "view", "view_range": [2, -1]},
            {"command": "view"},
            {"command": "delete"},
        ):
            assert tool.call({**command, "path": path}) == local.call({**command, "path": path})


def test_an_insert_keeps_the_blank_lines_at_the_end(tool):
    create(tool, "/memories/a", "one\n\n")
    run(tool, "insert", "/memories/a", insert_line=0, insert_text="zero")
    assert content(tool, "/memories/a") == "zero\none\n\n"


def test_any_name_is_its_own_file_and_no_two_folders_differ_only_in_case(tool, root):
    folders = ["a", "A", "é", "e\u0301", "con", "x.md", "a:b ", "%41", "users", "l" * 300, "/".join("abcdefghijkl")]
    paths = [f"/memories/in/{folder}/{name}" for folder in folders for name in ("n.md", "N.md", " n")]
    for path in paths:
        create(tool, path, path)
    run(tool, "rename", old_path="/memories/in", new_path="/memories/Out")
    assert [content(tool, path.replace("/in/", "/Out/")) for path in paths] == paths
    assert listed(tool, "/memories/Out/A") == ["/memories/Out/A/ n", "/memories/Out/A/N.md", "/memories/Out/A/n.md"]
    on_disk = [str(path) for path in (root / ".keepfs/memory").rglob("*")]
    assert len({path.casefold() for path in on_disk}) == len(on_disk)


def test_a_directory_lists_two_levels_and_is_deleted_whole(tool):
    for path in ("a.md", "x/b.md", "x/y/c.md", "xy/d.md", ".hidden", "x/node_modules/e"):
        create(tool, f"/memories/{path}", "w" * 512)
    assert run(tool, "view", "/memories/x/").split("\n")[1:] == [
        "1.5K\t/memories/x",
        "512B\t/memories/x/b.md",
        "512B\t/memories/x/y/",
        "512B\t/memories/x/y/c.md",
    ]
    run(tool, "delete", "/memories/x")
    assert listed(tool) == ["/memories/a.md", "/memories/xy/", "/memories/xy/d.md"]
    assert tool.clear_all_memory() == "All memory cleared"
    assert listed(tool) == []


def test_no_path_leaves_memories(memory):
    memory.notes.write("shared/other.md", "Not the tool's.")
    tool = KeepfsMemoryTool(memory, namespace="shared/claude")
    create(tool, "/memories/own.md")
    for path in (
        "/memories/../other.md", "/memories/a/../../other.md", "/memories/%2e%2e/other.md", "/memories/..\\other.md",
        "/memoriesX/other.md", "memories/own.md", "/memory/shared/other.md", "", "/", "/memories/a\0b", None, 7,
    ):  # fmt: skip
        for command in ("view", "create", "delete", "insert", "str_replace"):
            with pytest.raises(ToolError, match="`path`"):
                run(tool, command, path, file_text="x", insert_line=0, insert_text="x", old_str="N", new_str="x")
        for old, new in ((path, "/memories/new.md"), ("/memories/own.md", path)):
            with pytest.raises(ToolError, match="_path`"):
                run(tool, "rename", old_path=old, new_path=new)
    assert [entry.note_path for entry in memory.list(all=True)] == ["shared/claude/own.md", "shared/other.md"]


def test_a_mistake_is_a_tool_error_and_changes_nothing(tool, memory):
    path = "/memories/d/a.md"
    create(tool, path, "one\none\n")
    for message, command in {
        "must be one of": {"command": "list"},
        "already exists": {"command": "create", "path": path, "file_text": "x"},
        "/memories/d already exists": {"command": "create", "path": "/memories/d", "file_text": "x"},
        "is a file": {"command": "create", "path": f"{path}/b", "file_text": "x"},
        "`file_text` is required": {"command": "create", "path": "/memories/b"},
        "512 KiB": {"command": "create", "path": "/memories/b", "file_text": "x" * 600_000},
        "does not exist": {"command": "view", "path": "/memories/b"},
        "view_range": {"command": "view", "path": path, "view_range": [9, 2]},
        "did not appear": {"command": "str_replace", "path": path, "old_str": "two", "new_str": "x"},
        "in lines: 1, 2": {"command": "str_replace", "path": path, "old_str": "one", "new_str": "x"},
        "is a directory": {"command": "insert", "path": "/memories/d", "insert_line": 0, "insert_text": "x"},
        r"\[0, 2\]": {"command": "insert", "path": path, "insert_line": 3, "insert_text": "x"},
        "secret": {"command": "insert", "path": path, "insert_line": 0, "insert_text": f"a\r{TOKEN}"},
        "holds a secret": {"command": "rename", "old_path": "/memories/d", "new_path": f"/memories/{TOKEN}"},
        "into itself": {"command": "rename", "old_path": "/memories/d", "new_path": "/memories/d/e"},
        "destination": {"command": "rename", "old_path": path, "new_path": "/memories/d"},
        "itself cannot": {"command": "delete", "path": "/memories/"},
    }.items():
        with pytest.raises(ToolError, match=message):
            tool.call(command)
    assert [entry.text for entry in memory.list(namespace=tool.namespace, all=True)] == ["one\none"]


def test_the_policy_binds_it_and_a_refused_rename_moves_nothing(open_as, root):
    tool = KeepfsMemoryTool(open_as("claude"))
    for path in ("a/ok/1", "a/no/2", "a/ok/3"):
        create(tool, f"/memories/{path}")
    (root / ".keepfs/policy.toml").write_text('[agents.claude]\ndeny = ["stores/anthropic/b/no"]\n')
    with pytest.raises(ToolError, match="may not write"):
        run(tool, "rename", old_path="/memories/a", new_path="/memories/b")
    assert listed(tool) == ["/memories/a/", "/memories/a/no/", "/memories/a/ok/"]


def test_people_edit_the_files_and_the_model_is_not_the_user(tool, memory, root):
    create(tool, "/memories/a.md", "Deploy on Monday.\r\nNever on Friday.\r\n")
    (entry,) = memory.list(namespace="stores/anthropic")
    file = root / entry.path
    file.write_text(file.read_text().replace("Monday", "Tuesday"))
    (file.parent / "mine.md").write_text("Written by hand.\n")
    assert content(tool, "/memories/a.md") == "Deploy on Tuesday.\r\nNever on Friday.\r\n"
    assert content(tool, "/memories/mine.md") == "Written by hand."
    assert entry.channel == "agent"
    file.write_text(file.read_text().replace('"keepfs": 1', '"keepfs": 2'))
    with pytest.raises(ToolError, match="Upgrade keepfs"):
        content(tool, "/memories/a.md")


def test_edits_from_several_threads_all_stay(memory, tool):
    create(tool, "/memories/log", "")

    def add(number):
        run(KeepfsMemoryTool(memory), "insert", "/memories/log", insert_line=0, insert_text=str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    assert sorted(map(int, content(tool, "/memories/log").split())) == list(range(12))


@pytest.mark.slow
def test_edits_of_one_file_by_two_processes_both_last(tool, root):
    create(tool, "/memories/log.md", "start\n")
    script = (
        "import sys; from keepfs import Memory; from keepfs.frameworks.anthropic import KeepfsMemoryTool\n"
        "tool = KeepfsMemoryTool(Memory.open(sys.argv[1])); print(flush=True); input()\n"
        "for n in range(20):\n"
        "    tool.call(dict(command='insert', path='/memories/log.md', insert_line=0, insert_text=f'{sys.argv[2]}{n}'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, root, name], **pipes) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer: writer.communicate(b"\n"), writers))
    assert set(content(tool, "/memories/log.md").split()) == {"start", *(f"{w}{n}" for w in "ab" for n in range(20))}
