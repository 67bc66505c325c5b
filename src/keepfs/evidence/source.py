"""Read a file of any language by its layout: without comments, as definitions and as literals.

No grammar is needed, so a Makefile, a manifest and a language that keepfs cannot parse all give evidence alike.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

_LONGEST_LINE = 400
_PROSE = re.compile(
    r"\.(?:md|mdx|markdown|rst|rdoc|adoc|txt|[1-9]|svg|csv|po|map|snap|min\.js|lock|sum|ipynb)$|[-.]lock\.\w+$"
    r"|(?:^|/)(?:docs?|man|vendor|node_modules|third_party)/|(?:^|/)(?:README|CHANGE|LICEN[CS]E|AUTHORS|NEWS)[^/]*$"
)
_ASIDE = re.compile(
    r"(?:^|[/_.-])(?:tests?|specs?|testdata|fixtures?|examples?|samples?|benchmarks?)[/_.-]|[a-z](?:Tests?|Spec)\.\w+$"
)
MANIFEST = re.compile(
    r"(?:^|/)(?:package\.json|composer\.json|deno\.json|pyproject\.toml|setup\.(?:py|cfg)|requirements[^/]*\.(?:txt|in)"
    r"|Cargo\.toml|go\.mod|pom\.xml|build\.(?:gradle(?:\.kts)?|sbt)|libs\.versions\.toml|mix\.exs|pubspec\.yaml"
    r"|Package\.swift|CMakeLists\.txt|(?:Gem|Pip|Pod|Docker)file|[^/]+\.(?:gemspec|csproj|cabal)"
    r"|\.pre-commit-config\.yaml|(?:docker-)?compose\.ya?ml)$"
)
_SETTINGS = re.compile(r"\.(?:json|toml|ya?ml|xml|ini|cfg|conf|properties|mk)$|(?:^|/)(?:\w*file|\.[\w-]+)$")
_SECRET_FILE = re.compile(r"(?:^|/)(?:[^/]*\.env(?:rc|\.[^/]*)?|\.(?:npm|pypi|net)rc|[^/]*\.(?:pem|key))$")

_STRING = r""""(?>[^"\\\n]|\\.)*+"|'(?>[^'\\\n]|\\.)*+'"""
_SLASHES = r"(?<![:\\])//[^\n]*|(?<![\w*/])/\*.*?\*/"
_HASH = r"(?<!\S)\#[^\n]*"
_COMMENTS = {
    "c h cc cpp cxx hpp hh m mm cs java kt kts scala groovy gradle go mod rs swift dart zig proto sol css scss "
    "js jsx mjs cjs ts tsx mts cts vue svelte json jsonc": _SLASHES,
    "php": rf"{_SLASHES}|(?<!\S)\#(?!\[)[^\n]*",
    "py pyi": rf'''{_HASH}|(?<=\n)[ \t]*r?""".*?"""|\A""".*?"""''',
    "xml html csproj props": r"<!--.*?-->",
    "sql lua hs": r"--[^\n]*",
}
_COMMENT_BY_SUFFIX = {suffix: pattern for suffixes, pattern in _COMMENTS.items() for suffix in suffixes.split()}

_KEYWORDS = (
    "def|class|function|func|fn|fun|struct|enum|trait|interface|type|module|object|record|define|const|let|va[rl]"
)
_DECLARED = re.compile(rf"\b(?:{_KEYWORDS})\s+(?:\([^)]*\)\s*|self\.|mut\s+|[&*$])?$")
_BEFORE_A_NAME = re.compile(r"\s*(?!return\b|new\b|await\b|if\b|else\b|throw\b)[\w\s<>\[\]*&:$.\"'@?-]*")
_ASSIGNED = re.compile(r"""["']?\s*(?::[^:=(]*)?=(?![=~])|["']?\s*:(?!:)""")
_NUMBER = re.compile(r"(?<![\w.])v?(\d[\d_]*(?:\.\d+)*)")
_WORD = re.compile(
    r"""["'>]([A-Za-z][\w./:+-]{0,39})["'<]|\b([Tt]rue|[Ff]alse)\b|[:=]\s*([A-Za-z][\w./+-]{0,39})\s*$"""
)
IDENTIFIER = re.compile(r"[A-Za-z_]\w*(?:-[A-Za-z]\w*)*", re.ASCII)


def is_prose(path: str) -> bool:
    """Whether a file is documentation, generated or borrowed, and so does not say how the project works."""
    return bool(_PROSE.search(path)) and not MANIFEST.search(path)


def is_aside(path: str) -> bool:
    """Whether a file is a test or an example, whose names and values are its own."""
    return bool(_ASIDE.search(path))


def is_settings(path: str) -> bool:
    return bool(_SETTINGS.search(path) or MANIFEST.search(path))


def may_hold_secrets(path: str) -> bool:
    return bool(_SECRET_FILE.search(path))


class Literal(NamedTuple):
    value: str
    start: int
    end: int


def literals(line: str, *, numbers: bool) -> list[Literal]:
    """The numbers on a line, or its short strings, booleans and bare values."""
    found = (_NUMBER if numbers else _WORD).finditer(line)
    spans = (match.span(match.lastindex or 0) for match in found)
    return [Literal(line[a:b].replace("_", "") if numbers else line[a:b], a, b) for a, b in spans]


def shape(line: str, literal: Literal) -> str:
    """A checksum of a line without one literal. Spacing, the kind of quotes and closing marks do not count."""
    rest = re.sub(r"""[\s"',;]""", "", f"{line[: literal.start]}\0{line[literal.end :]}")
    return f"{zlib.crc32(rest.encode()) & 0xFFFFF:05x}"


def outside_strings(line: str) -> str:
    return re.sub(_STRING, lambda match: " " * len(match[0]), line)


@lru_cache(maxsize=512)
def whole(term: str, *, any_case: bool = False) -> re.Pattern[str]:
    """Matches a term that is not a part of a longer name."""
    edge = r"[\w-]" if any_case or "-" in term else r"\w"
    spelled = re.escape(term)
    before = rf"(?<!{edge}{spelled})"  # after the term, so that the search can skip ahead to it
    return re.compile(spelled + before + (f"(?!{edge})" if term[-1] != "/" else ""), re.IGNORECASE * any_case)


class Source:
    def __init__(self, path: str, raw: str) -> None:
        self.path = path
        self.raw = raw

    @cached_property
    def text(self) -> str:
        """The file without its comments. Its lines keep their numbers."""
        if is_prose(self.path):
            return self.raw
        comment = _COMMENT_BY_SUFFIX.get(self.path.rpartition(".")[2], _HASH)
        pattern = re.compile(f"({comment})|{_STRING}", re.DOTALL)
        return pattern.sub(lambda match: "\n" * match[1].count("\n") if match[1] else match[0], self.raw)

    @cached_property
    def lines(self) -> list[str]:
        return [line[:_LONGEST_LINE] for line in self.text.split("\n")]

    def having(self, pattern: re.Pattern[str]) -> Iterator[int]:
        """The numbers of the lines in which a pattern is found."""
        number = position = 0
        while match := pattern.search(self.text, position):
            number += self.text.count("\n", position, match.start())
            yield number
            if (position := self.text.find("\n", match.start()) + 1) == 0:
                return
            number += 1

    def definitions(self, name: str, within: Sequence[int] | None = None) -> list[int]:
        """The lines that define a name: with a keyword, or else as a function, a variable or a key."""
        declared, others = [], []
        for number in self.having(whole(name)):
            line = self.lines[number]
            if (within is not None and number not in within) or not (match := whole(name).search(line)):
                continue
            before, after = line[: match.start()], line[match.end() :]
            before = re.sub(r"<.*>", "", before)  # the commas of a generic type do not make a list
            if _DECLARED.search(before):
                declared.append(number)
            elif _BEFORE_A_NAME.fullmatch(before) and (_ASSIGNED.match(after) or _is_signature(before, after)):
                others.append(number)
        return declared or others

    def block(self, symbol: str) -> list[int] | None:
        """The lines of `name` or `Outer.name`. None if no definition of it is seen."""
        *outer, name = re.findall(r"[^\s.()*]+", symbol.replace("::", ".")) or [symbol]
        within = self.block(outer[-1]) if outer else None
        starts = (within and self.definitions(name, within)) or self.definitions(name)
        least = min((_indent(self.lines[start]) for start in starts), default=0)
        return [n for start in starts if _indent(self.lines[start]) == least for n in self._body(start)] or None

    def _body(self, start: int) -> range:
        """A line, and those after it that are indented further or only go on with its brackets."""
        depth = _indent(self.lines[start])
        for number in range(start + 1, len(self.lines)):
            line = self.lines[number]
            if line.strip() and _indent(line) <= depth and not line.lstrip().startswith((")", "{", "]", "}", "#")):
                return range(start, number)
        return range(start, len(self.lines))


def _is_signature(before: str, after: str) -> bool:
    has_type = before[-1:] in (" ", "*", "&", ":") and bool(before.strip())
    return after.lstrip().startswith("(") and not after.rstrip().endswith(";") and (has_type or after.endswith("{"))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
