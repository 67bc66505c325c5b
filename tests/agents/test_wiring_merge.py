"""Whatever a user's files look like, wiring keeps all of them, and removal gives back their bytes."""

import json
import re
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs.agents.hosts import HOSTS
from keepfs.agents.wiring import jsonc
from keepfs.agents.wiring.plan import Plan
from keepfs.agents.wiring.sites import Project
from keepfs.errors import ConflictError, InvalidInputError

WORDS = st.sampled_from(["a", "// no", "/* no */", "}", 'q"\\', "é漢", ",]", "keepfs", ""])
VALUES = st.recursive(
    WORDS | st.integers(-9, 9) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
HANDLER = st.fixed_dictionaries({"command": st.sampled_from(["./lint.sh", "other hook claude Stop", "echo 'open"])})
GROUP = HANDLER | st.fixed_dictionaries({"hooks": st.lists(HANDLER, max_size=2)})
EVENTS = st.dictionaries(st.sampled_from(["SessionStart", "Stop", "stop", "Other"]), st.lists(GROUP, max_size=2))
SERVERS = st.dictionaries(st.sampled_from(["db", "web"]), HANDLER)
CONFIGS = st.fixed_dictionaries(
    {},
    optional={"x": VALUES, "hooks": EVENTS, "version": st.just(1)}
    | dict.fromkeys(("mcpServers", "servers", "mcp"), SERVERS),
)
STORE = (".keepfs", ".keepfs/local")
GAPS = ["", "", " ", "\n", "\n  ", "\n\t", "\n\n    ", " \n", " // c, }\n", "/* { */", "\n  // d\n  "]
JSON_FILES = {
    "claude": [".claude/settings.json", ".mcp.json"],
    "codex": [".codex/hooks.json"],
    "cursor": [".cursor/hooks.json", ".cursor/mcp.json"],
    "gemini": [".gemini/settings.json"],
    "copilot": [".vscode/mcp.json"],
    "opencode": ["opencode.jsonc"],
}


@st.composite
def json_texts(draw):
    data, random = draw(CONFIGS), draw(st.randoms(use_true_random=False))

    def gap():
        return random.choice(GAPS)

    def spell(value):
        if isinstance(value, dict):
            ends, items = "{}", [f"{json.dumps(key)}{gap()}:{gap()}{spell(item)}" for key, item in value.items()]
        elif isinstance(value, list):
            ends, items = "[]", [spell(item) for item in value]
        else:
            return json.dumps(value, ensure_ascii=False)
        trailing = random.choice(["", f",{gap()}"]) if items else gap()
        return ends[0] + ",".join(gap() + item + gap() for item in items) + trailing + ends[1]

    tidy = json.dumps(data, indent=random.choice([None, 2, 4, "\t"])) + random.choice(["", "\n"])
    return data, gap() + spell(data) + gap() if random.random() < 0.7 else tidy


def lines_of(*lines):
    return st.lists(st.sampled_from(lines), unique=True).map("\n".join)


SAVED_AS = st.tuples(st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def save(path, text, saved_as):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.replace("\n", saved_as[0]).encode(saved_as[1]))


def wire(root, host):
    plan = Plan(Project(root), host)
    plan.wire(("keepfs",), "shop", renames=False)
    plan.write()
    return {change.action for change in plan.changes()}


def unwire(root, host):
    plan = Plan(Project(root), host)
    plan.unwire()
    plan.write()


def contents(root):
    """The bytes of each file outside the store, and False for each folder."""
    paths = (path for path in Path(root).rglob("*") if path.relative_to(root).as_posix() not in STORE)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def includes(whole, part):
    """Whether `whole` has everything that `part` has, in the same order. It may have more keys, and longer lists."""
    if isinstance(part, dict):
        return [key for key in whole if key in part] == list(part) and all(includes(whole[k], part[k]) for k in part)
    return whole[: len(part)] == part if isinstance(part, list) else whole == part


@settings(max_examples=80)
@given(json_texts(), SAVED_AS, st.sampled_from(list(HOSTS)))
@pytest.mark.slow
def test_json_keeps_its_data_comments_and_line_ends(sample, saved_as, host):
    data, text = sample
    with tempfile.TemporaryDirectory() as root:
        for name in JSON_FILES[host]:
            save(Path(root, name), text, saved_as)
        before = contents(root)
        wire(root, host)
        for name in JSON_FILES[host]:
            merged = Path(root, name).read_bytes().decode(saved_as[1])
            assert includes(jsonc.parse(merged).data, data)
            assert f"keepfs hook {host}" in merged or f'"--agent", "{host}"' in merged
            assert re.findall(r"// [cd]|/\* \{", merged) == re.findall(r"// [cd]|/\* \{", text)
            if "\n" in text:
                assert set(re.findall(r"\r?\n", merged)) == {saved_as[0]}
            if is_strict_json(text):
                assert json.loads(merged) == jsonc.parse(merged).data
        assert wire(root, host) == {"unchanged"}
        unwire(root, host)
        assert contents(root) == before


def is_strict_json(text):
    try:
        return json.loads(text) is not None
    except ValueError:
        return False


@settings(max_examples=40)
@given(
    lines_of('model = "x"  # why', "", "# top", 'note = """\n[mcp_servers.keepfs]\nx = 1\n"""'),
    lines_of("[mcp_servers.db]\nargs = [\n  'a',  # b\n]", "", "[mcp_servers]", "[ui]\n  dark = true", "# end")
    | st.sampled_from(['mcp_servers = { db = { command = "db" } }', 'mcp_servers.db.command = "db"']),
    st.sampled_from(["", "\n", "\n\n"]),
    SAVED_AS,
)
@pytest.mark.slow
def test_toml_gains_one_server_and_nothing_else(top, tables, ending, saved_as):
    text = f"{top}\n{tables}{ending}".lstrip("\n")
    with tempfile.TemporaryDirectory() as root:
        save(config := Path(root, ".codex/config.toml"), text, saved_as)
        before = contents(root)
        wire(root, "codex")
        merged = tomllib.loads(config.read_bytes().decode(saved_as[1]))
        assert "XDG_DATA_HOME" in merged["mcp_servers"]["keepfs"].pop("env_vars")
        assert merged["mcp_servers"].pop("keepfs") == {
            "command": "keepfs",
            "args": ["mcp", "--agent", "codex", "--tools", "everyday"],
            "omit_tools_from": ["deferred"],
        }
        assert merged == {"mcp_servers": {}, **tomllib.loads(text)}
        assert wire(root, "codex") == {"unchanged"}
        unwire(root, "codex")
        assert contents(root) == before


@settings(max_examples=20)
@given(
    st.none() | st.text("# a\n\t`é", max_size=12),
    SAVED_AS,
    st.permutations(["claude", "codex", "opencode"]),
    st.permutations(["claude", "codex", "opencode"]),
)
@pytest.mark.slow
def test_hosts_that_share_a_rules_file_come_and_go_in_any_order(text, saved_as, coming, going):
    with tempfile.TemporaryDirectory() as root:
        rules = Path(root, "AGENTS.md")
        if text is not None:
            save(rules, text, saved_as)
        Path(root, "CLAUDE.md").symlink_to("AGENTS.md")
        before = contents(root)
        for host in coming:
            wire(root, host)
        assert rules.read_bytes().startswith(before.get(rules, b""))
        for host in going:
            assert rules.read_text("utf-8" if text is None else saved_as[1]).count("## Memory for shop") == 1
            unwire(root, host)
        assert contents(root) == before
        assert Path(root, "CLAUDE.md").is_symlink()


@given(st.text('{}[]",:/* \n1a\\', max_size=12))
def test_the_parser_agrees_with_json_or_names_a_line(text):
    if is_strict_json(text):
        assert jsonc.parse(text).data == json.loads(text)
    elif "/" not in text and "," not in text:
        with pytest.raises(InvalidInputError, match=r"line \d+, column \d+"):
            jsonc.parse(text)


def test_a_file_that_changes_meanwhile_undoes_the_whole_write(tmp_path):
    (tmp_path / "CLAUDE.md").write_text("Mine.\n")
    plan = Plan(Project(str(tmp_path)), "claude")
    plan.wire(("keepfs",), "shop", renames=False)
    (tmp_path / ".mcp.json").write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(ConflictError, match=r"\.mcp\.json changed"):
        plan.write()
    assert contents(tmp_path) == before
