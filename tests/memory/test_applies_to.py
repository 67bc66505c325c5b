"""Rules for a part of the project: what they cover, who is told them, and what they do not conflict with."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Command, git, texts

from keepfs import InvalidInputError, Memory
from keepfs.model import patterns

JEST, VITEST, ALL = "Tests run with jest.", "Tests run with vitest.", "Every change needs a review."


@pytest.fixture(autouse=True)
def monorepo(root, monkeypatch):
    for package in ("api", "web"):
        (root / f"packages/{package}/src").mkdir(parents=True)
        (root / f"packages/{package}/src/main.ts").write_text("export const port = 1;\n")
    monkeypatch.chdir(root)


@pytest.fixture
def rules(memory):
    memory.remember(ALL, kind="constraint")
    jest = memory.remember(JEST, kind="constraint", applies_to="packages/api")
    return jest, memory.remember(VITEST, kind="constraint", applies_to=["packages/web/**"])


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("packages/web/", "packages/web/new/file.ts", "packages/website/a.ts"),
        ("*.sql", "db/old/1.sql", "db/1.sqlite"),
        ("/*.md", "README.md", "docs/a.md"),
        ("src/**/*.{ts,tsx}", "src/a.tsx", "lib/src/a.ts"),
        ("{apps,libs/{a,b}}/**", "libs/b/x", "libs/c/x"),
        ("packages/*/test", "packages/a/test/x/y.ts", "packages/a/b/test/y.ts"),
        ("**/migrations/**", "a/b/migrations/1.py", "a/migrations.py"),
        ("*.ts, *.tsx", "a/b.tsx", "a/b.js"),
        ("src, !*.test.ts", "src/a.ts", "src/x/a.test.ts"),
        ("app/[id]/**", "app/[id]/page.tsx", "app/x/page.tsx"),
        ("src\\db", "src/db/a.py", "src/a.py"),
    ],
)
def test_what_a_pattern_covers(memory, pattern, covered, not_covered):
    memory.remember(JEST, applies_to=pattern)
    assert (texts(memory.list(file=covered)), memory.list(file=not_covered)) == ([JEST], [])


_PATH = st.lists(st.sampled_from(["a", "b", "a.py"]), min_size=1, max_size=4).map("/".join)
_PATTERN = st.lists(st.sampled_from(["a", "b", "*", "**", "*.py", "{a,b}"]), min_size=1, max_size=4).map("/".join)


@given(_PATTERN, _PATTERN, _PATH)
def test_the_shortcuts_never_lose_a_match(one, other, path):
    if patterns.covers([one], path):
        assert any(f"{path}/".startswith(f"{stem}/".lstrip("/")) for stem in patterns.stems([one]))
        assert patterns.covers([one], f"{path}/c")
        assert patterns.hold_in([one], path)
        assert not (patterns.covers([other], path) and patterns.are_apart([one], [other]))


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (".", "packages/web"),
        ("src", "packages/web/src"),
        ("*.css", "packages/web/**/*.css"),
        ("../api", "packages/api"),
        ("packages/api/**", "packages/api/**"),
        ("{root}/packages/api/*.ts", "packages/api/*.ts"),
    ],
)
def test_a_pattern_is_read_from_where_its_writer_stands(root, monkeypatch, given, stored):
    monkeypatch.chdir(root / "packages/web")
    with Memory.open(personal=True) as memory:
        assert memory.remember(JEST, applies_to=given.format(root=root)).applies_to == (stored,)
        assert bool(memory.list(file="src/new.css")) == stored.startswith("packages/web")


def test_a_service_gives_patterns_from_the_root(memory, root, monkeypatch):
    monkeypatch.chdir(root / "packages/web")
    assert memory.remember(JEST, applies_to=["*.sql", "./lib"]).applies_to == ("*.sql", "packages/web/lib")


@pytest.mark.parametrize("pattern", ["", " , ", "../other", "/etc/*", "C:/code", "{a,b}" * 20, [{"a": 1}], "a" * 300])
def test_a_bad_pattern_is_refused_and_never_means_everything(memory, pattern):
    with pytest.raises(InvalidInputError, match="applies_to"):
        memory.remember(JEST, applies_to=pattern)
    assert memory.list() == []


def test_a_mistyped_folder_is_pointed_out(memory):
    assert memory.remember(JEST, applies_to="packages/wbe/**").reason == "the project has no packages/wbe yet"


@pytest.mark.parametrize(
    ("folder", "task", "told"),
    [
        (".", None, set()),
        (".", "how do tests run?", set()),
        ("packages/api", None, {JEST}),
        ("packages/web/src", "how do tests run?", {VITEST}),
        (".", "fix the tests of `packages/web/src/main.ts:12`.", {VITEST}),
        (".", "run the api tests", {JEST}),
        (".", "use the api in packages/web/src/new.ts and run tests", {VITEST}),
    ],
)
def test_a_briefing_has_the_rules_for_where_the_work_is(memory, rules, root, monkeypatch, folder, task, told):
    monkeypatch.chdir(root / folder)
    text = memory.context(task).text
    assert {rule for rule in (JEST, VITEST, ALL) if rule in text} == {ALL, *told}
    assert f"for other files: {2 - len(told)} more, `keepfs context --file PATH`" in text
    assert ("only for packages/" in text) == bool(told)


def test_a_search_finds_every_part_and_says_which(keepfs, rules):
    found = keepfs("recall", "tests").stdout
    assert "only for packages/api\n" in found
    assert "only for packages/web/**" in found
    assert keepfs("list", "--file", "packages/api").stdout.endswith(f"{JEST}\tonly for packages/api\n")


@pytest.mark.slow
def test_hooks_tell_a_rule_once_and_only_where_it_holds(root):
    with Memory.open(root) as memory:
        memory.remember(JEST, applies_to="packages/api")
        memory.remember(VITEST, applies_to="packages/web")

    def told(event, session, folder=".", **fields):
        payload = json.dumps({"session_id": session, "cwd": str(root / folder), **fields})
        answer = Command(root)("hook", "claude", event, stdin=payload).stdout
        return [rule for rule in (JEST, VITEST) if rule in answer]

    write = {"tool_name": "Write", "tool_input": {"file_path": str(root / "packages/web/src/new.ts")}}
    assert told("SessionStart", "a") == []
    assert [told("PostToolUse", "a", **write), told("PostToolUse", "a", **write)] == [[VITEST], []]
    assert told("SessionStart", "b", "packages/api") == [JEST]
    assert told("UserPromptSubmit", "c", "packages/web", prompt="do tests run with jest or vitest?") == [VITEST]


def test_the_same_words_for_another_part_are_another_memory(memory, rules):
    assert memory.remember(JEST, applies_to="packages/api/**").outcome == "duplicate"
    other = memory.remember(JEST, applies_to="packages/cli")
    assert (other.outcome, other.similar) == ("stored", ())
    assert texts(memory.recall("jest")).count(JEST) == 2
    memory.update(other.id, "Tests run with mocha.")
    assert memory.show(rules[0].id).status.validity == "current"


def test_rules_conflict_only_within_one_part(memory):
    for seconds, part in ((10, "packages/api"), (20, "packages/web"), (30, ())):
        memory.remember(f"The request timeout is {seconds} seconds.", applies_to=part)
    memory.consolidate()
    assert len(memory.list()) == 3
    assert memory.review.list().conflicts == ()
    late = memory.remember("The request timeout is 40 seconds.", applies_to="packages/web/**")
    memory.consolidate()
    assert len(memory.show(late.id).conflicts_with) == 1
    memory.update(late.id, applies_to="packages/cli")
    assert memory.review.list().conflicts == ()


def test_a_correction_keeps_the_part_and_edits_of_files_change_nothing(memory, rules, root, keepfs):
    git(root, "init")
    new = memory.remember("Tests run with node --test.", supersedes=rules[0].id)
    (root / "packages/api/src/main.ts").unlink()
    entry = memory.show(new.id)
    assert (entry.applies_to, entry.status.drift) == (("packages/api",), "none")
    assert keepfs.json("edit", new.id, "--clear", "applies-to")["applies_to"] == []


def test_files_notes_and_exports_carry_it(memory, shared, open_as, tmp_path):
    shared.mkdir(parents=True, exist_ok=True)
    (shared / "sql.md").write_text("---\napplies-to:\n  - db\n  - '*.{sql,ddl}'\n---\nUse snake_case.\n")
    memory.notes.write("shared/css.md", "Use rem.", applies_to="*.css")
    memory.notes.append("shared/css.md", "Never px.")
    Memory.init(tmp_path / "copy").close()
    copy = open_as(at=tmp_path / "copy")
    copy.import_(io.BytesIO("\n".join(map(json.dumps, memory.export())).encode()))
    assert {entry.applies_to for entry in copy.list()} == {("db", "*.{sql,ddl}"), ("*.css",)}
    lines = [{"text": JEST, "kind": "note", "applies_to": part} for part in ("a", "b", "a")]
    assert (copy.import_(lines).added, copy.import_(lines).added) == (2, 0)
