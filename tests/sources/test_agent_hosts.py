"""Importing an agent host's rules, memory folder and transcripts, and how `init` offers to."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from sources.helpers import DATA, counts, one, said, write
from support import KEEPFS, TOKEN, Command, git

from keepfs.sources import import_path

RULES = """# Ferry

The ferry app sells tickets for all crossings. It is written in Go. Timetables come from the harbour office.

@docs/style.md

## Testing

- Never mock the database.
- Prefer table tests
  - even for one case

Before a release, run:

```sh
make check
```

## Avoid

| Library | Why |
|---|---|
| gorm | It hides queries |

<!-- keepfs:1 begin, for claude. -->
Call keepfs first.
<!-- keepfs:end -->
"""


def test_rules_become_sections_with_their_context(memory, root):
    files = {
        "CLAUDE.md": RULES,
        "AGENTS.md": "## Testing\n* Never mock the database.\n",
        "docs/style.md": "Lines end at 100 columns.",
        "web/AGENTS.md": "Use pnpm, in read-only mode.",
        ".cursor/rules/sql.mdc": "---\ndescription: SQL\nglobs: *.sql\nalwaysApply: false\n---\n- Name every index.",
        "CLAUDE.local.md": "My sandbox is on port 9.",
    }
    assert counts(import_path(memory, write(root, files))) == {"added": 8}
    assert {(entry.kind, entry.text, *entry.applies_to) for entry in memory.list(namespace="shared")} == {
        ("reference", RULES[: RULES.index("\n\n## Testing")]),
        ("constraint", "# Ferry >" + RULES[RULES.index(" Testing") : RULES.index("\n\n## Avoid")]),
        ("constraint", "# Ferry > Avoid\n\n| Library | Why |\n|---|---|\n| gorm | It hides queries |"),
        ("constraint", "# Testing\n\n* Never mock the database."),
        ("reference", "# Ferry\n\nLines end at 100 columns."),
        ("reference", "Use pnpm, in read-only mode.", "web/"),
        ("reference", "# SQL\n\n- Name every index.", "*.sql"),
    }
    assert said(memory, namespace="private") == ["My sandbox is on port 9."]


def test_an_edited_rule_supersedes(memory, root):
    file = write(root, {"CLAUDE.md": "## Go\n- Indent Go files with 2 spaces.\n## Git\n- Tag releases."}) / "CLAUDE.md"
    import_path(memory, file)
    memory.forget(one(memory, "Tag").id)
    file.write_text(file.read_text().replace("2", "4"))
    assert counts(import_path(memory, file)) == {"updated": 1, "unchanged": 1}
    assert said(memory) == ["# Go\n\n- Indent Go files with 4 spaces."]


def test_personal_rules_stay_private_and_an_include_stays_in_its_folder(memory, root, home, tmp_path):
    write(tmp_path, {"diary.md": "Dear diary."})
    git(write(root, {".gitignore": "AGENTS.md\n", "AGENTS.md": "Call me Pat.\n\n@../diary.md"}), "init")
    assert counts(import_path(memory, root / "AGENTS.md")) == {"added": 1, "unreadable": 1}
    import_path(memory, write(home, {".claude/CLAUDE.md": "Answer briefly."}) / ".claude/CLAUDE.md")
    assert said(memory, namespace="private") == said(memory) == ["Answer briefly.", "Call me Pat.\n\n@../diary.md"]


def claude_project(home, root):
    folder = home / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(root))
    files = {
        "memory/MEMORY.md": "# Memory\n- [Tests](tests.md) - real databases\n- The pier closes at ten.\n",
        "memory/tests.md": "---\nname: Tests\nmetadata:\n  type: feedback\nmodified: 2026-02-01\n---\n"
        "Use a real database.\n\n**Why:** a mock hid a bug.\n",
    }
    shutil.copy(DATA / "claude-session.jsonl", write(folder, files))
    return folder


def test_claudes_memory_is_private_unless_asked(memory, root, home):
    folder = claude_project(home, root) / "memory"
    assert import_path(memory, folder).spaces == {"private/pat": 2}
    fact = one(memory, "Use a real database.\n\n**Why:** a mock hid a bug.")
    assert (fact.kind, fact.tags, fact.author, str(fact.created.date())) == (
        "preference",
        ("feedback",),
        "claude",
        "2026-02-01",
    )
    assert counts(import_path(memory, folder / "MEMORY.md")) == {"unchanged": 2}
    assert import_path(memory, folder, namespace="shared").spaces == {"shared": 2}


@pytest.mark.parametrize(("host", "more"), [("claude", ["Assistant: I will read the notes first."]), ("codex", [])])
def test_a_real_transcript_is_a_private_thread_of_what_was_said(memory, host, more):
    report = import_path(memory, DATA / f"{host}-session.jsonl")
    lines = list(memory.export())
    assert [line["text"] for line in lines] == [
        "User: Where does the ferry queue live?",
        *more,
        "Assistant: The ferry queue lives in Postgres.",
        "User: And the retries?",
        "Assistant: Three tries, a minute apart.",
    ]
    assert (report.source, len({line["thread"] for line in lines})) == (f"{host}-transcript", 1)
    assert {(line["kind"], line["namespace"], line["created"][:10]) for line in lines} == {
        ("episode", "private/pat", "2026-12-25")
    }
    assert counts(import_path(memory, DATA / f"{host}-session.jsonl")) == {"unchanged": len(lines)}


def test_a_turn_that_a_hook_captured_is_not_stored_again(keepfs, root, open_as):
    keepfs("config", "set", "--user", "hooks.capture", "private")
    payload = {"session_id": "s1", "cwd": str(root), "transcript_path": str(DATA / "claude-session.jsonl")}
    keepfs("hook", "claude", "SessionEnd", stdin=json.dumps(payload))
    assert counts(import_path(open_as("claude"), DATA / "claude-session.jsonl")) == {"unchanged": 5}


def test_odd_lines_of_a_transcript_stop_nothing(memory, tmp_path):
    def line(content, **more):
        return json.dumps({"type": "user", "sessionId": "s", "message": {"content": content}, **more})

    lines = [
        line([{"type": "tool_result", "content": "x" * 34_000_000}]),
        line("<system-reminder>Be brief.</system-reminder>Hello."),
        line("A caveat.", isMeta=True),
        line(f"My key is {TOKEN}"),
        line("A long log line. " * 2000 + TOKEN),
        '{"type": "user", "mess',
    ]
    report = import_path(memory, write(tmp_path, {"s.jsonl": "\n".join(lines)}) / "s.jsonl")
    assert (counts(report), one(memory, "Hello").text) == ({"added": 7, "unreadable": 1}, "User: Hello.")
    assert one(memory, "My key is").text == "User: My key is [GitHub token withheld]"
    assert TOKEN[4:] not in str(list(memory.export()))


def test_of_all_codex_sessions_only_this_projects_are_taken(memory, root, tmp_path):
    session = (DATA / "codex-session.jsonl").read_text()
    files = {
        "2026/a.jsonl": session.replace("/srv/ferry", str(root)),
        "2026/b.jsonl": session.replace("ferry queue", "x"),
    }
    assert counts(import_path(memory, write(tmp_path / "sessions", files))) == {"added": 4}


ASKED, ANSWERED = (
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": [{"type": "text", "text": "Noon."}]},
)
MESSAGES = [{"role": "system", "content": "Be kind."}, ASKED, {"role": "assistant", "content": None}, ANSWERED]


def node(parent, role, text):
    return {
        "parent": parent,
        "message": {"author": {"role": role}, "content": {"parts": [text]}, "create_time": 1.77e9},
    }


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MESSAGES),
        json.dumps({"model": "m", "messages": MESSAGES}, indent=1),
        "\n".join(map(json.dumps, MESSAGES)),
        json.dumps({"messages": MESSAGES}) + "\n" + json.dumps({"messages": []}),
        json.dumps(
            [
                {
                    "uuid": "c",
                    "chat_messages": [{"sender": "human", "text": "When?"}, {"sender": "assistant", "text": "Noon."}],
                }
            ]
        ),
        json.dumps(
            [
                {
                    "current_node": "c",
                    "mapping": {
                        "a": node(None, "user", "When?"),
                        "b": node("a", "assistant", "Never."),
                        "c": node("a", "assistant", "Noon."),
                    },
                }
            ]
        ),
    ],
    ids=["list", "request", "lines", "lines of conversations", "claude.ai", "chatgpt"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_chat_messages_in_their_usual_shapes(memory, tmp_path, text, encoding):
    (file := tmp_path / "chat.json").write_text(text, encoding=encoding)
    assert (import_path(memory, file).source, counts(import_path(memory, file))) == ("chat", {"unchanged": 2})
    first, second = memory.export()
    assert (first["text"], second["text"], first["thread"]) == ("User: When?", "Assistant: Noon.", second["thread"])


def test_a_chat_that_has_grown_adds_its_end_repeats_included(memory, tmp_path):
    import_path(memory, write(tmp_path, {"a.json": json.dumps([ASKED, ANSWERED])}) / "a.json")
    longer = write(tmp_path, {"b.json": json.dumps([ASKED, ANSWERED, ASKED])}) / "b.json"
    assert counts(import_path(memory, longer)) == {"added": 1, "unchanged": 2}


@pytest.mark.slow
def test_init_lists_what_it_could_import_and_each_command_works(tmp_path, home):
    keepfs = Command(project := write(tmp_path / "my app", {"CLAUDE.md": RULES, "docs/adr/1.md": "Use Go."}))
    write(project, {"AGENTS.md": RULES[RULES.index("<!--") :], "memory.json": '{"heap": 3}'})
    git(project, "init")
    git(project, "remote", "add", "origin", "git@github.com:acme/ferry.git")
    claude_project(home, project)
    done = keepfs.json("init")
    *local, remote = [each["command"] for each in done["importable"]]
    assert (done["memories"], len(local), remote) == (0, 4, "keepfs connector add github acme/ferry")
    script = f'keepfs() {{ "$PYTHON" -m keepfs "$@"; }}; {" && ".join(local)}'
    subprocess.run(["sh", "-c", script], cwd=project, env=os.environ | {"PYTHON": KEEPFS[0]}, check=True)
    spaces = keepfs.json("--agent", "claude", "status")["namespaces"]
    assert spaces == {"shared": 3, "shared/adr": 1, "private/claude": 7}


def test_on_a_terminal_init_asks(tmp_path):
    write(tmp_path, {"CLAUDE.md": "Ship on Mondays.", "AGENTS.md": "Tag releases."})
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n\n")
    subprocess.run([*KEEPFS, "init"], cwd=tmp_path, stdin=theirs, stdout=theirs, check=True, timeout=120)
    for end in (ours, theirs):
        os.close(end)
    assert [entry["text"] for entry in Command(tmp_path).json("export")["memories"]] == ["Ship on Mondays."]
