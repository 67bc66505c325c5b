"""The lists of `grammar.txt`, and how a memory's text falls into clauses, words and code."""

from __future__ import annotations

import re
from functools import lru_cache

from keepfs.model.value import Value
from keepfs.text.english import STOP_WORDS, TELLTALES
from keepfs.text.words import read_word_lists, unaccented

MOST_CHARS = 4000
"""Of a memory's text. What stands further on is not read."""

_LISTS = {name: frozenset(words.split()) for name, words in read_word_lists(__file__, "grammar.txt").items()}
HARMS, CONDITIONS, TURNS = _LISTS["harms"], _LISTS["conditions"], _LISTS["turns"]
RUNNING, EDITING = _LISTS["running"], _LISTS["editing"]
COMMONPLACE, TROUBLE, PARTICLES = _LISTS["commonplace"], _LISTS["trouble"], _LISTS["particles"]
PROSE = STOP_WORDS | HARMS | TURNS | RUNNING | _LISTS["adverbs"]

# From U+0E00 on come the scripts that have no spaces, where a command may touch the words around it.
_TOKEN = r"""(?x)
    ```[^\n`]*\n(?P<block>[^`]*)``` | `+(?P<code>[^`\n]+)`+
    | (?<!\w)["“„«「'‘](?P<quoted>[^"”“»」'’\n`]+)["”“»」'’](?![A-Za-z])
    | (?P<end>[.!?;]+(?=[\s*_)]|$)|[。！？；]|\n\s*\n) | (?P<item>\n\s*(?:[-*+]|\d+[.)])\s)
    | (?P<pause>[,:](?=[\s*]|$)|[，、：()（）—–→]|\s--?>?\s|\n(?=[A-Z`]))
    | (?P<word>(?:[^\s`,;:!?.()"\u0e00-\U0010ffff]|[.,:!?](?![\s*)"]|$)|(?<=\s)\.|(?<=\w)’)+
    |[^\s\x00-\x7f。！？；，、：（）「」]+)
"""


class Token(Value):
    text: str
    is_code: bool = False
    """Whether it is a span in backticks or quotes, and not a word."""
    word: str = ""
    """In lower case and without accents. Empty for code."""
    negates: bool = False
    is_listed_as_bad: bool = False
    """Whether it is code that opens an item of a list, under a heading such as "Forbidden"."""


class Clause(Value):
    tokens: tuple[Token, ...]
    continues: bool
    """Whether only a comma, a colon or a list's bullet stands between it and the clause before."""


class Text(Value):
    clauses: tuple[Clause, ...]
    is_english: bool


@lru_cache(2048)
def read(text: str) -> Text:
    clauses: list[Clause] = []
    tokens: list[Token] = []
    continues = False
    for found in re.finditer(_TOKEN, text[:MOST_CHARS]):
        kind = found.lastgroup or ""
        piece = found[kind]
        if kind == "code" and not tokens and _is_under_a_ban(text[: found.start()]):
            tokens.append(Token(text=piece, is_code=True, is_listed_as_bad=True))
            continue
        if kind in ("block", "code", "quoted"):
            tokens += [Token(text=line.strip().removeprefix("$ "), is_code=True) for line in piece.splitlines()]
            continue
        piece = piece.replace("’", "'")
        piece = piece if "/" in piece or piece.startswith("*.") else piece.strip("*_")
        word = unaccented(piece).lower()
        if kind == "word" and word not in _LISTS["joints"]:
            tokens += [Token(text=piece, word=word, negates=_negates(piece, word))] if piece else []
        elif tokens:
            clauses.append(Clause(tokens=tuple(tokens), continues=continues))
            tokens, continues = [], kind in ("pause", "item")
        elif kind == "word":
            continues = False
    clauses += [Clause(tokens=tuple(tokens), continues=continues)] if tokens else []
    words = [token.word for clause in clauses for token in clause.tokens]
    english = (TELLTALES, RUNNING - {"via"}, EDITING, HARMS, ("never", "always", "not", "avoid", "is"))
    is_english = any(word in known for word in words for known in english)
    # These are words of other languages too, and so count only where nothing else shows one.
    is_foreign = re.search(r"[^\W\x00-\x7f]", text) or not PARTICLES.isdisjoint(set(words) - {"in", "no"})
    is_plain = not (is_foreign or {"to", "for", "or"}.isdisjoint(words))
    return Text(clauses=tuple(clauses), is_english=is_english or is_plain)


def _is_under_a_ban(before: str) -> bool:
    """Whether a text ends in a list's bullet, and its last heading has a negation."""
    headings = re.findall(r"(?m)^#+ (.*)", before) if before.endswith(("- ", "* ")) else []
    pieces = headings[-1].rpartition(" > ")[2].split() if headings else []
    return any(_negates(piece, piece.strip("*:").lower()) for piece in pieces)


def _negates(piece: str, word: str) -> bool:
    if word in _LISTS["negations"] or word.startswith("n'"):
        return True
    return not piece.isascii() and any(part in piece for part in _LISTS["negating parts"])
