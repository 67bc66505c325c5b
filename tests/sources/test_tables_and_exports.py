import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sources.helpers import counts, said, snapshot, write
from support import TOKEN

from keepfs import InvalidInputError, Memory
from keepfs.sources import import_path
from keepfs.sources.exports import write_csv
from keepfs.sources.formats import FORMATS
from keepfs.sources.readers import spreadsheet
from keepfs.sources.units import ImportContext


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('text,kind,tags,importance,date\n"Zoë, ""the"" boss\nsteers",goal,"a, b",0.5,2026-01-31\n', "utf-8"),
        (
            'sep=;\r\nText;Kind;Tags;Importance;Date\r\n"Zoë, ""the"" boss\r\nsteers";Goal;a, b;0,5;31.01.2026',
            "utf-8-sig",
        ),
        (
            "Crew\t\t\n\n Note \tkind\ttags\timportance\tdate\t\n\t\t\n"
            '"Zoë, ""the"" boss\nsteers"\tgoal\ta;b\t50%\t1/31/2026\t\n',
            "utf-16",
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(memory, tmp_path, text, encoding):
    (file := tmp_path / "crew.csv").write_bytes(text.encode(encoding))
    assert counts(import_path(memory, file)) == {"added": 1}
    (entry,) = memory.list()
    assert (entry.text, entry.kind, entry.tags) == ('Zoë, "the" boss\nsteers', "goal", ("a", "b"))
    assert (entry.importance, str(entry.created.date())) == (0.5, "2026-01-31")
    assert counts(import_path(memory, file)) == {"unchanged": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '"id, old",text,kind\n7,Zoë steers.,decision\n'),
        ("a.jsonl", '{"text": "Zoë steers."}\n'),
        ("a.json", '[\n{"text": "Zoë steers."}\n]'),
        ("AGENTS.md", "- Zoë steers.\n"),
    ],
)
def test_a_byte_order_mark_is_not_part_of_the_first_record(memory, tmp_path, name, text, encoding):
    (file := tmp_path / name).write_bytes(f"\ufeff{text}".encode(encoding))
    assert counts(import_path(memory, file)) == {"added": 1}
    assert said(memory) == ["Zoë steers."]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "text\nKept.\nCut short"),
        ("a.jsonl", '{"text": "Kept."}\n{"text": "Cut short'),
        ("a.json", '[\n{"text": "Kept."},\n{"text": "Cut short'),
    ],
)
def test_utf_16_that_ends_inside_a_character_loses_only_its_last_record(memory, tmp_path, name, text):
    (file := tmp_path / name).write_bytes(text.encode("utf-16")[:-1])
    assert counts(import_path(memory, file)) == {"added": 1, "unreadable": 1}
    assert said(memory) == ["Kept."]


def test_rules_pasted_with_no_break_spaces_are_still_a_list(memory, tmp_path):
    write(tmp_path, {"AGENTS.md": "##\xa0Deck\n-\xa0Never run.\n-\xa0Always wear boots.\n"})
    import_path(memory, tmp_path / "AGENTS.md")
    assert said(memory) == ["# Deck\n\n-\xa0Never run.\n-\xa0Always wear boots."]


def test_a_bad_row_is_named_and_the_rest_go_in(memory):
    rows = [b"text,date", b"First.,", b"One, two, three,", b"Vague.,1/2/2026", b"caf\xe9,", b",2026-01-01", b'"Open,']
    report = import_path(memory, io.BytesIO(b"\n".join([*rows, f"{TOKEN},".encode(), b"Last.,", b"```"])), format="csv")
    assert (said(memory), [problem.line for problem in report.problems]) == (["First.", "Last."], [3, 4, 5, 6, 7, 8])
    assert counts(report) == {"added": 2, "unreadable": 5, "refused": 1}


@pytest.mark.parametrize("name", ["a.py", "a.json", "a.jsonl", "a.db", "."])
def test_an_unknown_format_gets_the_list_of_known_ones(memory, tmp_path, name):
    files = {
        "a.py": "pass",
        "a.json": "[1, 2]",
        "a.jsonl": '{"n": 1}',
        "a.db": "SQLite format 3\0x",
    }
    with pytest.raises(InvalidInputError) as raised:
        import_path(memory, write(tmp_path / "odd", files) / name)
    assert [known for known in FORMATS if known not in str(raised.value)] == []


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "content", [b"\xff\x00\x01junk", b'[null, 3, {"role": 1, "name": [], "mapping": 2, "type": {}}]']
)
def test_no_reader_crashes_on_what_is_not_its_format(memory, tmp_path, name, content):
    (file := tmp_path / "odd").write_bytes(content)
    try:
        report = import_path(memory, file, format=name)
    except InvalidInputError:
        report = None
    is_prose = name in ("rules", "markdown", "claude-memory", "basic-memory") and content.isascii()
    assert len(memory.list()) == is_prose
    assert not report or report.unreadable or is_prose


@pytest.mark.parametrize("text", ['{"text": "cut', '[1]\n{"text": "Kept."}', '{"Text": "Kept.", "entities": ["A"]}\n7'])
def test_damaged_lines_of_our_own_are_still_our_own(memory, tmp_path, text):
    report = import_path(memory, write(tmp_path, {"a.jsonl": text}) / "a.jsonl")
    assert (report.source, report.unreadable, report.added) == ("jsonl", 1, text.count("Kept"))


def test_a_dry_run_of_the_command_writes_nothing(keepfs, root):
    lines = [*({"text": f"Line {number}."} for number in range(2001)), {"text": "Line 0."}, {"text": TOKEN}]
    before = snapshot(write(root, {"in.json": json.dumps(lines)}))
    done = keepfs("import", "in.json", "--dry-run")
    assert done.stdout == "2,001 added, 1 unchanged, 1 refused.\nThat was a dry run: nothing was stored.\n"
    assert snapshot(root) == before


def test_csv_keeps_text_as_text_and_reads_back_to_the_same_memories(memory, keepfs, root, tmp_path):
    risky = ["=1+1", "+47 is Norway", "-rf is risky", "@ann knows", "007", "1e5", "3/4", "TRUE", "Mar 3", "'tis so"]
    memory.import_({"text": text, "tags": ["=x", "a, b"], "ref": "012", "n": {"m": 1}} for text in risky)
    old = memory.remember("Zoë steers.\nAlways.", tags=["crew", "deck"])
    memory.forget(memory.remember("Ola steers.", supersedes=old.id).id)
    keepfs("export", "all.csv")
    with (root / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["text"] for row in rows} == {*(f"'{text}" for text in risky), "Zoë steers.\nAlways.", "Ola steers."}
    assert (rows[0]["ref"], rows[-2]["tags"], (root / "all.csv").read_bytes()[:3]) == (
        "'012",
        "crew, deck",
        b"\xef\xbb\xbf",
    )
    with Memory.init(tmp_path / "copy") as copy:
        assert counts(import_path(copy, root / "all.csv")) == {"added": 12}
        assert list(copy.export()) == list(memory.export())


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*"=+-@'\",;\t\n| 0", "text", "é"]), min_size=1).map("".join).filter(str.strip))
def test_any_text_survives_csv(tmp_path, text):
    with (tmp_path / "one.csv").open("w", encoding="utf-8", newline="") as file:
        write_csv([{"keepfs": 1, "text": text}], file)
    assert [
        fields
        for _, fields in spreadsheet.read(str(tmp_path / "one.csv"), ImportContext(root="", namespace=None, agent=""))
    ] == [{"keepfs": "1", "text": text}]


def test_markdown_is_for_reading(memory, keepfs):
    old = memory.remember("Use oars.", kind="decision", tags=["deck"])
    new = memory.remember("Use sails.\n## Not a heading", supersedes=old.id, tags=["deck"])
    assert keepfs("export", "--format", "markdown").stdout == (
        "<!-- keepfs: 1 -->\n# Memory of project\n\n## shared\n\n### Decision\n\n"
        f"`{old.id}` · **not live** · 2026-03-02 · pat · tags deck\n\n> Use oars.\n\n"
        f"`{new.id}` · 2026-03-02 · pat · tags deck · supersedes {old.id}\n\n> Use sails.\n> ## Not a heading\n"
    )


@pytest.mark.parametrize(
    "table",
    [
        "Description,kind\nFirst one.,decision\nSecond,note\n",
        "Crew notes\n\nDescription;Type\nFirst one.;text\nSecond;note\n",
        "Description,kind,channel\nFirst one.,note,user\nSecond,note,user\n",
        ",Description,Type\n0,First one.,note\n1,Second,note\n",
        "Description,Price ($)\nFirst one.,note\nSecond,note\n",
    ],
)
def test_a_text_column_by_another_name_must_be_picked(memory, keepfs, root, table):
    (root / "a.csv").write_text(table)
    with pytest.raises(InvalidInputError, match=r"Its columns are: Description, .*--text-column"):
        import_path(memory, root / "a.csv")
    keepfs("import", "a.csv", "--text-column", "description")
    assert sorted(line["text"] for line in memory.export()) == ["First one.", "Second"]
