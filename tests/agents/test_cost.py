"""What keepfs costs a session: nothing that the host has loaded, the constraints that matter, and few tokens."""

import json
import re

import pytest
from support import Command, git

from keepfs import Memory
from keepfs.agents.loaded import Loaded
from keepfs.agents.mcp.server import EVERYDAY
from keepfs.sources import import_path
from keepfs.text.tokens import count_tokens

RULE = "Never deploy the billing service on a Friday."
OTHER = "Failed webhooks are retried twelve times over three days."
MIGRATIONS = "Every database migration must be reversible."
START = {"cursor": "sessionStart", "opencode": "session.created"}


@pytest.fixture(autouse=True)
def _outside_any_host(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CLAUDE_PROJECT_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "CURSOR_PROJECT_DIR", "COPILOT_CLI"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def memory(root):
    git(root, "init", "-q")
    with Memory.open(root) as memory:
        yield memory


@pytest.fixture
def told(root):
    def told(event, host="claude", **fields):
        payload = json.dumps({"session_id": "s1", "cwd": str(root), **fields})
        done = Command(root)("hook", host, event, stdin=payload)
        assert not done.stderr
        answer = json.loads(done.stdout)
        return answer.get("hookSpecificOutput", {}).get("additionalContext") or "".join(map(str, answer.values()))

    return told


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def crowd(memory, count, kind="constraint"):
    texts = (f"The {n}th report of team q{n}x must be signed by officer z{n}y before noon." for n in range(count))
    memory.import_({"text": f"{text} ({kind})", "kind": kind} for text in texts)


@pytest.mark.parametrize(
    ("files", "folder", "hosts"),
    [
        ({"AGENTS.md": RULE, "CLAUDE.md": "Be brief."}, "", "codex opencode cursor copilot"),
        ({"AGENTS.md": RULE}, "", "claude codex opencode cursor copilot"),
        ({"CLAUDE.md": RULE}, "web", "claude opencode"),
        (
            {"AGENTS.md": RULE, "CLAUDE.md": "@AGENTS.md", "AGENTS.override.md": "x"},
            "",
            "claude opencode cursor copilot",
        ),
        ({"docs/a.md": RULE, "CLAUDE.md": "See `@docs/a.md`.", "GEMINI.md": "@./docs/a.md"}, "", "gemini"),
        ({"web/AGENTS.md": RULE, "web/CLAUDE.md": RULE}, "", ""),
        ({"web/AGENTS.md": RULE, "CLAUDE.md": "x"}, "web", "codex opencode cursor"),
        ({"CLAUDE.md": f"<!--\n\n{RULE}\n\n-->"}, "", "opencode"),
        ({"AGENTS.md": "Filler. " * 5000 + RULE, "CLAUDE.md": "x"}, "", "opencode cursor copilot"),
        (
            {".claude/rules/a.md": RULE, ".cursor/rules/a.mdc": f"---\nalwaysApply: true\n---\n\n{RULE}"},
            "",
            "claude cursor",
        ),
        ({".claude/rules/a.md": f"---\npaths: [a]\n---\n\n{RULE}", ".cursor/rules/a.mdc": RULE}, "", ""),
        ({"a.md": RULE, ".gemini/settings.json": '{"context": {"fileName": ["a.md"]}}'}, "", "gemini"),
        ({"a.md": RULE, "opencode.jsonc": '{\n"instructions": ["*.md"]}'}, "", "opencode"),
        (
            {".github/copilot-instructions.md": "# A\r\n- **Never** deploy the billing\r\n  service on a Friday"},
            "",
            "copilot",
        ),
    ],
)
def test_which_host_has_a_rule(tmp_path, files, folder, hosts):
    top = tmp_path / "shop"
    for name, text in {**files, ".git/HEAD": "", "web/a.txt": ""}.items():
        put(top / name, text)
    every = ("claude", "codex", "gemini", "opencode", "cursor", "copilot")
    assert {host for host in every if Loaded(host, str(top / folder), str(top)).has(RULE)} == set(hosts.split())


@pytest.mark.parametrize("text", ["Deploy the billing service on a Friday.", f"{RULE} Except for hotfixes.", "Use -d."])
def test_a_text_that_says_something_else_is_not_taken_for_loaded(tmp_path, text):
    put(tmp_path / "CLAUDE.md", f"{RULE}\n\nUse --d.")
    assert not Loaded("claude", str(tmp_path), str(tmp_path)).has(text)


@pytest.mark.slow
def test_only_a_host_that_lacks_a_rule_is_told_it(root, memory, told):
    filler = "".join(f"## Team {n}\n\n- Never let officer z{n}y sign the report of q{n}x.\n\n" for n in range(70))
    put(root / "AGENTS.md", f"# Shop\n\n{filler}## Releases\n\n- {RULE}\n")
    memory.remember(MIGRATIONS, kind="constraint", importance=0.1)
    import_path(memory, root / "AGENTS.md")
    asked = "can we deploy the billing service this Friday?"
    briefing = told("SessionStart", "codex")
    assert (MIGRATIONS in briefing, "Never" in briefing, "Left out" in briefing) == (True, False, False)
    assert RULE not in told("UserPromptSubmit", "codex", prompt=asked)
    assert "Never" not in Command(root)("context", "--agent", "codex").stdout
    assert RULE in Command(root)("recall", "--agent", "codex", asked).stdout
    assert RULE in told("SessionStart", "gemini") + told("BeforeAgent", "gemini", prompt=asked)
    put(root / "CLAUDE.md", "@AGENTS.md")
    assert "Never" not in told("SubagentStart", agent_id="a", agent_type="general-purpose")
    assert "Never" in told("SubagentStart", agent_id="b", agent_type="Explore")
    memory.remember(OTHER)
    for text, is_told in ((OTHER, False), ("# Shop", True)):  # it is the file's present text that counts
        put(root / "AGENTS.md", text)
        again = told("UserPromptSubmit", "codex", prompt=f"how often are failed webhooks retried? {is_told}")
        assert (OTHER in again) == is_told


def test_a_folders_rules_are_not_repeated_when_the_host_loads_them_with_a_file(root, memory, told):
    put(root / "web/CLAUDE.md", RULE)
    put(root / "web/a.py", "")
    memory.remember(RULE, applies_to="web")
    read = {"tool_name": "Read", "tool_input": {"file_path": str(root / "web/a.py")}}
    cat = {"tool_name": "Bash", "tool_input": {"command": "cat web/a.py"}}
    assert RULE not in told("PostToolUse", **read) + told("PostToolUse", **cat)
    assert RULE in told("PostToolUse", session_id="s2", **cat)


@pytest.mark.slow
def test_constraints_are_chosen_by_the_branch_the_folder_and_the_first_prompt(root, memory, told):
    put(root / "web/cart.py", "def total():\n    return 1\n")
    cart = "The cart's `total` is never rounded."
    memory.remember(MIGRATIONS, kind="constraint")
    memory.remember(cart, kind="constraint", anchors="web/cart.py")
    crowd(memory, 59)
    briefing = told("SessionStart")
    assert (MIGRATIONS in briefing, cart in briefing) == (False, False)
    assert re.search(r"- constraints: \d\d more", briefing)
    assert MIGRATIONS in told("UserPromptSubmit", prompt="Write the database migration for coupons")
    assert cart in told("SessionStart", session_id="s2", cwd=str(root / "web"))
    git(root, "checkout", "-qb", "fix/database-migration")
    assert MIGRATIONS in told("SessionStart", session_id="s3")


@pytest.mark.parametrize("host", ["claude", "gemini"])
def test_a_resumed_conversation_that_has_its_briefing_gets_only_the_news(memory, told, host):
    memory.remember(RULE, kind="constraint")
    told("SessionStart", host)
    memory.remember(OTHER)
    again = told("SessionStart", host, source="resume")
    assert (OTHER in again, RULE in again) == (True, host == "gemini")


@pytest.mark.slow
def test_a_session_starts_on_2000_tokens_and_a_subagent_on_500(root, memory, told):
    """keepfs's estimate is above real tokenizers' counts, and for JSON far above. benchmarks/cost uses real ones."""
    crowd(memory, 61)
    crowd(memory, 139, "decision")
    (root / ".keepfs/core.md").write_text("".join(f"Service {n} is owned by its own team.\n" for n in range(200)))
    Command(root)("generate", "agent", "codex")
    assert "everyday" in (root / ".codex/config.toml").read_text()
    told("UserPromptSubmit", prompt="Make failed webhooks retry with a backoff. " * 20)
    briefing = told("SessionStart", "codex")
    assert all(f"## {name}" in briefing for name in ("Hand-over", "Core", "Constraints"))
    tools = json.dumps([tool.listed(everyday=True).model_dump(by_alias=True, exclude_none=True) for tool in EVERYDAY])
    schemas = len(tools) / 3.4  # GPT-2's rate for this JSON
    assert schemas + count_tokens((root / "AGENTS.md").read_text() + briefing) <= 2000
    assert 300 < count_tokens(told("SubagentStart", "codex", agent_id="a")) <= 500


@pytest.mark.parametrize("budget", range(60, 160, 10))
def test_a_briefing_spends_nothing_on_a_heading_without_its_text(root, budget):
    heading = "# Contributor Guide > Operation Guide > Testing and Automated Checks > Snapshots"
    with Memory.open(root) as memory:
        memory.remember(f"{heading}\n\n{'Some tests rely on inline snapshots, which make updates. ' * 20}")
        text = memory.context(budget=budget).text
    assert (heading in text) == ("inline snapshots" in text)
