import ast
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs.code.hashes import MAX_PARSED_BYTES, hash_code, symbols_in

SUFFIXES = ["py", "js", "ts", "tsx", "go", "rs", "java"]
FUNCTION = {
    "py": "def f():\n    %s\n",
    "js": "function f() { %s }",
    "ts": "function f() { %s }",
    "tsx": "function f() { %s }",
    "go": "package p\nfunc f() { %s }\n",
    "rs": "fn f() { %s }",
    "java": "class A { void f() { %s } }",
}


def hashed(suffix, source, symbol="f"):
    result = hash_code(f"a.{suffix}", source.encode(), symbol)
    assert result
    return result


def hashed_body(suffix, body):
    return hashed(suffix, FUNCTION[suffix] % body)


@pytest.mark.parametrize(
    ("suffix", "before", "after"),
    [
        ("py", "return 1", '"""Doc."""\n    # why\n    return (\n 1  # one\n)'),
        ("py", r"g('a\'b', u'c' 'd', 0XFF, 1., .5)", 'g("a\'b", "cd", 0xff, 1.0, 0.5,)'),
        ("py", "a = 1; b = \\\n 2", "a = 1\n    b = 2"),
        ("py", "for (a, b) in c: return (a, b)", "for a, b in c:\n            return a, b"),
        ("py", "with a as b, c as d: pass", "with (a as b, c as d,): pass"),
        ("py", "f'{a+1}' 'b'", 'f"{a + 1}b"'),
        ("js", "g('a', x => x, {'k': 1.50}, new A)", 'g("a", (x) => x, { k: 1.5, }, new A(),);'),
        ("js", "return a && b || c", "return (\n(a && b) || c\n);"),
        ("js", "a()\n;[b] = c", "a();\n[b] = c;"),
        ("ts", "type T = A | {a: 1, b: 2}", "type T =\n | A\n | {a: 1; b: 2;};"),
        ("tsx", "return <a b='c'>x y <b/></a>", 'return (<a b="c">\n x\n y{" "}\n {/* z */}\n <b />\n</a>);'),
        ("go", "if (a) { g(1); h() }", "if a {\n g(\n1,\n)\n h() // why\n}"),
        ("rs", "match a { 1 => b, _ => return }", "match a { 1 => { b } _ => { return; } }"),
        ("rs", "g(|x| x, vec![1]); m!(h(1));", "g(|x| { x }, vec![1,],); m!(h(1,));"),
        ("java", 'g("a b", new int[] {1});', 'g("a " + "b", /* why */ new int[] {1,});'),
        ("java", 'g("""\n  a\n  """);', 'g("""\n      a\n      """);'),
    ],
)
def test_formatting_keeps_the_hash(suffix, before, after):
    assert hashed_body(suffix, before) == hashed_body(suffix, after)


@pytest.mark.parametrize(
    ("suffix", "before", "after"),
    [
        *((suffix, "x = (a+b)*c;", "x = a+b*c;") for suffix in SUFFIXES),
        *((suffix, "x = a-(b-c);", "x = a-b-c;") for suffix in SUFFIXES),
        *((suffix, 'x = "a b";', 'x = "a  b";') for suffix in SUFFIXES),
        *((suffix, 'x = "a";', "x = a;") for suffix in SUFFIXES),
        ("py", "if a:\n        b\n        c", "if a:\n        b\n    c"),
        ("py", "return (1,)", "return (1)"),
        ("py", "return ()", "return"),
        ("py", "a[1,]", "a[1]"),
        ("py", "assert (a, b)", "assert a, b"),
        ("py", "g((a, b))", "g(a, b)"),
        ("py", "x = r'\\n'", "x = '\\n'"),
        ("py", "x = b'a'", "x = 'a'"),
        ("py", "x = f'{a}'", "x = '{a}'"),
        ("py", "x = f'{a: d}'", "x = f'{a:d}'"),
        ("py", "x = 1.0", "x = 1"),
        ("py", "x: (a | b)[c]", "x: a | b[c]"),
        ("js", "return\na", "return a"),
        ("js", "if (a); b", "if (a) b"),
        ("js", "for (;a;) b", "for (a;;) b"),
        ("js", "g((a, b))", "g(a, b)"),
        ("js", "g(() => ({}))", "g(() => {})"),
        ("js", "(a?.b).c", "a?.b.c"),
        ("js", "new (a().b)()", "new a().b()"),
        ("js", "(new A).b", "new A.b"),
        ("js", "[,a] = b", "[a] = b"),
        ("js", "g(`a ${b}`)", "g(`a${b}`)"),
        ("js", "g(/a b/)", "g(/a  b/)"),
        ("ts", "let a: (A | B)[]", "let a: A | B[]"),
        ("tsx", "return <a>x <b/></a>", "return <a>x\n<b/></a>"),
        ("go", "for ;a; {}", "for a;; {}"),
        ("rs", "(1,)", "(1)"),
        ("rs", "m!((1,))", "m!((1))"),
        ("rs", "a", "a;"),
        ("rs", "(a.b)()", "a.b()"),
        ("rs", "g(|x| { x; })", "g(|x| x)"),
        ("rs", "macro_rules! m { ($($a:tt),*) => {} }", "macro_rules! m { ($($a:tt);*) => {} }"),
        ("java", "x = ((A) b).c;", "x = (A) b.c;"),
    ],
)
def test_another_meaning_changes_the_hash(suffix, before, after):
    assert hashed_body(suffix, before) != hashed_body(suffix, after)


@pytest.mark.parametrize(
    ("suffix", "template", "addition"),
    [
        ("py", "%sdef f(): pass", "@cache\n"),
        ("py", "f = 1\n%s", "f += 1"),
        ("js", "%sconst f = 1", "export "),
        ("ts", "class A { %s f() {} }", "@get() "),
        ("ts", "%sexport class f {}", "@injectable()\n"),
        ("ts", "%sfunction f(a) {}", "function f(a: 1);\n"),
        ("go", "package p\nconst (\na = iota\n%sf\n)\n", "b\n"),
        ("rs", "%s/// Doc.\nfn f() {}", "#[inline]\n"),
        ("java", "class A { %s int e, f; }", "static"),
    ],
)
def test_what_stands_around_a_definition_is_part_of_it(suffix, template, addition):
    assert hashed(suffix, template % "") != hashed(suffix, template % addition)


SAMPLES = {
    "py": (
        "X, Y = 1, 2\nclass A:\n    n: int\n    def __init__(self):\n        self.v = z = 'a'\n"
        "    @cached\n    def f(self, *a):\n        if a:\n            return (X + 1) * 2\n",
        "X Y A A.n A.__init__ A.v A.f",
    ),
    "js": (
        "const {a, b: c} = d, api = {get() {}}\nA.prototype.f = x => <p>{x} 'y'</p>\nexports.g = 1\n",
        "a c api api.get A.f g",
    ),
    "ts": (
        "type T = 1\nenum E {X}\ninterface I {n: T}\nexport class A {\n  private f(a?: T) { return `${a}` }\n}\n",
        "T E E.X I I.n A A.f",
    ),
    "go": (
        'package p\nconst X = 1\nvar (y int)\ntype A[K any] struct{ n K }\nfunc (a *A[K]) f() { g("x") }\n',
        "X y A A.n A.f",
    ),
    "rs": (
        "struct A { n: u8 }\ntrait T { fn g(); }\nimpl<K> T for &m::A<K> {\n  #[inline]\n  fn f() { m!(1); }\n}\n",
        "A A.n T T.g A.f",
    ),
    "java": (
        'class A {\n  int m, n;\n  enum E { X }\n  @Override public void f() { g("x"); }\n}\n',
        "A A.m A.n A.E A.E.X A.f",
    ),
}
PINNED = {
    "py": ("t1:a7bf94fe4c40455b", "t1:602965c2c381f287"),
    "js": ("t1:654635191052053b", "t1:95213b795d98f731"),
    "ts": ("t1:8b5389c9e3acfe8f", "t1:3a0da33486ae73f1"),
    "go": ("t1:2488508da0f7f08c", "t1:e639b4a535d6a474"),
    "rs": ("t1:66d6da99b340c5b3", "t1:26f2f63cf9ccd105"),
    "java": ("t1:d364d6270eb73bcd", "t1:ee4f4d2b78b64696"),
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_stored_hashes_keep_their_meaning(suffix):
    source = SAMPLES[suffix][0]
    assert (hashed(suffix, source, "A.f"), hashed(suffix, source, None)) == PINNED[suffix]


@pytest.mark.parametrize("suffix", SAMPLES)
def test_symbols_are_listed_and_found(suffix):
    source, names = SAMPLES[suffix]
    assert symbols_in(f"a.{suffix}", source.encode()) == names.split()
    assert all(hashed(suffix, source, name) for name in names.split())
    assert len({hashed(suffix, source, name) for name in ("f", "A.f", "A::f", "A.f()")}) == 1
    assert hashed(suffix, "\ufeff" + source.replace("\n", "\r\n")) == hashed(suffix, source)
    for missing in ("B.f", "nothing", "", "\ud800"):
        assert hash_code(f"a.{suffix}", source.encode(), missing) is None


def test_a_top_level_name_hides_methods():
    assert hashed("py", "class A:\n    def f(s): pass\ndef f(): pass\n") == hashed("py", "def f(): pass")


def test_overloads_may_be_reordered():
    one, other = "void f() {}", "void f(int a) {}"
    assert hashed("java", f"class A {{ {one} {other} }}") == hashed("java", f"class A {{ {other} {one} }}")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("broken", ["x = g(1,\n", "class B {\n", "if [ ) ?\n"])
def test_a_syntax_error_elsewhere_changes_nothing(suffix, broken):
    source = FUNCTION[suffix] % "return 1;" + "\n"
    assert hashed(suffix, broken + source) == hashed(suffix, source) == hashed(suffix, source + broken)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_deep_nesting(suffix):
    assert hashed_body(suffix, "x = " + "g((" * 3000 + "1" + "))" * 3000 + " + 1" * 3000 + ";")


def test_other_languages_are_hashed_whole():
    assert hash_code("a.lua", b"def go\nend\n", None) == "f1:87e1d567228ac515"
    assert hash_code("a.lua", b"\xef\xbb\xbfdef go \r\nend", "A.go") == "f1:87e1d567228ac515"
    assert hash_code("a.lua", "def go\r\nend".encode("utf-16"), "go") == "f1:87e1d567228ac515"
    assert hash_code("a.lua", b"def gone\nend\n", "go") is None
    assert hash_code("a.bin", b"\0\r", None) != hash_code("a.bin", b"\0\n", None)
    assert symbols_in("a.lua", b"def go\nend\n") == []


def test_large_files_are_not_parsed():
    assert hashed("py", "f = 1\n" + "#" * MAX_PARSED_BYTES).startswith("f1:")


def test_the_parser_is_imported_only_to_parse():
    script = (
        "import sys, keepfs.code.project as p; p.hash_code('a.lua', b'a', None);sys.exit('tree_sitter' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@settings(deadline=None)
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 150), st.integers(0, 9), st.binary(max_size=3))
def test_damaged_source_never_raises(suffix, at, cut, noise):
    source = SAMPLES[suffix][0].encode()
    damaged = source[:at] + noise + source[at + cut :]
    for symbol in (None, *symbols_in(f"a.{suffix}", damaged)):
        hash_code(f"a.{suffix}", damaged, symbol)


@settings(deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["+", "-", "*", "**", "<", "and", "or", "|", ",", "if c else"]), min_size=2, max_size=2),
    st.sampled_from(["", "-", "not ", "lambda: "]),
)
def test_parentheses_that_python_heeds_change_the_hash(operators, prefix):
    first, second = operators
    if first == second and first in ("and", "or"):
        return  # Python flattens these chains, so equal meanings have unequal trees.
    shapes = ["{}a {} b {} c", "({}a {} b) {} c", "{}a {} (b {} c)", "({}a) {} b {} c", "{}(a {} b) {} c"]
    meanings = {}
    for shape in shapes:
        source = "f = " + shape.format(prefix, first, second)
        meaning = ast.dump(ast.parse(source))
        assert meanings.setdefault(hashed("py", source), meaning) == meaning


def test_keys_that_are_not_near_a_word_are_left_out():
    data = b'{"a": {"b": 1}, "c": {"d": {"port": 2}, "e": 3}}'
    assert symbols_in("x.json", data, near="d.port") == ["c", "c.d", "c.d.port"]
