"""The file stays the truth: what is followed, what is imported again, and what an earlier release imported."""

import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sources.helpers import DATA, counts, one, said, snapshot, write
from support import Command, commit, files_holding, git, need

from keepfs import ConflictError, Memory
from keepfs.sources import Connectors, import_path
from keepfs.text.versions import without_statements


def rules(**sections):
    return "".join(f"## {heading}\n\n{text}\n\n" for heading, text in sections.items())


def live(memory):
    """The last line of each live memory."""
    return sorted(text.rpartition("\n")[2] for text in said(memory))


NPM, PNPM = "Install every package with npm.", "Install every package with pnpm."
PUSH, TAGS = "Never force-push to a shared branch.", "Sign the tag of each release."


@pytest.fixture
def repository(root, memory):
    git(write(root, {"CLAUDE.md": rules(Tools=NPM, Git=PUSH)}), "init")
    assert counts(import_path(memory, root / "CLAUDE.md")) == {"added": 2}
    commit(root)
    return root


def test_an_edit_supersedes_a_deletion_retires_and_a_revert_brings_back(repository, memory):
    npm, push = one(memory, "npm"), one(memory, "force")
    assert (npm.ref, npm.source, npm.is_derived, npm.place) == ("CLAUDE.md", "CLAUDE.md", True, "shared")
    write(repository, {"CLAUDE.md": rules(Tools=PNPM)})
    assert one(memory, "pnpm").supersedes == (npm.id,)
    assert (live(memory), memory.show(npm.id).status.validity) == ([PNPM], "superseded")
    assert memory.show(push.id).banners[0].startswith("Retired")
    assert [entry.text for entry in memory.hooks.overtaking([npm.id])] == said(memory)
    with pytest.raises(ConflictError, match="no longer says"):
        memory.restore(push.id)
    git(repository, "checkout", "CLAUDE.md")
    assert {entry.id for entry in memory.list()} == {npm.id, push.id}
    assert git(repository, "status", "--porcelain") == ""


def test_a_clone_and_each_worktree_have_their_own_rules_with_no_command(repository, memory, tmp_path):
    git(repository, "worktree", "add", "-b", "side", tmp_path / "side")
    commit(write(tmp_path / "side", {"CLAUDE.md": rules(Tools=PNPM, Git=PUSH)}))
    memory.forget(one(memory, "force").id)
    commit(repository)
    git(tmp_path, "clone", repository, "clone")
    with Memory.open(tmp_path / "side") as side, Memory.open(tmp_path / "clone", agent="bot") as clone:
        assert (live(side), live(clone), live(memory)) == ([PNPM, PUSH], [NPM], [NPM])


def test_the_guides_steps_commit_no_copies_and_verify_cleanly(tmp_path, clock):
    gone = "Call `load_fares()` in src/old/fares.py before anything else."
    project = write(tmp_path / "shop", {"src/old/fares.py": "def load_fares():\n    pass\n", "CLAUDE.md": gone})
    git(write(project, {"docs/adr/1.md": "---\ndate: 2019-01-01\n---\n# Queue\n\nJobs go through Postgres."}), "init")
    commit(project)
    shutil.rmtree(project / "src")
    commit(project)
    keepfs = Command(project)
    for step in ("init", "import CLAUDE.md", "connector add folder docs/adr", "verify --check"):
        keepfs(*step.split())
    assert files_holding("load_fares", project / ".keepfs") == files_holding("Postgres", project / ".keepfs") == []
    assert len(git(project, "status", "--porcelain", "-uall").splitlines()) == 5
    status = keepfs.json("status")
    assert (status["memories"], any(status["attention"].values())) == (2, False)


@pytest.mark.parametrize("act", ["forget", "correct", "purge"])
def test_a_persons_word_outlasts_renames_and_a_lost_cache(act, repository, memory, tmp_path):
    old = one(memory, "npm").id
    mine = ["Yarn does the installing."] * (act == "correct")
    if mine:
        memory.remember(mine[0], supersedes=old)
    else:
        getattr(memory, act)(old)
    git(repository, "mv", "CLAUDE.md", "AGENTS.md")
    write(repository, {"AGENTS.md": rules(Git=PUSH, Dependencies=NPM)})
    assert (live(memory), one(memory, "force").ref) == ([PUSH, *mine], "AGENTS.md")
    commit(repository)
    git(tmp_path, "clone", repository, "clone")
    with Memory.open(tmp_path / "clone") as clone:
        assert live(clone) == [PUSH, *mine]
    if act == "purge":
        assert files_holding("with npm", os.environ["XDG_CACHE_HOME"]) == []


def test_what_was_purged_stays_out_when_its_section_is_edited(repository, memory, tmp_path):
    memory.purge(one(memory, "npm").id)
    commit(write(repository, {"CLAUDE.md": rules(Tools=f"{NPM} {TAGS}", Git=PUSH)}))
    git(tmp_path, "clone", repository, "clone")
    with Memory.open(tmp_path / "clone") as clone:
        assert live(memory) == live(clone) == [PUSH, f"[…] {TAGS}"]
    assert files_holding("with npm", os.environ["XDG_CACHE_HOME"]) == []


def test_an_ignored_file_that_the_rules_include_stays_current_and_private(root, memory, open_as):
    git(write(root, {".gitignore": "mine.md\n", "mine.md": NPM, "CLAUDE.md": f"# Me\n\n@mine.md\n\n{PUSH}"}), "init")
    import_path(memory, root / "CLAUDE.md")
    assert live(memory) == [NPM, PUSH]
    write(root, {"mine.md": PNPM})
    assert (live(open_as("bot")), live(memory), one(memory, "pnpm").text) == ([PUSH], [PNPM, PUSH], f"# Me\n\n{PNPM}")
    (root / "mine.md").unlink()
    assert live(memory) == [PUSH]


@pytest.mark.filterwarnings("ignore:Cannot keep an index")
def test_rules_are_derived_where_the_cache_cannot_be_written(repository, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(repository / "CLAUDE.md"))
    for tool in (NPM, PNPM):
        with Memory.open(write(repository, {"CLAUDE.md": rules(Tools=tool)})) as memory:
            assert live(memory) == [tool]


def test_changed_details_last_as_long_as_the_text(repository, memory):
    memory.update(one(memory, "npm").id, tags=["setup"])
    write(repository, {"CLAUDE.md": rules(Tools=NPM)})
    assert (live(memory), one(memory, "npm").tags) == ([NPM], ("setup",))
    write(repository, {"CLAUDE.md": rules(Tools=PNPM)})
    assert live(memory) == [PNPM]


def test_what_cannot_be_read_retires_nothing(repository, memory, warned):
    write(repository, {"CLAUDE.md": rules(Tools=NPM, More="@more.md"), "more.md": TAGS})
    before = live(memory)
    assert TAGS in before
    (repository / "CLAUDE.md").write_bytes(b"caf\xe9")
    assert (live(memory), "not UTF-8" in warned.pop()) == (before, True)
    (repository / ".keepfs/connectors.toml").write_text("<<<<<<< ours")
    assert (live(memory), "connectors.toml" in warned.pop()) == (before, True)
    warned.clear()


def test_a_folder_is_followed_through_a_rename_and_to_a_branch_without_it(repository, memory, connectors):
    files = {"docs/a.md": TAGS, "docs/mine.md": "Not for the team.", ".gitignore": "mine.md\n"}
    assert connectors.add("folder", str(write(repository, files) / "docs")).followed
    commit(repository)
    assert (live(memory), one(memory, "Sign").source) == ([NPM, PUSH, TAGS], "docs/a.md")
    write(repository, {"docs/deep/b.md": PNPM})
    assert PNPM in live(memory)
    for name in ("mine.md", "deep/b.md"):
        (repository / "docs" / name).unlink()
    git(repository, "mv", "docs", "manual")
    assert (live(memory), one(memory, "Sign").source) == ([NPM, PUSH, TAGS], "manual/a.md")
    git(repository, "rm", "-rf", "manual")
    assert live(memory) == [NPM, PUSH]
    git(repository, "reset", "--hard")
    assert (live(memory), connectors.remove("docs").retired, live(memory)) == ([NPM, PUSH, TAGS], 1, [NPM, PUSH])


def test_a_cloned_definition_reads_nothing_that_is_not_the_projects(repository, memory, tmp_path):
    write(tmp_path, {"home/AGENTS.md": "Dear diary."})
    write(repository, {".gitignore": "notes.md\n", "notes.md": "Dear diary."})
    (repository / "link").symlink_to(tmp_path / "home")
    with open(repository / ".keepfs/connectors.toml", "a") as file:
        for number, path in enumerate(["../home", "link", "link/AGENTS.md", str(tmp_path / "home"), "notes.md"]):
            for kind in ("import", "folder"):
                file.write(f'[{kind}{number}]\ntype = "{kind}"\npath = {json.dumps(path)}\n')
    assert live(memory) == [NPM, PUSH]


def test_a_persons_own_rules_stay_current_and_private(root, memory, open_as, home):
    for file in (root / "CLAUDE.local.md", home / ".claude/CLAUDE.md"):
        write(file.parent, {file.name: rules(Tools=NPM, Git=PUSH)})
        import_path(memory, file)
        file.write_text(rules(Tools=PNPM))
        assert (live(open_as("bot")), live(memory), one(memory, "pnpm").namespace) == ([], [PNPM], "private/pat")
        file.unlink()
        assert live(memory) == []


def test_copies_that_were_asked_for_are_stored_and_never_doubled(repository, memory):
    for text in (NPM, PNPM, NPM):
        write(repository, {"CLAUDE.md": rules(Tools=text)})
        assert live(memory) == [text]
        import_path(memory, repository / "CLAUDE.md", namespace="shared")
        assert [(entry.text[-len(text) :], entry.is_derived) for entry in memory.list()] == [(text, False)]


def test_a_replica_that_never_had_the_file_keeps_the_teams_copies(repository, memory, tmp_path):
    import_path(memory, repository / "CLAUDE.md", namespace="shared")
    shutil.copytree(repository / ".keepfs", tmp_path / "replica/.keepfs")
    with Memory.open(tmp_path / "replica") as replica:
        assert live(replica) == [NPM, PUSH]


def test_a_process_that_stays_sees_an_edit_among_many_notes_and_looks_at_few(root, memory, monkeypatch):
    write(root, {f"notes/{number}.md": f"Pier {number} is swept at dawn." for number in range(60)})
    import_path(memory, root / "notes")
    looked_at, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **more: looked_at.append(str(path)) or stat(path, **more))
    for hour in ("noon", "dusk"):
        for _ in range(8):
            time.sleep(0.02)
            looked_at.clear()
            memory.list()
        assert sys.platform != "linux" or sum("/notes" in path for path in looked_at) < 3
        write(root, {"notes/7.md": f"Pier 7 is swept at {hour}."})
        assert (len(memory.list()), one(memory, "Pier 7 ").text[-5:]) == (60, f"{hour}.")


def test_an_import_retires_nothing_that_it_was_not_about(memory, tmp_path):
    for name, text in (("a.md", NPM), ("b.md", PUSH)):
        import_path(memory, write(tmp_path / "downloads", {name: text}) / name)
        (tmp_path / "downloads" / name).unlink()
    for text in (TAGS, "Boats leave on the hour."):
        import_path(memory, io.BytesIO(text.encode()), format="rules")
    assert len(memory.list()) == 4
    import_path(memory, write(tmp_path, {"renamed.md": rules(Git=PUSH)}) / "renamed.md")
    assert (len(memory.list()), one(memory, "force").ref.endswith("renamed.md")) == (4, True)


def test_an_unmounted_folder_retires_nothing(connectors, memory, tmp_path):
    need("root, to mount", sys.platform == "linux" and os.geteuid() == 0)
    (point := tmp_path / "vault").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", point], check=True)
    try:
        connectors.add("folder", str(write(point, {"a.md": TAGS})))
        connectors.run("vault")
    finally:
        subprocess.run(["umount", point], check=True)
    assert ("Mount it" in connectors.run("vault", full=True).error, live(memory)) == (True, [TAGS])


@pytest.mark.slow
def test_a_hook_derives_a_small_change_itself_and_hands_over_a_large_one(repository, memory, connectors, keepfs):
    connectors.add("folder", str(write(repository / "docs", {f"{n}.md": f"Pier {n} is swept." for n in range(200)})))
    write(repository, {"CLAUDE.md": rules(Tools=PNPM)})
    payload = json.dumps({"session_id": "s", "cwd": str(repository), "source": "startup"})
    told = keepfs("hook", "gemini", "SessionStart", stdin=payload).stdout
    assert ("with pnpm" in told, "with npm" in told, "is swept" in told) == (True, False, False)
    deadline = time.monotonic() + 60
    while len(files_holding("is swept", next(Path(os.environ["XDG_CACHE_HOME"]).rglob("derived")) / "memory")) < 200:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert len(memory.list()) == 201


@pytest.mark.slow
def test_readers_who_all_find_a_change_at_once_agree(repository, open_as):
    with ThreadPoolExecutor(4) as pool:
        readers = [open_as(f"bot{number}") for number in range(4)]
        for text in (PNPM, TAGS, NPM, PNPM):
            write(repository, {"CLAUDE.md": rules(Tools=text)})
            assert list(pool.map(live, readers)) == [[text]] * 4


def test_a_dry_run_follows_nothing(root, memory):
    before = snapshot(write(root, {"CLAUDE.md": rules(Tools=NPM)}))
    assert counts(import_path(memory, root / "CLAUDE.md", dry_run=True)) == {"added": 1}
    assert (snapshot(root), live(memory)) == (before, [])


def test_a_snapshot_has_none_and_an_export_doubles_none(repository, memory):
    saved, lines = memory.snapshots.create(), list(memory.export())
    write(repository, {"CLAUDE.md": rules(Tools=PNPM, Git=PUSH)})
    assert (len(list(memory.export())), memory.snapshots.restore(saved.id).changes) == (2, ())
    assert (memory.import_(lines).added, live(memory)) == (0, [PNPM, PUSH])
    with Memory.init(repository.parent / "restored") as restored:
        restored.import_(lines)
        import_path(restored, write(restored.root, {"CLAUDE.md": rules(Tools=PNPM, Git=PUSH)}) / "CLAUDE.md")
        assert live(restored) == [PNPM, PUSH]


def test_a_read_loads_no_reader_when_nothing_has_changed(repository, memory):
    script = "import sys, keepfs; keepfs.Memory.open().list(); print('keepfs.sources' in sys.modules)"

    def loads():
        return subprocess.check_output([sys.executable, "-c", script], cwd=repository, text=True) == "True\n"

    loads()
    write(repository, {"main.py": "print()"})
    assert not loads()
    write(repository, {"CLAUDE.md": PUSH})
    assert loads()


def test_what_the_first_release_imported_is_upgraded_with_no_command(tmp_path):
    project = shutil.copytree(DATA / "imported-by-0.1", tmp_path / "ferry")
    (project / "keepfs").rename(project / ".keepfs")
    write(project, {".keepfs/local/sources/_salt.json": (project / "salt.json").read_text()})
    with Memory.open(project) as memory:
        assert len(memory.list(namespace="shared")) > 8  # with no file, as in a replica that has no checkout
        before = snapshot(project / ".keepfs/memory") | snapshot(project / ".keepfs/events")
        (project / "rules.md").rename(project / "CLAUDE.md")
        everything = "\n".join(said(memory))
        for words in ("pnpm", "lock file", "100 columns", "primary key", "Tuesdays", "Postgres", "Run migrations"):
            assert everything.count(words) == 1, words
        assert not re.search("Use npm|Norwegian|Fridays|three times|Ola|Oslo", everything)
        assert "Don't" in one(memory, "Run migrations").text
        assert snapshot(project / ".keepfs/memory") | snapshot(project / ".keepfs/events") == before
        import_path(memory, project / "CLAUDE.md")
        assert "\n".join(said(memory)) == everything
        (project / "CLAUDE.md").unlink()
        assert live(memory) == ["Jobs go through Postgres.", "We ship on Tuesdays."]


@pytest.mark.parametrize(
    ("text", "ruled", "left"),
    [
        ("## A\n\n- Use tabs here.\n- Ship often.", "A: Use tabs here.", "## A\n\n- […]\n- Ship often."),
        ("Be brief. Never ship\non Fridays. Test.", "Never ship on Fridays.", "Be brief. […] Test."),
        ("## A\n\nUse tabs here.", "A: Use tabs here.", None),
        ("Never do the following.\n\n- Ship late", "Never do the following.", ...),
        ("**Never do these**\n\nShip late.", "**Never do these**", ...),
        ("- Never do these\n  - Ship late", "Never do these", ...),
        ("- Do not ship on Fridays.\n- Test.", "Ship on Fridays.", ...),
    ],
)
def test_only_whole_statements_are_taken_out_of_a_block(text, ruled, left):
    assert without_statements(text, [ruled]) == (text if left is ... else left)


class Files:
    """A folder of rules that changes at random, and what must be live."""

    def __init__(self, folder, seed, names):
        self.folder, self.random, self.names = folder, random.Random(seed), names
        self.files = {names[0]: {"Start": self.new_rule()}}
        self.past = []
        self.forgotten = set()
        self.save()

    def new_rule(self):
        return f"Always keep pier{self.random.randrange(10**6)} tidy and dry."

    def save(self):
        for name in self.names:
            (self.folder / name).unlink(missing_ok=True)
        write(self.folder, {name: rules(**sections) for name, sections in self.files.items()})
        self.past.append(json.dumps(self.files))

    def change(self, steps):
        name = self.random.choice(sorted(self.files))
        sections, other = self.files[name], self.random.choice(self.names)
        heading, fresh = self.random.choice(sorted(sections)), f"Topic{self.random.randrange(10**6)}"
        match self.random.choice(steps):
            case "add":
                self.files.setdefault(other, {})[fresh] = self.new_rule()
            case "edit":
                sections[heading] = self.new_rule()
            case "delete" if len(sections) > 1:
                del sections[heading]
            case "delete" if len(self.files) > 1:
                del self.files[name]
            case "rename heading":
                sections[fresh] = sections.pop(heading)
            case "rename file" if other not in self.files:
                self.files[other] = self.files.pop(name)
            case "move" if len(sections) > 1:
                self.files.setdefault(other, {})[heading] = sections.pop(heading)
            case "revert":
                self.files = json.loads(self.random.choice(self.past))
        self.save()

    def expected(self):
        return sorted({rule for sections in self.files.values() for rule in sections.values()} - self.forgotten)


STEPS = ("add", "add", "edit", "delete", "rename heading", "rename file", "move", "revert")
NAMES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", ["rules", "markdown", "connector"])
@pytest.mark.parametrize("place", ["project/docs", "outside"])
def test_exactly_the_present_text_is_live(place, way, seed, root, memory, tmp_path):
    files = Files(tmp_path / place, seed, NAMES)
    if way == "connector":
        Connectors(memory, on_warning=lambda _: None).add("folder", str(files.folder), name="docs")
    for step in range(30):
        if place == "outside" or not step:
            import_path(memory, files.folder, format=way) if way != "connector" else Connectors(memory).run("docs")
        assert live(memory) == files.expected(), step
        if step % 8 == 7 and (entries := memory.list()):
            entry = files.random.choice(sorted(entries, key=lambda each: each.text))
            (memory.forget if step % 16 == 7 else memory.purge)(entry.id)
            files.forgotten.update(set(files.expected()) - set(live(memory)))
        files.change(STEPS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_it_follows_the_branch(seed, root, memory):
    files = Files(root, seed, NAMES)
    git(root, "init")
    import_path(memory, root, format="rules")
    commit(root)
    branches, here = {}, "main"
    for step in range(40):
        if files.random.random() < 0.4:
            git(root, "add", "-A")
            git(root, "commit", "--allow-empty", "-m", "Change the rules")
            branches[here], here = json.dumps(files.files), files.random.choice(["main", "one", "two"])
            git(root, "checkout", *([] if here in branches else ["-b"]), here)
            files.files = json.loads(branches.get(here) or json.dumps(files.files))
        else:
            files.change(STEPS)
        assert live(memory) == files.expected(), step
