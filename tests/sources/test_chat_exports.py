"""ChatGPT's and Claude's exports, as people download them."""

import json
import shutil
import zipfile

import pytest
from sources.helpers import counts, one, said, write

from keepfs import InvalidInputError
from keepfs.sources import import_path

MARKED = (
    'From \ue200entity\ue202["city","Oslo","a capital"]\ue201 at \ue203noon\ue204. \ue200cite\ue202turn0search3\ue201 '
    "See \ue200url\ue202the list\ue202https://example.com\ue201.【4†source】\ue200entity\ue202[\ue201"
)


def conversation(id, role, text):
    message = {"id": id, "author": {"role": role}, "content": {"parts": [text]}}
    return json.dumps([{"id": id, "current_node": "a", "mapping": {"a": {"parent": None, "message": message}}}])


@pytest.fixture
def export(tmp_path):
    files = {
        "conversations-000.json": conversation("a", "user", "When?"),
        "conversations-001.json": conversation("b", "assistant", MARKED),
        "shared_conversations.json": '[{"id": "x"}]',
        "upload.md": "Not a conversation.",
    }
    return write(tmp_path / "export", files)


def test_a_split_export_is_the_same_as_a_folder_a_zip_or_a_zip_in_a_zip(memory, export, tmp_path):
    assert counts(import_path(memory, export)) == {"added": 2}
    assert said(memory) == ["Assistant: From Oslo at noon. See the list (https://example.com).", "User: When?"]
    inner = shutil.make_archive(tmp_path / "outer/Conversations_1", "zip", tmp_path, "export")
    for path in (inner, shutil.make_archive(tmp_path / "all", "zip", tmp_path / "outer")):
        assert counts(import_path(memory, path)) == {"unchanged": 2}


@pytest.mark.parametrize(
    ("name", "size", "cut", "cause"),
    [
        ("notes.md", 9, 0, "has no conversations.json"),
        ("conversations.json", 9, 30, "damaged, cut short"),
        ("conversations.json", 70_000_000, 0, "100 times its size"),
    ],
)
def test_a_bad_zip_is_refused_with_its_cause(memory, tmp_path, name, size, cut, cause):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, b" " * size)
    path.write_bytes(path.read_bytes()[: -cut or None])
    with pytest.raises(InvalidInputError, match=cause):
        import_path(memory, path)


def test_what_was_pasted_to_claude_is_kept_as_outside_text(memory, tmp_path):
    pasted = {"file_name": "paste.txt", "extracted_content": "The ferry takes 40 cars."}
    messages = [{"sender": "human", "text": "", "attachments": [pasted]}, {"sender": "assistant", "text": "Fine."}]
    import_path(memory, write(tmp_path / "e", {"conversations.json": json.dumps([{"chat_messages": messages}])}))
    paste = one(memory, "User attached paste.txt: The ferry takes 40 cars.")
    assert (paste.channel, paste.position, one(memory, "Fine").position) == ("external", 1, 2)


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("a.jsonl", "\n", "no record"),
        ("a.csv", "text,kind\n", "a header and no rows"),
        ("a.json", '[{"role": "system", "content": "Be kind."}]', "System and tool messages"),
        ("a.jsonl", '{"type": "session_meta", "payload": {"source": {"subagent": "review"}}}', "Subagents' sessions"),
    ],
)
def test_an_import_that_stores_nothing_says_why(memory, tmp_path, name, text, why):
    report = import_path(memory, write(tmp_path, {name: text}) / name)
    assert (counts(report), [why in problem.message for problem in report.problems]) == ({}, [True])
