import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TOKEN, episodes, files_holding, texts

from keepfs import Memory, RefusedError


def counts(report):
    return {name: count for name, count in report.as_dict().items() if count and name != "problems"}


def test_importing_twice_adds_nothing_and_undoes_nothing(memory):
    lines = [
        {"text": "ok", "ref": "1"}, {"text": "ok", "ref": "2"}, {"text": "ok", "created": "2026-01-01"},
        {"text": "ok", "created": "2026-01-02"}, {"text": "no ref or time"}, {"text": "No ref or time"},
        {"text": "Use pnpm.", "kind": "decision"}, {"text": "theirs", "id": 17},
    ]  # fmt: skip
    assert counts(memory.import_(lines)) == {"added": 7, "unchanged": 1}
    memory.forget(kind="decision")
    assert counts(memory.import_(lines)) == {"unchanged": 8}
    assert {(entry.kind, entry.ref) for entry in memory.list()} == {("episode", ref) for ref in ("1", "2", "17", None)}


def test_a_thread_keeps_its_order_when_times_are_equal(memory):
    memory.import_(episodes(*map(str, range(30))))
    assert [line["text"] for line in memory.export()] == list(map(str, range(30)))


def test_export_and_import_lose_nothing(memory, open_as, shared, tmp_path):
    old = memory.remember("Timeout is 30 s", kind="constraint", tags=["net"], importance=0.9, source="ADR 1")
    memory.remember("Timeout is 60 s", supersedes=old.id, valid_until="2030-01-01", confidence=0.3)
    memory.remember("I am rerunning the tests now", durable=True, user="kim")
    memory.remember("Mine alone.", namespace="private")
    memory.remember("---\nA merge leaves:\n<<<<<<< HEAD\n=======\n>>>>>>> x")
    memory.forget(memory.remember("A mistake.").id)
    memory.import_([{"text": "Ann: hi", "thread": "t", "ref": "1", "meta": {"n": 1, "ok": [True, None]}}])
    (shared / "bare.md").write_text("---\ntitle: Herons\n---\nWritten by hand.")
    exported = json.loads(json.dumps(list(memory.export())))
    Memory.init(tmp_path / "copy").close()
    copy = open_as(at=tmp_path / "copy")
    assert counts(copy.import_(exported)) == {"added": 8}
    copy.doctor()  # so that what follows is read from the files
    assert list(copy.export()) == exported
    assert [entry.replace(path="") for entry in copy.list(all=True)] == [
        e.replace(path="") for e in memory.list(all=True)
    ]
    assert counts(copy.import_(exported)) == counts(memory.import_(exported)) == {"unchanged": 8}
    assert len(list(memory.export(live=True))) == 6


LABELS = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"]), min_size=1, max_size=12).filter(str.strip)
TRICKY = st.sampled_from(
    ["no", "null", "~", "1e5", "007", "a: b", "[x]", "#c", "'", '"', "\\", "a, b", "2026-01-01", "---"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 999) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=150)
@given(
    text=st.lists(TRICKY | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")), min_size=1).map(
        "\n".join
    ),
    label=LABELS | TRICKY,
    extra=JSON,
)
@pytest.mark.slow
def test_a_file_reads_back_as_it_was_written(memory, root, warned, text, label, extra):
    fields = {"ref": label, "source": label, "tags": [label, "x"], "author": label, "thread": label, "more": extra}
    if memory.import_([{"text": text, **fields}]).added:
        (written,) = [entry for entry in memory.list() if entry.ref == label.strip()]
        moved = (root / written.path).rename(root / ".keepfs/memory/shared/moved.md")
        read = memory.show(written.id)
        moved.unlink()
        assert (read.replace(path=written.path), warned) == (written, [])
        assert read.text.split() == text.lstrip("\ufeff").split()
    else:
        assert not text.lstrip("\ufeff").strip()


def test_bad_lines_are_named_and_the_rest_go_in(keepfs, root, home):
    lines = [
        b'{"text": "first heron"}', b'{"text": "cut', b"[1]", b'{"note": "x"}', b'{"text": "x", "created": "1/2/2026"}',
        b'{"text": "caf\xe9"}', json.dumps({"text": "x", "meta": {"deep": [TOKEN]}}).encode(), b"[" * 100_000,
        b'{"text": "x", "keepfs": 9}', json.dumps({"text": "x" * 600_000}).encode(), b'"' + b"x" * 5_000_000,
        b'{"text": "x", "namespace": "../../up"}', b'{"text": "x", "namespace": "private/ann"}',
        b'{"text": "x", "n": NaN}', b"", b'{"text": "last heron"}',
    ]  # fmt: skip
    (root.parent / "in.jsonl").write_bytes(b"\n".join(lines))
    done = keepfs("import", "../in.jsonl", "--json", status=1)
    report = json.loads(done.stdout)
    assert (report["added"], report["refused"], report["unreadable"]) == (2, 2, 11)
    assert [problem["line"] for problem in report["problems"]] == list(range(2, 15))
    assert "in.jsonl, line 2: It is not JSON" in done.stderr
    assert TOKEN not in done.stdout + done.stderr
    assert files_holding(TOKEN[4:], root, home) == []
    assert sorted(keepfs.recall("heron")) == ["first heron", "last heron"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_like_clean_ones(memory, encoding):
    data = '{"Text": "Zoë", "KIND": "Goal", "Tags": "a, b", "Timestamp": 1767225600}\r\n\r\n'.encode(encoding)
    assert counts(memory.import_(io.BytesIO(data))) == {"added": 1}
    (entry,) = memory.list()
    assert (entry.text, entry.kind, entry.tags, entry.created.isoformat()[:10]) == (
        "Zoë",
        "goal",
        ("a", "b"),
        "2026-01-01",
    )


def test_an_id_in_use_never_replaces_its_memory(memory):
    saved = memory.remember("The original.")
    report = memory.import_(
        [{"text": "An impostor.", "id": saved.id}, *({"keepfs": 1, "id": id, "text": "Same"} for id in ("ab", "AB"))]
    )
    assert counts(report) == {"added": 2, "unreadable": 1}
    assert sorted(texts(memory.list())) == ["Same", "Same", "The original."]
    assert len({entry.path.lower() for entry in memory.list()}) == 3


def test_importing_an_export_repairs_a_cut_file_without_overwriting_it(memory, root):
    path = root / memory.remember("The original.").path
    backup = list(memory.export())
    path.write_text("---\nkeepfs: 1\nid")
    assert counts(memory.import_(backup)) == {"added": 1}
    assert (texts(memory.list()), path.read_text()) == (["The original."], "---\nkeepfs: 1\nid")


def test_a_namespace_that_cannot_be_written_fails_before_any_line(memory):
    with pytest.raises(RefusedError):
        memory.import_([{"text": "x"}], namespace="private/ann")
