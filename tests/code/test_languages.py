"""Symbols and keys in the languages that the table alone describes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs import InvalidInputError
from keepfs.code.hashes import hash_code, symbols_in

# A file, its symbols in order, and the one that holds the value 35. `@@` is where a formatter may break the line.
SAMPLES = {
    "a.c": (
        "#define TOP 1 // why\ntypedef struct { int x; } point;\nenum color { RED };\n"
        'static char *\nlimit(void) { return f(@@35, "a b"); }\nint (*other)(int) = 7;\n',
        "TOP point point.x color color.RED limit other",
        "limit",
    ),
    "a.cpp": (
        "namespace db {\nclass DB_EXPORT Table {\n int n_ GUARDED_BY(mu_);\n void Lock() ACQUIRE_LOCK(mu_) {}\n};\n"
        'template <class T> T &List<T>::limit() { return f(@@35, "a b"); }\nint other = 7;\n}\n',
        "db.Table db.Table.n_ db.Table.Lock db.List.limit db.other",
        "List::limit",
    ),
    "a.cs": (
        'namespace App;\nrecord R(int A);\nclass C {\n const int Other = 7;\n int Limit => F(@@35, "a b");\n}\n',
        "R R.A C C.Other C.Limit",
        "C.Limit",
    ),
    "a.rb": (
        "module App\n class C\n  OTHER = 7\n  attr_reader :a\n"
        '  def self.limit?\n   x = f(@@35, "a b")\n  end\n end\nend\n',
        "App App.C App.C.OTHER App.C.a App.C.limit?",
        "C.limit?",
    ),
    "a.kt": (
        "class C\n// why\ninternal constructor(val a: Int, b: Int) {\n val other = 7\n}\n"
        'fun Buffer.limit() = f(@@35, "a b")\n',
        "C C.a C.other Buffer.limit",
        "limit",
    ),
    "a.swift": (
        'struct S {\n let other = 7\n init() {}\n}\nextension S {\n func limit() -> Int { f(@@35, "a b") }\n}\n',
        "S S.other S.init S.limit",
        "S.limit",
    ),
    "a.php": (
        "<?php\nnamespace App;\ndefine('TOP', 1);\nclass C {\n private $other = 7;\n"
        ' function limit() { return f(@@35, "a b"); }\n}\n',
        "TOP C C.other C.limit",
        "C::limit",
    ),
    "deploy": (
        '#!/usr/bin/env bash\nexport OTHER=7\nset-limit() {@@ x=1; f 35 "a b"; }\n',
        "OTHER set-limit",
        "set-limit",
    ),
    "a.json": (
        '{"other": 7, "scripts": {"test:unit": [@@35, "a b"]}}',
        "other scripts scripts.test.unit",
        "scripts.test:unit",
    ),
    "a.yml": ('other: 7\njobs:\n  - limit: [@@35, "a b"]\n', "other jobs jobs.limit", "jobs.limit"),
    "a.toml": ('other = 7\n[tool.ruff]\nlimit = [@@35, "a b"]\n', "other tool tool.ruff tool.ruff.limit", "tool.ruff"),
}


def hashed(file, source, symbol):
    found = hash_code(file, source.replace("@@", "").encode(), symbol)
    assert found.startswith("t1:")
    return found


@pytest.mark.parametrize("file", SAMPLES)
def test_a_symbol_changes_with_its_own_code_only(file):
    source, symbols, symbol = SAMPLES[file]
    assert symbols_in(file, source.replace("@@", "").encode()) == symbols.split()
    comment = "#" if file in ("a.rb", "deploy", "a.yml", "a.toml") else "//"
    same = (source.replace("7", "8"), source.replace("@@", f" {comment} note\r\n      "))
    assert {hashed(file, each, symbol) for each in same} == {hashed(file, source, symbol)}
    for old, new in (("35", "50"), ("a b", "a  b")):
        assert hashed(file, source.replace(old, new), symbol) != hashed(file, source, symbol)


@pytest.mark.parametrize(
    ("file", "one", "other", "is_same"),
    [
        ("a.rb", "X = 'a'", 'X = "a"', True),
        ("a.rb", "X = '#{a}'", 'X = "#{a}"', False),
        ("a.rb", "X = <<~S\n a\nS\n", "X = <<~S\n b\nS\n", False),
        ("a.php", "<?php const X = ['a',];", '<?php const X = ["a"];', True),
        ("a.h", "#define X (1+2) // a\n", "#define X (1 + \\\n 2)\n", True),
        ("a.c", "void X() { if (a) LOG_IT(1); }", "void X() { if (a) LOG_IT(2); }", False),
        ("a.sh", "X() { a $b$c; }", "X() { a $b $c; }", False),
        ("a.sh", "X() { a; b; }", "X() {\n a\n b\n}", True),
        ("a.sh", "X() { a; b; }", "X() { a b; }", False),
        ("a.kt", "val X = a?.b", "val X = a.b", False),
        ("a.swift", "let X = try? a()", "let X = try! a()", False),
        ("a.yml", "X:\n  - a\n", "X: ['a']\n", True),
        ("a.yml", "X: 3.10\n", "X: '3.10'\n", False),
        ("a.yml", "X:\n  a:\n    b: 1\n", "X:\n  a:\n  b: 1\n", False),
        ("a.yml", "X: |\n  a\n", "X: |\n  b\n", False),
        ("a.toml", "[X]\n[X.a]\nb = 1\n", "[X]\n[X.a]\nb = 2\n", False),
        ("tsconfig.json", '{"X": {"a": 1,},}', '{"X": {"a": 1}}', True),
    ],
)
def test_what_counts_as_a_change(file, one, other, is_same):
    assert (hashed(file, one, "X") == hashed(file, other, "X")) == is_same


def test_a_key_that_is_gone_is_not_taken_for_a_deeper_one():
    assert hash_code("a.json", b'{"engines": {"version": 1}}', "version") is None


@pytest.mark.parametrize(
    ("file", "given", "stored", "scheme"),
    [
        ("a.rb", "C#a", "App.C.a", "t1"),
        ("a.php", "App\\C::$other", "C.other", "t1"),
        ("a.cs", "App.C.Limit", "C.Limit", "t1"),
        ("a.json", "test:unit", "scripts.test.unit", "t1"),
        ("a.toml", "limit", "tool.ruff.limit", "t1"),
        ("a.c", "f", "f", "f1"),
    ],
)
def test_a_symbol_may_be_written_as_its_language_does(root, memory, file, given, stored, scheme):
    (root / file).write_text(SAMPLES[file][0].replace("@@", ""))
    (anchor,) = memory.remember("Uploads have a limit.", anchors=[f"{file}#{given}"]).anchors
    assert (anchor.symbol, anchor.hash[:2], memory.list()[0].status.drift) == (stored, scheme, "none")
    with pytest.raises(InvalidInputError, match="no such symbol"):
        memory.remember("Downloads have none.", anchors=[f"{file}#missing"])


@settings(deadline=None)
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 150), st.integers(0, 9), st.binary(max_size=3))
def test_damaged_source_never_raises(file, at, cut, noise):
    source = SAMPLES[file][0].replace("@@", "").encode()
    damaged = source[:at] + noise + source[at + cut :]
    for symbol in (None, *symbols_in(file, damaged)):
        hash_code(file, damaged, symbol)
