import os
import shutil
import subprocess

import pytest
from support import TOKEN, Command, files_holding, need, texts, unavailable

from keepfs import ConflictError, KeepfsWarning, Memory, NewerFormatError, StorageError

GOOD = "---\nid: abc\ncreated: 2026-03-01T10:00:00Z\nkind: decision\ntags: [a, b]\n---\nThe egret nests here.\n"
BROKEN = {
    "cut in the front matter": (GOOD[:30], "cut short"),
    "cut in its first key": (GOOD[:6], "cut short"),
    "cut after the front matter": (GOOD[: GOOD.index("The")], "no text"),
    "empty": ("", "no text"),
    "invalid YAML": (GOOD.replace("[a, b]", "[a, b"), "not valid YAML at line 5"),
    "conflict in the text": (GOOD + "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n", "Line 8 has a git conflict marker"),
    "conflict around it all": (f"<<<<<<< HEAD\n{GOOD}=======\n{GOOD}>>>>>>> other\n", "conflict marker"),
    "newer format": (GOOD.replace("id:", "keepfs: 2\nid:"), "Upgrade keepfs"),
    "unknown kind": (GOOD.replace("decision", "rumour"), "kind 'rumour'"),
    "ambiguous date": (GOOD.replace("2026-03-01T10:00:00Z", "01/03/2026"), "either way round"),
    "too large": (GOOD + "egret " * 120_000, "limit"),
    "text too large": (GOOD + "egret " * 90_000, "512 KiB"),
    "alias bomb": ("---\na: &a [x, x]\nb: [*a, *a]\n---\negret", "alias"),
    "deep nesting": ("---\na: " + "[" * 9000 + "\n---\negret", "nest"),
    "not UTF-8": (GOOD.encode() + b"caf\xe9", "Line 8 is not UTF-8"),
    "binary": (b"egret\0\0", "NUL"),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
@pytest.mark.slow
def test_a_broken_file_is_named_left_alone_and_hides_nothing(memory, shared, warned, content, message):
    memory.remember("The heron nests here.")
    data = content if isinstance(content, bytes) else content.encode()
    (shared / "bad.md").write_bytes(data)
    assert texts(memory.recall("nests egret")) == texts(memory.recall("nests")) == ["The heron nests here."]
    (warning,) = warned
    assert ".keepfs/memory/shared/bad.md" in warning
    assert message in warning
    assert [problem.path for problem in memory.doctor().problems] == [".keepfs/memory/shared/bad.md"]
    assert (shared / "bad.md").read_bytes() == data
    (shared / "bad.md").write_text(GOOD)
    assert (len(memory.recall("nests")), memory.doctor().ok) == (2, True)


@pytest.mark.parametrize(
    "data",
    [
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("\n", "\r").encode(),
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        b"\n" + GOOD.replace("---\n", "--- \n").encode(),
        GOOD.replace("kind: decision", "Kind:  'DECISION'  # why not").encode(),
        GOOD.replace("created: 2026-03-01T10:00:00Z", "date: March 1, 2026 11:00 +0100").encode(),
        GOOD.replace("[a, b]", "\n  - a\n  - b").encode(),
        GOOD.replace("[a, b]", "a, b\nsource:\nauthor: null").encode(),
    ],
)
def test_ordinary_variations_read_like_the_clean_file(memory, shared, warned, data):
    (shared / "a.md").write_text(GOOD)
    clean = memory.show("abc")
    (shared / "a.md").write_bytes(data)
    assert (memory.show("abc"), warned) == (clean, [])


def test_the_sdk_warns_the_python_way_by_default(root, shared):
    (shared / "bad.md").touch()
    with pytest.warns(KeepfsWarning, match=r"bad\.md"), Memory.open(root) as memory:
        memory.list()


def test_a_secret_in_a_broken_field_is_not_repeated(memory, shared, warned, home):
    (shared / "bad.md").write_text(GOOD.replace("decision", TOKEN))
    memory.list()
    assert "bad.md" in warned[0]
    assert TOKEN[4:20] not in warned[0]
    assert files_holding(TOKEN[4:20], home) == []


def test_links_out_of_the_store_are_neither_read_nor_written(memory, root, shared, tmp_path, warned):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "diary.md").write_text("My osprey diary.")
    (shared / "link.md").symlink_to(outside / "diary.md")
    (shared / "folder").symlink_to(outside)
    os.mkfifo(shared / "pipe.md")
    (root / ".keepfs/core.md").unlink()
    (root / ".keepfs/core.md").symlink_to(outside / "diary.md")
    assert "osprey" not in memory.context("diary").text
    assert all(any(name in warning for warning in warned) for name in ("link.md", "folder", "pipe.md", "core.md"))
    with pytest.raises(StorageError, match="symbolic link"):
        memory.remember("Escaped.", namespace="folder")
    assert os.listdir(outside) == ["diary.md"]


def test_doctor_finds_secrets_copies_and_cut_text(memory, root, shared):
    saved = memory.remember("The heron nests here, by the old mill.")
    original = (root / saved.path).read_text()
    (shared / "zcopy.md").write_text(original[:-8])
    (shared / "key.md").write_text(f"Deploys\nuse {TOKEN}\n")
    checkup = memory.doctor()
    report = "\n".join(map(str, checkup.problems))
    assert "key.md, line 2: It holds a secret (GitHub token)" in report
    assert "same id" in report
    assert TOKEN not in report
    assert ["cut short" in note.message for note in checkup.notes] == [True]
    with pytest.raises(ConflictError, match="same id"):
        memory.forget(saved.id)


def test_a_newer_store_is_refused_untouched(memory, keepfs, root):
    (root / ".keepfs/config.toml").write_text("format = 2\n")
    before = sorted(root.rglob("*"))
    for command in (["init"], ["remember", "x y"], ["recall", "x"], ["doctor"], ["config", "set", "project", "x"]):
        assert "Upgrade keepfs" in keepfs(*command, status=1).stderr
    with pytest.raises(NewerFormatError):
        memory.remember("Opened before the upgrade.")
    assert sorted(root.rglob("*")) == before


def test_a_broken_config_is_named_with_its_line(keepfs, root):
    (root / ".keepfs/config.toml").write_text("format = 1\n[recall\n")
    assert "config.toml is not valid TOML" in (error := keepfs("recall", "x", status=1).stderr)
    assert "line 2" in error


def test_a_read_only_store_is_read_and_refuses_writes_clearly(keepfs, root, home):
    keepfs("remember", "The heron nests here.")
    shutil.rmtree(home / "cache")
    # Root ignores permissions until it gives up these capabilities.
    limited = Command(root, ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else [])
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    try:
        assert limited.recall("heron") == ["The heron nests here."]
        limited("doctor")
        error = limited("remember", "The egret too.", status=1).stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", root], check=True)
    assert "read-only" in error
    assert ".keepfs" in error


def test_a_full_disk_fails_the_write_and_loses_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    need("root")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], capture_output=True).returncode:
        unavailable("mounting a small disk needs root on Linux")
    try:
        keepfs = Command(disk)
        keepfs("init")
        keepfs("remember", "The heron nests here.")
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(300_000))
        assert "disk is full" in keepfs("remember", "The egret nests too.", status=1).stderr
        assert "disk is full" in keepfs("config", "set", "project", "x", status=1).stderr
        assert keepfs.recall("nests") == ["The heron nests here."]
        (disk / "filler").unlink()
        keepfs("remember", "The egret nests too.")
        assert keepfs.json("doctor") == {"ok": True, "memories": 2, "problems": [], "notes": []}
    finally:
        subprocess.run(["umount", disk], check=True)
