"""The rule of the promise: a name is promised if one page of the user docs shows it, and what it belongs to.

To be shown is to stand in code font, or anywhere in the CLI reference, whose tables give values in plain type.
"""

import re
from functools import cache

from markdown_it import MarkdownIt
from support import PROJECT

_FOR_CONTRIBUTORS = ("architecture.md", "contributing.md")
_PLACEHOLDER = re.compile(r"\{\w+\}")


def page_shows(*names):
    """Whether one page shows all of these names."""
    return any(_shows(code, names) for code in _pages())


def shows_json_key(command, key):
    """Whether a paragraph or table row shows the key beside `--json`, in a section that shows the command.

    It is stricter than `page_shows` because a key is often a common word, such as `id`.
    """
    sections = (section for path in _paths() for section in _sections(path))
    return any(
        _shows("\n".join(passages + examples), [command]) and any(_shows(one, ["--json", key]) for one in passages)
        for passages, examples in sections
    )


def _shows(code, names):
    return all(_pattern(name).search(code) for name in names)


@cache
def _pattern(name):
    """Matches a name, but not as a part of a longer one. Where a route has `{agent_id}`, the docs have `ID`."""
    literal = r"[A-Z]+".join(map(re.escape, _PLACEHOLDER.split(name)))
    return re.compile(rf"(?<![\w-]){literal}(?![\w/-])")


def _paths():
    return [path for path in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")) if path.name not in _FOR_CONTRIBUTORS]


@cache
def _pages():
    """What each page shows, as one text."""
    pages = [(PROJECT / "docs/cli.md").read_text(encoding="utf-8")]
    for path in _paths():
        pages.append("\n".join(code for passages, examples in _sections(path) for code in passages + examples))
    return pages


@cache
def _sections(path):
    """For each heading of a page, two lists: the code in each paragraph or table row, and the fenced examples."""
    sections = [({}, [])]
    for token in MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8")):
        passages, examples = sections[-1]
        if token.type == "heading_open":
            sections.append(({}, []))
        elif token.type == "fence":
            examples.append(token.content)
        elif token.type == "inline":
            line = token.map[0]  # the same for all cells of a row
            passages.setdefault(line, []).extend(one.content for one in token.children if one.type == "code_inline")
    return [(["\n".join(spans) for spans in passages.values()], examples) for passages, examples in sections]
