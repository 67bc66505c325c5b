"""Real tools on a real mount."""

import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import texts, unavailable


def test_the_agentloop_commands_work_as_written(ann):
    script = """
    cat /tmp/memory/_help.txt > /dev/null
    ls /tmp/memory/stores/
    mkdir /tmp/memory/stores/my_memories
    echo "User prefers dark mode" > /tmp/memory/stores/my_memories/_add.txt
    cat /tmp/memory/stores/my_memories/search/preferences.txt
    cat /tmp/memory/stores/my_memories/users/default_user/_all.txt
    cat /tmp/memory/stores/my_memories/_info.json | grep memoryStoreName
    echo "User prefers Python" > /tmp/memory/stores/my_memories/_add.txt
    cat "/tmp/memory/stores/my_memories/search/What language does the user prefer.txt" | grep -c Python
    for file in /tmp/memory/stores/my_memories/memories/*.json; do cat $file | grep -c '"memory"'; rm $file; done
    cat /tmp/memory/stores/my_memories/users/default_user/_all.txt
    rmdir /tmp/memory/stores/my_memories
    ls /tmp/memory/stores/
    """
    lines = ann.sh(script.replace("/tmp/memory", ".")).splitlines()
    id, score = lines[5][1:13], float(lines[5][22:26])
    assert 0.5 < score <= 1
    assert lines == [
        *("_help.txt", "default"),
        *("# Search results: preferences", "# Found 1 matches", ""),
        f"[{id}] (score:{score:.2f}) (default_user) User prefers dark mode",
        f"[{id}] (default_user) User prefers dark mode",
        *('  "memoryStoreName": "my_memories",', "1", "1", "1", "# No memories found"),
        *("_help.txt", "default"),
    ]
    ann.sh('cd /; fusermount -u "$0"')
    assert not os.path.ismount(ann.path)


def test_the_avm_paths_work_as_written(ann, mount):
    bob = mount("bob")
    ann.sh("mkdir market; echo 'RSI is 70.' > market/note.md; echo 'Halt.' > events/halt.md", "memory/shared")
    ann.sh("echo 'My RSI doubts.' > memory/private/ann/doubts.md")
    bob.sh("echo 'Volume is thin.' > note.md; echo ../events/halt.md > note.md:links", "memory/shared/market")
    both = ann.sh("cat note.md", "memory/shared/market").splitlines()
    assert [line[:11] for line in both] == ["<!-- by ann", "RSI is 70.", "", "<!-- by bob", "Volume is t"]
    assert json.loads(ann.sh("cat note.md:meta", "memory/shared/market"))["importance"] == 0.5
    assert ann.sh("cat note.md:links", "memory/shared/market") == "/memory/shared/events/halt.md (related)\n"
    assert "create v1 by ann\n  > RSI is 70." in bob.sh("cat note.md:history", "memory/shared/market")
    assert bob.sh("cat :search?q=RSI", "memory")[7:] == "/memory/shared/market/note.md\n  > RSI is 70.\n"
    assert bob.sh("ls private; test ! -e private/ann", "memory") == "_help.txt\nbob\n"
    ann.sh("echo Frozen. > 'tell/@all?priority=urgent&expires=2h'")
    assert "## Unread (1)\n- urgent, from ann to @all" in bob.sh("cat ':inbox?mark=read'")
    assert bob.sh("cat :inbox").startswith("## Read (1)")


def test_every_example_in_the_help_files_runs(ann):
    ann.sh("mkdir stores/other")
    for folder in (".", "stores", "stores/other", "stores/other/users", "stores/other/users/kim", "tell"):
        lines = [line[2:] for line in (ann / folder / "_help.txt").read_text().splitlines() if line.startswith("  ")]
        commands = [line.split("    ")[0] for line in lines]
        assert len(commands) >= 2
        ann.sh("\n".join(commands), folder)
    for folder, _, files in os.walk(ann.path):
        assert "_errors.txt" in (ann / folder / "_help.txt").read_text()
        assert "_help.txt" in files or "/memory/" in folder


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_one_save_is_one_version_or_memory(ann, memory, tmp_path, shell):
    large = "".join(f"Zeile {n}: größer als 世界\n" for n in range(12_000))
    (tmp_path / "large").write_text(large)
    ann.sh(
        f"""
        cp {tmp_path}/large large.md; dd if=large.md of=chunks.md bs=4093 status=none
        echo "one\ntwo\nthree" > lines.md; : > lines.md; touch lines.md
        {{ /bin/echo one; /bin/echo two; }} > group.md
        echo "Builds run\non the large\nrunners." > ../../stores/default/_add.txt
        """,
        "memory/shared",
        shell=shell,
    )
    assert sorted(texts(memory.list(all=True))) == sorted(
        [large.strip(), large.strip(), "one\ntwo\nthree", "one\ntwo", "Builds run\non the large\nrunners."]
    )


def test_a_file_reads_back_as_it_was_written(ann):
    script = "printf a > n.md; printf b >> n.md; echo >> n.md; echo >> n.md; echo c >> n.md; cat n.md"
    assert ann.sh(script, "memory/shared") == "ab\n\nc\n"
    note = ann / "memory/shared/n.md"
    with note.open("r+b", buffering=0) as file:
        file.write(b"X")
        assert (note.read_bytes(), note.stat().st_size) == (b"Xb\n\nc\n", 6)
    os.truncate(note, 2)
    assert note.read_bytes() == b"Xb"
    note.write_bytes("\ufeffone\r\ntwo\r\n".encode())
    assert note.read_bytes() == b"one\ntwo\n"


def test_editors_keep_the_history_and_leave_no_scratch(ann, open_as):
    if not (vim := shutil.which("vim") or shutil.which("vim.tiny")):
        unavailable("vim is not installed")
    edit = f"{vim} -u NONE -i NONE -N -es -c 'set updatecount=1 writebackup backupskip= backupdir=. directory=.'"
    ann.sh(
        f"""
        echo v1 > n.md
        sed -i s/1/2/ n.md
        sed -i.bak s/2/3/ n.md; grep -q v2 n.md.bak; rm n.md.bak
        {edit} -c 'set backupcopy=no' -c s/3/4/ -c wq n.md
        {edit} -c 'set backupcopy=yes' -c s/4/5/ -c wq n.md
        mv n.md n.md~; test ! -e n.md; test "$(ls)" = n.md~; echo v6 > n.md; rm n.md~
        echo v7 > n.md.tmp.123.456; mv n.md.tmp.123.456 n.md
        t=$(mktemp -p .); echo v8 > $t; mv $t n.md
        mv n.md n.md~; mv n.md~ n.md
        for name in .n.md.swp '#n.md#' ._n.md .DS_Store; do head -c 99 /dev/urandom > $name; done
        echo Silt. > sediments
        """,
        "memory/shared",
    )
    memory = open_as("ann")
    assert texts(memory.notes.history("shared/n.md")) == [f"v{n}" for n in range(1, 9)]
    assert len(memory.list(all=True)) == 9


def test_editing_a_file_of_several_authors_changes_only_ones_own_version(ann, open_as):
    bob = open_as("bob")
    ann.sh("echo 'Price is 70.' > n.md", "memory/shared")
    bob.notes.write("shared/n.md", "Price is thin.")
    ann.sh("sed -i s/70/80/ n.md; sed -i '$a Last.' n.md; sed s/Price/Cost/ n.md > copy; mv copy n.md", "memory/shared")
    assert "by bob is not yours" in ann.last_error
    assert "Permission denied" in ann.sh("sed -i s/thin/fat/ n.md", "memory/shared", fails=True)
    assert [(e.author, e.text) for e in bob.list()] == [("ann", "Cost is 80.\nLast."), ("bob", "Price is thin.")]


def test_moving_copying_and_removing(ann, open_as, tmp_path):
    memory = open_as("bob")
    memory.notes.write("shared/a/b/n.md", "First.")
    memory.notes.write("shared/a/b/n.md", "Second.")
    ann.sh("mkdir a/empty; touch a/blank; cp -a a c; mv a d; mv d/b/n.md d/m.md; rmdir d/b", "memory/shared")
    assert [(e.author, e.text) for e in memory.notes.history("shared/d/m.md")][:2] == [
        ("bob", "First."),
        ("bob", "Second."),
    ]
    assert ann.sh("grep -r Second | sort; find d | sort", "memory/shared").split() == [
        *("c/b/n.md:Second.", "d/m.md:Second.", "d", "d/blank", "d/empty", "d/m.md"),
    ]
    assert "not empty" in ann.sh("rmdir c/b", "memory/shared", fails=True)
    memory.notes.write("shared/x/y/z.md", "No mkdir made these.")
    ann.sh(f"mv c/b/n.md {tmp_path}/out.md; mv d/m.md d/m.md~; rm -r c d x; test -z $(ls -A)", "memory/shared")
    assert (memory.list(), (tmp_path / "out.md").read_text()) == ([], "Second.\n")


def test_sizes_are_real_so_that_every_copier_works(ann, tmp_path):
    ann.sh("echo 'Größe zählt.' > memory/shared/n.md; echo 'Tea is at four.' > stores/default/users/kim/_add.txt")
    ann.sh(f"tar cf {tmp_path}/all.tar .; find . > /dev/null; grep -rq Tea .")
    with tarfile.open(tmp_path / "all.tar") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    assert b"Tea is at four." in files["./stores/default/users/kim/_all.txt"]
    assert files == {name: (ann / name).read_bytes() for name in files}
    for name in ("memory/shared/n.md", "memory/shared/n.md:history", "stores/default/search/tea.txt"):
        assert shutil.copyfile(ann / name, tmp_path / "copy").read_bytes() == (ann / name).read_bytes() != b""


def test_two_mounts_and_the_cli_see_each_other_at_once(ann, mount, open_as, keepfs):
    other, memory = mount("ann"), open_as("ann")
    here, there = ann / "memory/shared/n.md", other / "memory/shared/n.md"
    for turn in range(1, 6):
        assert (there.exists(), os.access(there, os.F_OK)) == (False, False)
        here.write_text("x" * turn)
        assert (there.stat().st_size, there.read_text(), texts(memory.list())) == (turn, "x" * turn, ["x" * turn])
        memory.notes.delete("shared/n.md")
    with pytest.raises(FileNotFoundError):
        there.open("r+")
    with here.open("a+") as file:
        file.write("Anew.\n")
    keepfs("--agent", "ann", "write", "-a", "/memory/shared/n.md", stdin="More.\n")
    assert there.read_text() == "Anew.\nMore.\n"
    other.sh(f'for n in $(seq 8); do echo a$n >> n.md & echo b$n >> "{here}" & done; wait', "memory/shared")
    assert len(here.read_text().splitlines()) == 18


def test_each_of_many_writers_finds_its_add_when_close_returns(ann):
    def add(number):
        (ann / "stores/default/_add.txt").write_text(f"Queue q{number}x is fixed.")
        return f"q{number}x is" in (ann / f"stores/default/search/q{number}x.txt").read_text()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(add, range(36)))


def test_a_mount_inside_the_project_does_not_wait_for_itself(mount, root, memory):
    (root / "billing.py").write_text("def charge_card():\n    return 1\n")
    inside = mount("ann", at=root / "memory")
    inside.sh("echo 'billing.py#charge_card is unlike memory/stores/old.py#charge_card.' > stores/default/_add.txt")
    assert [str(anchor) for anchor in memory.list()[0].anchors] == ["billing.py#charge_card"]
