import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepfs.code.mentions import find_mentions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See src/auth.py.", [("src/auth.py", None)]),
        ("`./src/auth.py#login`, twice: src/auth.py::login()", [("src/auth.py", "login")]),
        ("a.rs::Pool::get", [("a.rs", "Pool::get")]),
        ("at src/auth.py:42:7 and b.go#L3-L9", [("src/auth.py", None), ("b.go", None)]),
        ("`login()` in src/auth.py", [("src/auth.py", "login")]),
        ("verify_token in auth/jwt.go", [("auth/jwt.go", "verify_token")]),
        ("The `Pool` class is defined in db.py", [("db.py", "Pool")]),
        ("`a` and getUser in x.ts", [("x.ts", "a"), ("x.ts", "getUser")]),
        ("Pool.get (db.py)", [("db.py", "Pool.get")]),
        ("db.py's MAX_SIZE is 3", [("db.py", "MAX_SIZE")]),
        ("the bug in db.py", [("db.py", None)]),
        ("We call do_it. In db.py it is slow", [("db.py", None)]),
        ("The Dockerfile reads .env", [("Dockerfile", None), (".env", None)]),
        ("[page](app/(shop)/[id]/page.tsx)", [("app/(shop)/[id]/page.tsx", None)]),
        ("Run `bin/deploy`", [("bin/deploy", None)]),
    ],
)
def test_mentions(text, expected):
    assert find_mentions(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Nothing here.",
        "https://example.com/src/a.py or github.com/a/b.py or example.com",
        "ann@example.pl",
        "v1.2.3, 3.11, 1.x, 1/2.5",
        "e.g. this, i.e. that and/or os.path at 9 a.m.",
        "/etc/app.conf ~/a.py",
        pytest.param("a/" * 100_000, id="long"),
    ],
)
def test_not_mentions(text):
    assert find_mentions(text) == []


@given(st.text(alphabet="ab./#:`()_ inpy\n"))
def test_files_come_from_the_text(text):
    assert all(file in text for file, _ in find_mentions(text))
