"""Whatever the docs point at exists: pages, headings and source files."""

import re

import pytest
from docs.examples import PAGES
from support import PROJECT

_FOLDERS = ("src/keepfs", "tests", "scripts", "benchmarks", "examples", ".ci")
_PACKAGE = PROJECT / "src/keepfs"


def missing_files(markdown):
    """The source files that a text names in code font, and that do not exist.

    A path is from the clone's root or from the package. A bare `name.py` may be anywhere in the clone's code.
    """
    packages = [path.parent.name for path in _PACKAGE.glob("*/__init__.py")]
    missing = []
    for name in re.findall(r"`([\w./-]+)[` ]", re.sub(r"(?s)```.*?```", "", markdown)):
        if name.startswith(tuple(f"{folder}/" for folder in _FOLDERS)):
            exists = (PROJECT / name).exists()
        elif name.endswith(".py") and name.partition("/")[0] in packages:
            exists = (_PACKAGE / name).exists()
        elif name.endswith(".py") and "/" not in name:
            exists = (PROJECT / name).exists() or any(any((PROJECT / folder).rglob(name)) for folder in _FOLDERS)
        else:
            continue
        if not exists:
            missing.append(name)
    return missing


def anchors_in(markdown):
    """The `#fragment` of each heading, as GitHub makes it."""
    headings = re.findall(r"(?m)^#+ (.*)", markdown)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_source_file_that_is_named_exists(page):
    assert missing_files(PAGES[page].read_text(encoding="utf-8")) == []


def test_a_missing_source_file_is_caught():
    text = "`memory/facade.py`, `memory/gone.py`, `gone.py`, `benchmarks/gone --fast` and the reader's `src/auth.py`"
    assert missing_files(text) == ["memory/gone.py", "gone.py", "benchmarks/gone"]


def test_every_link_leads_somewhere():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / target if target else page
            text = linked.read_text(encoding="utf-8", errors="replace")
            assert anchor in {"", *anchors_in(text)}, (page.name, target, anchor)
