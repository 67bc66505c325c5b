"""The fenced blocks of the manual, and the `keepfs` commands in them.

A block of `sh` or `python` is run, unless the line before it is `<!-- not run: REASON -->`.
"""

import re
import shlex
from typing import NamedTuple

from markdown_it import MarkdownIt
from support import PROJECT

PAGES = {path.name: path for path in (PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md")))}
LANGUAGES = {"sh": "sh", "bash": "sh", "shell": "sh", "python": "python", "py": "python"}
_MARK = re.compile(r"<!-- not run: (\S.*?) -->\s*")
_CALLS_KEEPFS = re.compile(r"(^|[|&;(]|^\w+=.*)\s*(sudo )?keepfs ")
_BEFORE_A_COMMAND = re.compile(r"\w+=.*|sudo")


class Block(NamedTuple):
    place: str
    """The page and the line."""
    language: str
    code: str
    excuse: str | None
    """The reason in its `not run` comment, if it has one."""

    @property
    def is_run(self):
        return self.language in ("sh", "python") and not self.excuse


def blocks_of(text, page):
    tokens = MarkdownIt().parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence":
            mark = before and before.type == "html_block" and _MARK.fullmatch(before.content)
            language = LANGUAGES.get(token.info, token.info)
            yield Block(f"{page}:{token.map[0] + 1}", language, token.content, mark[1] if mark else None)


def blocks(page):
    return list(blocks_of(PAGES[page].read_text(encoding="utf-8"), page))


def commands(block):
    """The arguments of each `keepfs` command, also inside a pipeline or a `$(...)`."""
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    elif block.language not in ("sh", "text", ""):
        lines = [line for line in lines if re.match(r"\s*keepfs [-a-z]", line)]
    for line in lines:
        if _CALLS_KEEPFS.search(line.strip()):
            yield from _commands_in(line)


def _commands_in(line):
    """Splits a line as a shell would, after dropping its comment and the number in a redirection such as `2>`."""
    for inner in re.findall(r'"\$\((keepfs [^)]*)\)"', line):
        yield from _commands_in(inner)
    lexer = shlex.shlex(re.sub(r"\s+# .*| \d(?=>)", "", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    words = []
    for word in (*lexer, ";"):
        if word and set(word) <= set(lexer.punctuation_chars):
            if words[:1] == ["keepfs"]:
                yield words[1:]
            words = []
        elif words or not _BEFORE_A_COMMAND.fullmatch(word):
            words.append(word)
