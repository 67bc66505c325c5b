"""What is not the team's is kept in git's own folder: no git command commits or deletes it, and worktrees share it."""

import random
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import Command, commit, files_holding, git, need, texts

from keepfs import Memory, NotFoundError

SECRET = "The owner is interviewing at another firm."
TRANSIENT = "I am rerunning the wombat tests now"


@pytest.fixture
def repo(root):
    """A repository with the store on `main`, and a branch `old` from before it."""
    git(root, "init")
    (root / "code.txt").write_text("one\n")
    git(root, "add", "code.txt")
    git(root, "commit", "-m", "code")
    git(root, "branch", "old")
    with Memory.open(root) as memory:
        memory.remember("Deploys go out on Tuesdays.")
    commit(root)
    return root


def worktree(repo, path, *start):
    git(repo, "worktree", "add", path, *start)
    return path


def fill(memory, word="interviewing"):
    """Write one of everything that is not the team's."""
    saved = memory.remember(SECRET.replace("interviewing", word), namespace="private")
    memory.forget(memory.remember(f"The {word} cache is in Redis.", namespace="private").id)
    memory.messages.tell("bob", f"Do not mention the {word}.")
    memory.sessions.start(f"Plan the {word}", id="plan")
    memory.sessions.write("plan", "working/notes.md", f"Notes on the {word}.")
    memory.snapshots.create(word)
    assert memory.remember(TRANSIENT).outcome == "transient"
    return saved


def assert_filled(memory, word="interviewing", session="plan"):
    private = texts(memory.list(namespace="private"))
    assert SECRET.replace("interviewing", word) in private
    assert f"The {word} cache is in Redis." not in private
    assert memory.sessions.read(session, "working/notes.md").strip() == f"Notes on the {word}."
    assert word in [snapshot.label for snapshot in memory.snapshots.list()]
    with Memory.open(memory.root, agent="bob") as bob:
        assert f"Do not mention the {word}." in texts(bob.list(namespace="messages/bob"))


def in_working_tree(folder):
    """The files outside git's folder that are not the team's, or have a private text."""
    names = {path: path.relative_to(folder).as_posix() for path in (folder / ".keepfs").rglob("*") if path.is_file()}
    return [
        name
        for path, name in names.items()
        if any(top in name for top in ("/local/", "/private/", "/messages/")) or b"wombat" in path.read_bytes()
    ]


def written_the_old_way(folder, word="interviewing"):
    """Put private files into a working tree, where an older keepfs kept them and a store outside git does."""
    with tempfile.TemporaryDirectory() as outside:
        with Memory.init(outside, agent="ann") as memory:
            fill(memory, word)
        for top in ("local", "memory/private", "memory/messages", "events/private"):
            shutil.copytree(Path(outside, ".keepfs", top), folder / ".keepfs" / top, dirs_exist_ok=True)


def test_private_files_survive_every_git_command_and_none_commits_them(repo, open_as):
    ann = open_as("ann")
    fill(ann)
    assert git(repo, "status", "--porcelain") == ""
    assert in_working_tree(repo) == []
    git(repo, "checkout", "old")
    git(repo, "clean", "-ffdx")
    assert not (repo / ".keepfs").exists()
    assert_filled(ann)
    assert_filled(on_old := open_as("ann"))
    on_old.remember("The old branch builds with make.", namespace="private")
    assert on_old.doctor().ok
    git(repo, "add", "-A")
    assert git(repo, "ls-files").split() == ["code.txt"]
    git(repo, "checkout", "main")
    assert {"Deploys go out on Tuesdays.", "The old branch builds with make."} <= set(texts(ann.list()))


def test_a_path_in_a_result_opens_and_names_its_memory(repo, tmp_path, open_as):
    for memory in (open_as("ann"), open_as("ann", worktree(repo, tmp_path / "side"))):
        saved = memory.remember(f"{memory.root.name} listens on port 7000.", namespace="private")
        assert "7000" in (memory.root / saved.path).read_text()
        assert memory.show(saved.path).path == memory.show(str(memory.root / saved.path)).path == saved.path
        assert (memory.root / memory.sessions.start("Work").path / "session.json").is_file()
        assert (memory.root / memory.snapshots.create().path).is_file()


def test_a_private_memory_is_restored_and_purged(repo, open_as):
    ann = open_as("ann")
    saved = fill(ann)
    (repo / saved.path).unlink()
    assert [change.path for change in ann.snapshots.restore("interviewing").changes] == [saved.path]
    assert ann.purge(saved.id).clean
    assert open_as().purge(text=TRANSIENT).clean
    assert files_holding("another firm", repo) == files_holding("wombat", repo) == []


def test_worktrees_share_private_files_and_an_open_memory_sees_them_come_and_go(repo, tmp_path, open_as):
    ann = open_as("ann")
    for _ in range(4):  # so that it watches the folders
        ann.list()
    with Memory.open(worktree(repo, tmp_path / "side"), agent="ann") as there:
        saved = fill(there)
    git(repo, "worktree", "remove", tmp_path / "side")
    assert_filled(ann)
    (repo / ann.show(saved.id).path).write_text("Edited by hand.\n")
    assert texts(ann.list(namespace="private")) == ["Edited by hand."]
    shutil.rmtree(repo / ".git/keepfs/memory")
    assert ann.list(namespace="private") == []
    open_as("ann").remember("It is back again in a new folder.", namespace="private", durable=True)
    assert texts(ann.list(namespace="private")) == ["It is back again in a new folder."]


def test_worktrees_share_the_lock(repo, tmp_path, open_as):
    memories = [open_as("ann"), open_as("ann", worktree(repo, tmp_path / "side"))]
    facts = [f"Service {n} listens on port {7000 + n}." for n in range(10)]

    def write(memory):
        for fact in facts:
            memory.remember(fact, namespace="private")

    writers = [threading.Thread(target=write, args=(memory,)) for memory in memories]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(list(repo.glob(".git/keepfs/memory/private/ann/*.md"))) == len(facts)


def test_a_worktree_on_another_file_system(repo, open_as):
    shm = Path("/dev/shm")
    need("a second file system", shm.is_dir() and shm.stat().st_dev != repo.stat().st_dev)
    with tempfile.TemporaryDirectory(dir=shm) as far:
        side = worktree(repo, Path(far, "side"))
        written_the_old_way(side)
        with Memory.open(side, agent="ann") as there:
            there.import_([{"text": "The team uses uv."}, {"text": "Ann uses vim.", "namespace": "private"}])
            assert "The team uses uv." in texts(there.list())
        assert in_working_tree(side) == []
    assert_filled(open_as("ann"))
    assert "Ann uses vim." in texts(open_as("ann").list())


@pytest.mark.parametrize("linked", [False, True])
def test_two_stores_of_one_repository_stay_apart_and_a_renamed_one_keeps_its_own(repo, tmp_path, open_as, linked):
    top = worktree(repo, tmp_path / "side") if linked else repo
    with Memory.init(top / "services/api", agent="ann") as api:
        fill(api)
    commit(top)
    assert open_as("ann", top).list(namespace="private") == []
    shutil.copytree(top / "services/api", top / "services/copy")
    git(top, "mv", "services/api", "services/web")
    assert open_as("ann", top / "services/copy").list(namespace="private") == []
    assert_filled(web := open_as("ann", top / "services/web"))
    assert web.doctor().notes == ()


def test_doctor_finds_the_private_files_of_a_store_that_a_checkout_moved(repo, open_as):
    with Memory.init(repo / "services/api", agent="ann") as api:
        fill(api)
    shutil.copytree(repo / "services/api", repo / "services/web")
    shutil.rmtree(repo / "services/api")
    (note,) = open_as("ann", repo / "services/web").doctor().notes
    Path(note.path).rename(repo / ".git/saved")
    shutil.copytree(repo / ".git/saved", note.message.rpartition("into ")[2][:-1], dirs_exist_ok=True)
    assert_filled(open_as("ann", repo / "services/web"))


def test_a_project_that_is_copied_or_moved_takes_its_private_files_along(repo, tmp_path, open_as):
    fill(open_as("ann"))
    copy = open_as("ann", shutil.copytree(repo, tmp_path / "copy"))
    assert_filled(copy)
    copy.remember("The copy listens on port 7000.", namespace="private")
    assert_filled(moved := open_as("ann", repo.rename(tmp_path / "moved")))
    assert moved.recall("port 7000") == []


@pytest.mark.parametrize("in_git", [True, False])
def test_projects_that_link_to_one_store_share_its_private_files(repo, tmp_path, open_as, in_git):
    home = repo if in_git else tmp_path / "central"
    Memory.init(home).close()
    for name in ("one", "two"):
        git(tmp_path, "init", name)
        (tmp_path / name / ".keepfs").symlink_to(home / ".keepfs")
    fill(open_as("ann", tmp_path / "one"))
    assert_filled(open_as("ann", tmp_path / "two"))
    assert_filled(open_as("ann", home))
    assert files_holding("another firm", tmp_path / "one/.git") == []


def test_a_purge_reaches_the_index_of_each_worktree(repo, tmp_path, open_as):
    saved = fill(ann := open_as("ann"))
    there = open_as("ann", worktree(repo, tmp_path / "side"))
    cache = Path(there.status().index).parent
    assert files_holding("another firm", cache)
    assert ann.purge(saved.id).clean
    assert files_holding("another firm", cache) == []
    assert texts(there.list()) == ["Deploys go out on Tuesdays."]


def test_a_worktree_without_its_repository(repo, tmp_path, open_as):
    side = worktree(repo, tmp_path / "side")

    @contextmanager
    def in_a_container():
        (repo / ".git").rename(repo / "unseen")
        with Memory.open(side, agent="ann") as memory:
            yield memory
        (repo / "unseen").rename(repo / ".git")

    with in_a_container() as memory:
        fill(memory)
        memory.remember("The team builds with make.")
    commit(side)
    with in_a_container() as memory:
        memory.remember("The team uses uv.")
    assert git(side, "diff", "--name-only") == ""
    git(side, "checkout", "old")
    git(side, "add", "-A")
    assert all("/shared/" in name or "/audit/" in name for name in git(side, "ls-files", ".keepfs").split())
    assert_filled(open_as("ann"))
    assert in_working_tree(side) == []


def test_an_import_does_not_get_in_the_way_of_a_stash(repo, memory):
    lines = [{"id": "7k2m9x4qab3c", "text": "Les cafés sont à Zürich."}]
    memory.import_(lines)
    git(repo, "stash", "-u")
    report = memory.import_([*lines, {"id": "7k2m9x4qab3d", "text": "The team uses uv."}])
    assert (report.added, report.refused) == (1, 1)
    git(repo, "stash", "pop")
    assert len(memory.list()) == 3
    git(repo, "stash", "-u")
    git(repo, "stash", "drop")
    assert memory.import_(lines).added == 1


def test_a_placeholder_that_git_tracks_costs_one_look(repo, open_as, warned, monkeypatch):
    (repo / ".keepfs/local").mkdir()
    (repo / ".keepfs/local/.gitignore").write_text("*\n")
    git(repo, "add", "--force", ".keepfs")
    open_as()
    started = []
    monkeypatch.setattr(subprocess, "run", lambda command, **_: started.append(command))
    assert len(open_as().list()) == 1
    assert started == warned == []


@pytest.mark.parametrize("layout", ["bare", "separate"])
def test_a_git_folder_that_is_not_in_a_checkout(repo, tmp_path, open_as, layout):
    Memory.init(tmp_path).close()  # beside the git folder, and none of its business
    options = ["--bare", repo, "store.git"] if layout == "bare" else ["--separate-git-dir", "store.git", repo, "first"]
    git(tmp_path, "clone", *options)
    one = worktree(tmp_path / "store.git", tmp_path / "one", "-b", "one")
    two = worktree(tmp_path / "store.git", tmp_path / "two", "old")
    with Memory.open(one, agent="ann") as memory:
        fill(memory)
    git(tmp_path / "store.git", "worktree", "remove", one)
    assert_filled(there := open_as("ann", two))
    assert there.root == two


def add_submodule(folder, source, name):
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", source, name)
    commit(folder)


def test_a_submodule_belongs_to_its_superproject_unless_it_has_a_store(repo, tmp_path, open_as):
    git(tmp_path, "clone", repo, "library")
    add_submodule(repo, tmp_path / "library", "lib")
    side = worktree(repo, tmp_path / "side")
    git(side, "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    with Memory.open(side / "lib", agent="ann") as memory:
        fill(memory)
    git(repo, "worktree", "remove", "--force", side)
    git(repo, "submodule", "deinit", "--force", "lib")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    assert_filled(open_as("ann", repo / "lib"))
    assert open_as("ann").list(namespace="private") == []
    shutil.rmtree(repo / "lib/.keepfs")
    assert open_as("ann", repo / "lib").root == repo


def test_the_search_stops_at_the_repository(root, open_as):
    (root / "client/src").mkdir(parents=True)
    assert open_as(at=root / "client/src").root == root
    git(root / "client", "init")
    with pytest.raises(NotFoundError, match=f"--root {root}"):
        open_as(at=root / "client/src")
    assert Command(root / "client").json("--root", root, "status")["root"] == str(root)


def test_git_init_after_keepfs_init(root, open_as):
    ann = open_as("ann")
    fill(ann)
    assert in_working_tree(root)
    git(root, "init")
    assert_filled(open_as("ann"))
    assert in_working_tree(root) == []
    assert_filled(ann)
    assert (root / ann.sessions.list()[0].path).is_dir()


def test_a_folder_of_a_repository_becomes_a_repository(repo, open_as):
    with Memory.init(repo / "tool", agent="ann") as memory:
        fill(memory)
    git(repo / "tool", "init")
    assert_filled(open_as("ann", repo / "tool"))
    assert files_holding("another firm", repo / ".git") == []


def test_the_first_open_gathers_every_worktree_and_a_later_call_what_an_older_keepfs_adds(repo, tmp_path, open_as):
    side = worktree(repo, tmp_path / "side")
    written_the_old_way(side, "audit")
    written_the_old_way(repo)
    ann = open_as("ann")
    assert in_working_tree(repo) == in_working_tree(side) == []
    git(repo, "worktree", "remove", side)
    sessions = {session.task: session.id for session in ann.sessions.list()}
    assert_filled(ann, "audit", sessions["Plan the audit"])
    assert_filled(ann, "interviewing", sessions["Plan the interviewing"])
    (trail,) = repo.glob(".git/keepfs/local/audit/*")
    assert trail.read_text().count(TRANSIENT) >= 1
    (late := repo / ".keepfs/memory/private/ann").mkdir(parents=True)
    (late / "note.md").write_text("Written later.\n")
    assert "Written later." in texts(ann.list())
    late.mkdir(parents=True)
    (late / "note.md").write_text("Another text with that name.\n")
    assert {"Written later.", "Another text with that name."} <= set(texts(ann.list()))


def test_transients_that_were_not_committed_leave_the_teams_trail(repo, open_as):
    (trail,) = repo.glob(".keepfs/audit/*/*")
    line = '{{"keepfs": 1, "action": "transient", "text": "{}"}}\n'.format
    trail.write_text(trail.read_text() + line("Running the committed tests"))
    commit(repo)
    trail.write_text(trail.read_text() + line("Running the numbat tests"))
    written_the_old_way(repo)
    open_as()
    assert git(repo, "status", "--porcelain") == ""
    assert files_holding("numbat", repo / ".git/keepfs/local/audit")


def test_private_files_that_git_tracks_are_copied_once_and_left_to_the_person(repo, open_as, warned):
    written_the_old_way(repo)
    git(repo, "add", "--force", ".keepfs")
    git(repo, "commit", "-m", "by mistake")
    assert_filled(ann := open_as("ann"))
    assert git(repo, "status", "--porcelain") == ""
    (warning,) = warned
    assert "git rm -r" in warning
    ann.snapshots.delete("interviewing")
    ann.sessions.write("plan", "working/notes.md", "Newer notes.")
    git(repo, "checkout", "--force", "old")
    git(repo, "checkout", "main")
    assert open_as("ann").snapshots.list() == []
    assert ann.sessions.read("plan", "working/notes.md").strip() == "Newer notes."
    assert ann.purge(ann.recall("interviewing firm")[0].id).clean
    assert files_holding("another firm", repo / ".keepfs/memory", repo / ".git/keepfs") == []
    assert len(warned) == 1


def test_a_link_in_the_old_place_is_not_followed(repo, tmp_path, open_as):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/notes.md").write_text("Not the store's.\n")
    (repo / ".keepfs/memory/private").symlink_to(tmp_path / "elsewhere")
    (repo / ".keepfs/local").mkdir()
    (repo / ".keepfs/local/sessions").symlink_to(tmp_path / "elsewhere")
    assert texts(open_as("ann").list()) == ["Deploys go out on Tuesdays."]
    assert (tmp_path / "elsewhere/notes.md").exists()


# Opens the store, and is killed just before its nth change to the disk. With "copy", no rename leaves its folder.
KILLED = """
import errno, os, sys
from keepfs import Memory
left = int(sys.argv[1])
def hook(event, arguments):
    global left
    if event == "os.rename" and sys.argv[2] == "copy" and len({os.path.dirname(path) for path in arguments[:2]}) > 1:
        raise OSError(errno.EXDEV, "another file system")
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") and not (left := left - 1):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
Memory.open()
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["rename", "copy"])
def test_a_move_that_is_killed_at_any_step_loses_nothing(repo, tmp_path, way):
    written_the_old_way(repo)
    wanted = {
        path.relative_to(repo / ".keepfs"): path.read_bytes()
        for path in map(repo.joinpath, in_working_tree(repo))
        if path.name != "lock"
    }
    for step in range(1, 1000, 2):
        copy = Path(shutil.copytree(repo, tmp_path / str(step)))
        status = subprocess.run([sys.executable, "-c", KILLED, str(step), way], cwd=copy).returncode
        Memory.open(copy).close()
        assert {name: (copy / ".git/keepfs" / name).read_bytes() for name in wanted} == wanted
        assert in_working_tree(copy) == []
        if status == 0:
            break
        assert status == -9
    assert step > 30


@pytest.mark.slow
def test_many_processes_open_an_old_store_at_once(repo, tmp_path, open_as):
    folders = [repo, worktree(repo, tmp_path / "side")] * 3
    written_the_old_way(repo)
    command = [sys.executable, "-m", "keepfs", "--agent", "ann", "list"]
    runs = [subprocess.Popen(command, cwd=at, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for at in folders]
    for out, err in (run.communicate() for run in runs):
        assert (SECRET.encode() in out, b"Redis" in out, err) == (True, False, b"")
    assert_filled(open_as("ann"))


def sandboxed(folder, read_only):
    """The command, in a sandbox where one folder is read-only."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && cd "$PWD" && exec "$@"', str(read_only)]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    need("mount namespaces", works)
    return Command(folder, prefix)


@pytest.mark.slow
def test_an_agent_whose_sandbox_makes_git_read_only(repo, open_as):
    saved = fill(ann := open_as("ann"))
    git(repo, "checkout", "old")
    keepfs = sandboxed(repo, repo / ".git")
    as_ann = {"env": {"KEEPFS_AGENT": "ann"}}
    keepfs("remember", "The sandbox listens on port 7000.", "--namespace", "private", **as_ann)
    keepfs("remember", "The team builds with make.", **as_ann)
    keepfs("remember", TRANSIENT + " again", **as_ann)
    keepfs("session", "write", "plan", "working/notes.md", "From the sandbox.", **as_ann)
    assert set(keepfs.recall("sandbox port interviewing", **as_ann)) == {SECRET, "The sandbox listens on port 7000."}
    assert "read-only here" in keepfs("purge", saved.id, "--yes", status=1, **as_ann).stderr
    git(repo, "add", "-A")
    assert all("/shared/" in name or "/audit/" in name for name in git(repo, "ls-files", ".keepfs").split())
    assert "The sandbox listens on port 7000." in texts(ann.list())
    assert ann.sessions.read("plan", "working/notes.md").strip() == "From the sandbox."
    assert in_working_tree(repo) == []
    assert ann.purge(saved.id).clean


@pytest.mark.slow
def test_local_memories_in_a_sandbox_that_makes_git_read_only(repo, memory):
    outside = memory.remember("The wombat cache is slow.", local=True)
    keepfs = sandboxed(repo, repo / ".git")
    inside = keepfs.json("remember", "The user wants no wombat tests.", "--kind", "preference", "--agent", "codex")
    assert len(keepfs.recall("wombat")) == 2
    keepfs("forget", outside.id)
    assert git(repo, "status", "--porcelain") == ""
    assert [(hit.id, hit.place) for hit in memory.recall("wombat")] == [(inside["id"], "local")]
    assert in_working_tree(repo) == []


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [".", ".git", ".keepfs"])
def test_an_old_store_that_cannot_be_moved_is_read_whole(repo, read_only):
    written_the_old_way(repo)
    keepfs = sandboxed(repo, repo / read_only)
    for _ in range(2):
        done = keepfs("--agent", "ann", "list")
        assert (SECRET in done.stdout, "Redis" in done.stdout, done.stderr) == (True, False, "")


@pytest.mark.slow
@pytest.mark.parametrize("point", ["disk", "disk/.keepfs"])
def test_a_store_that_is_mounted_in_a_working_tree_keeps_its_private_files(repo, point):
    sandboxed(repo, repo)  # checks that there are mount namespaces
    (repo / point).mkdir(parents=True)
    script = """
        mount -t tmpfs none "$1" && cd disk && "$0" -m keepfs init
        "$0" -m keepfs --agent ann remember "$2" --namespace private && cp -r .keepfs ../kept
    """
    subprocess.run(["unshare", "-rm", "sh", "-ec", script, sys.executable, point, SECRET], cwd=repo, check=True)
    assert files_holding("another firm", repo / "kept")
    assert files_holding("another firm", repo / ".git") == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_git_never_stumbles_over_a_file_that_keepfs_wrote(repo, memory, seed):
    chance = random.Random(seed)
    written = ["Deploys go out on Tuesdays."]

    def remember():
        written.append(f"Service {len(written)} listens on port {7000 + len(written)}.")
        memory.remember(written[-1])

    def stash():
        (repo / "code.txt").write_text(str(chance.random()))
        git(repo, "stash", *chance.choice([(), ("-u",), ("--all",)]))
        remember()
        git(repo, "stash", "pop")
        git(repo, "checkout", "code.txt")

    def branch():
        name = f"b{len(written)}"
        git(repo, "checkout", "-b", name)
        remember()
        commit(repo)
        remember()
        git(repo, "checkout", "main")
        remember()
        git(repo, chance.choice(["merge", "rebase"]), name)

    for step in chance.choices([stash, branch, lambda: commit(repo)], k=8):
        remember()
        step()
    assert sorted(texts(memory.list(limit=100))) == sorted(written)
    assert sum(len(path.read_text().splitlines()) for path in repo.glob(".keepfs/audit/*/*")) == len(written)
