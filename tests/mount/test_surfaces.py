"""One policy on every surface: the SDK, the CLI, the CLI's tree, MCP and a mount."""

import io
import json
import os
import re
from contextlib import redirect_stderr, redirect_stdout
from itertools import count
from unittest import mock

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client

from keepfs import KeepfsError, RefusedError
from keepfs.agents.mcp import create_server
from keepfs.cli.app import main
from keepfs.model.value import plain

WORDS = ["Redis", "Postgres", "Billing", "Zanzibar", "Quokka"]
SHARED = "shared/ops/cache.md"


class Surfaces:
    """Every surface, each acting as the agent ann."""

    def __init__(self, memory, mount, portal, client):
        self.memory, self.mount, self._portal, self._client = memory, mount, portal, client

    def cli(self, *arguments, stdin=""):
        output = io.StringIO()
        piped = mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with redirect_stdout(output), redirect_stderr(output), piped:
            status = main(["--root", str(self.memory.root), "--agent", "ann", *arguments])
        return status, output.getvalue()

    def mcp(self, tool, **arguments):
        result = self._portal.call(self._client.call_tool, f"keepfs_{tool}", arguments)
        return result.is_error, result.content[0].text

    def resource(self, name):
        return self._portal.call(self._client.read_resource, f"keepfs://{name}").contents[0].text

    def sdk(self, call):
        try:
            return json.dumps(plain(call(self.memory)), indent=0)
        except KeepfsError as error:
            return repr(error)

    def cat(self, path):
        try:
            return (self.mount / path).read_text()
        except OSError as error:
            return error.strerror

    def everything_seen(self, owner):
        query, private = " ".join(WORDS), f"private/{owner}"
        files = [f"{at}/{name}" for at, _, names in os.walk(self.mount.path) for name in names if name != "_errors.txt"]
        views = [f"{view}?q={query}" for view in (":search", ":recall", ":list")] + [":list", ":stats", ":changes"]
        files += [f"memory/{folder}/{view}" for folder in (".", "private", private) for view in views]
        files += [f"memory/{SHARED}:{suffix}" for suffix in ("links", "meta", "history")]
        files += [f"stores/default/search/{query}.txt", f"memory/{private}/n.md", f"memory/{private}/n.md:history"]
        commands = [("list", "--all"), ("recall", query, "--history"), ("context", query), ("status",), ("export",)]
        commands += [("graph", "export"), ("graph", "show", "Quokka"), ("list", "--namespace", private), ("inbox",)]
        commands += [("ls", "/memory/private"), ("ls", f"/memory/{private}"), ("cat", f"/memory/{private}/n.md")]
        calls = [
            lambda memory: memory.recall(query, namespace=private),
            lambda memory: [*memory.context(query).text.splitlines(), ""],
            lambda memory: memory.graph.all(),
            lambda memory: memory.status(),
            lambda memory: memory.folders.list("private"),
            lambda memory: memory.folders.outlines(private),
            lambda memory: memory.notes.delete(f"{private}/n.md"),
        ]
        seen = {path: self.cat(path) for path in files}
        seen |= {command: self.cli(*command)[1] for command in commands}
        seen |= {number: self.sdk(call) for number, call in enumerate(calls)}
        seen |= {tool: self.mcp(tool, query=query)[1] for tool in ("recall", "context")}
        seen |= {name: self.resource(name) for name in ("recent", "graph")}
        # A word's weight in a ranking comes from the whole store, so scores and the order of near-ties may move.
        return {key: sorted(re.sub(r"\d\.\d+", "", text).splitlines()) for key, text in seen.items()}


@pytest.fixture
def surfaces(ann, open_as):
    memory = open_as("ann")
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(create_server(lambda: memory))) as client,
    ):
        yield Surfaces(memory, ann, portal, client)


def test_nothing_that_another_agent_keeps_private_changes_what_ann_sees(surfaces, open_as):
    surfaces.memory.notes.write(SHARED, "Billing depends on Redis.")
    surfaces.memory.notes.write("private/n.md", "Postgres replaces Redis.")
    sentence = st.builds("{} {} {}.".format, *map(st.sampled_from, (WORDS, ["uses", "depends on"], WORDS)))

    @settings(max_examples=4)
    @given(st.sampled_from(["ann2", "an", "ann x", "bob"]), st.lists(sentence, min_size=1, max_size=3))
    def check(owner, sentences):
        before, other = surfaces.everything_seen(owner), open_as(owner)
        for text in sentences:
            other.notes.write("private/n.md", text, extra={"links": {f"/memory/{SHARED}": "peer"}})
            other.remember(text, namespace=f"private/{owner}/deep", kind="constraint", importance=1)
            other.messages.tell("carol", text, priority="urgent")
        assert surfaces.everything_seen(owner) == before

        hidden = other.list(namespace="private", all=True)
        text, id = f"{sentences[0]} Or so.", other.remember(f"{sentences[0]} Or so.", namespace="private").id
        attempts = [
            lambda: surfaces.sdk(lambda memory: memory.remember(text)),
            lambda: surfaces.cli("remember", text)[1],
            lambda: surfaces.mcp("remember", text=text)[1],
            lambda: str((surfaces.mount / "stores/default/_add.txt").write_text(text)),
        ]
        for attempt in attempts:
            assert not any(entry.id in answer for answer in [attempt()] for entry in (*hidden, other.show(id)))
            (stored,) = [entry for entry in surfaces.memory.list() if entry.text == text]
            surfaces.memory.forget(stored.id)
        for ask in (
            lambda id: surfaces.sdk(lambda memory: memory.remember("Not so.", supersedes=id)),
            lambda id: surfaces.cli("forget", id)[1],
            lambda id: surfaces.mcp("show", id=id)[1],
            lambda id: surfaces.cat(f"stores/default/memories/{id}.json"),
        ):
            assert ask(id).replace(id, "ID") == ask("z" * 12).replace("z" * 12, "ID")

    check()


FOLDERS = ["shared", "shared/a", "shared/a/b", "shared/ab", "users/ann", "users/ann2", "stores/s"]
RULES = st.lists(st.sampled_from([*FOLDERS, "*", "shared/a*", "users/{agent}", "private/*"]), max_size=2)
TABLES = st.fixed_dictionaries(
    {},
    optional={"read": RULES, "write": RULES, "deny": RULES, "role": st.sampled_from(["readonly", "admin", "member"])},
)


def test_a_write_is_refused_on_every_surface_exactly_when_explain_says_so(surfaces, root):
    policy, numbers, memory = root / ".keepfs/policy.toml", count(), surfaces.memory
    memory.folders.make("stores/s")

    def by_sdk(folder, text):
        try:
            return bool(memory.remember(text, namespace=folder))
        except RefusedError:
            return False

    def file_in(folder):
        return f"{folder}/_add.txt" if folder.startswith("stores") else f"memory/{folder}/{next(numbers)}.md"

    def by_mount(folder, text):
        try:
            (path := surfaces.mount / file_in(folder)).parent.mkdir(parents=True, exist_ok=True)
            return bool(path.write_text(text))
        except (PermissionError, FileNotFoundError):
            return False

    writers = {
        "sdk": by_sdk,
        "cli": lambda folder, text: surfaces.cli("remember", text, "--namespace", folder)[0] == 0,
        "tree": lambda folder, text: surfaces.cli("write", file_in(folder), stdin=text)[0] == 0,
        "mcp": lambda folder, text: not surfaces.mcp("remember", text=text, namespace=folder)[0],
        "mount": by_mount,
    }

    @settings(max_examples=50)
    @given(st.sampled_from(["default", "agents.ann", "agents.ann2"]), TABLES, st.data())
    def check(name, table, data):
        policy.write_text("\n".join([f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]))
        folder = data.draw(st.sampled_from([*FOLDERS, "private/ann", "private/ann/deep", "private/ann2"]))
        is_allowed = memory.policy.explain("ann", folder).write.allowed
        texts = {surface: f"The limit of queue {next(numbers)} is fixed." for surface in writers}
        outcomes = {surface: write(folder, texts[surface]) for surface, write in writers.items()}
        on_disk = "".join(file.read_text() for file in (root / ".keepfs/memory" / folder).glob("*.md"))
        assert outcomes == {surface: text in on_disk for surface, text in texts.items()}
        assert outcomes == dict.fromkeys(writers, is_allowed)

    check()
