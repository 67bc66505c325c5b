"""`keepfs edit`."""

import shlex
import sys
from pathlib import Path

from support import TOKEN


def editor_that_types(text):
    script = f"import pathlib, sys; path = pathlib.Path(sys.argv[1]); path.write_text(path.read_text() + {text!r})"
    return {"VISUAL": "", "EDITOR": shlex.join([sys.executable, "-c", script])}


def test_it_changes_only_what_it_is_given(keepfs, memory, root):
    (root / "net.py").write_text("PORT = 80\n")
    old = memory.remember("The port is 80.", source="ADR 1", tags="net", anchors="net.py")
    (root / "net.py").write_text("PORT = 81\n")
    said = keepfs("edit", old.id[:6], "--kind", "decision", "--clear", "source").stdout
    assert f"It supersedes {old.id}.\n! Stale: in net.py, `PORT` was 80 and is 81" in said
    (entry,) = memory.list()
    assert "Nothing changed" in keepfs("edit", entry.id, "--tag", "net").stdout
    new = memory.show(keepfs.json("edit", entry.id, "-", stdin="The port is 81.\n")["id"])
    assert (new.text, new.kind, new.tags, new.source) == ("The port is 81.", "decision", ("net",), None)
    assert new.status.drift == "none"
    assert entry.id in keepfs("edit", old.id, "--tag", "late", status=4).stderr


def test_with_nothing_to_change_it_opens_the_editor(keepfs, memory, tmp_path):
    old, scratch = memory.remember("The port is 80."), tmp_path / "scratch"
    scratch.mkdir()
    in_scratch = {"TMPDIR": str(scratch)}
    assert "Say what to change" in keepfs("edit", old.id, env={"VISUAL": "", "EDITOR": ""}, status=2).stderr
    assert "failed" in keepfs("edit", old.id, env={"VISUAL": "false"} | in_scratch, status=1).stderr
    assert "Nothing changed" in keepfs("edit", old.id, env=editor_that_types("") | in_scratch).stdout
    new = keepfs.json("edit", old.id, env=editor_that_types("It is closed at night.\n") | in_scratch)
    assert memory.show(new["id"]).text == "The port is 80.\nIt is closed at night."
    assert list(scratch.iterdir()) == []

    refused = keepfs("edit", new["id"], env=editor_that_types(TOKEN) | in_scratch, status=3).stderr
    (kept,) = scratch.iterdir()
    assert str(kept) in refused
    assert Path(kept).read_text().endswith(TOKEN)
