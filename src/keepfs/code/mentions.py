"""Files and symbols that a text seems to name, judged by their shape alone."""

from __future__ import annotations

import re

_MAX_WORD_LENGTH = 400

# Patterns stay strings until a text needs them: compiling is most of what an import would cost.
_HINT = r"[./][^\W\d]|file\b"
_FILE = r"(?:\./)?((?>[\w.@+()\[\]-]++/)*+[\w.@+\[\]-]++)"
_NAME = r"(?!\d)[\w$]++(?>(?:\.|::)#?[\w$]++)*+"
# What may follow a file: line numbers, a symbol (the group) or a heading.
_PLACE = rf"(?:#L\d[\dLC-]*|(?::\d[\d-]*)+|(?:#|::?)({_NAME})(?:\(.*)?|#[\w-]*)?"
_OPENERS = "\"'`([{<*“‘"
_CLOSERS = "\"'`)]}>*”’.,;:!?"


def _words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# Without a folder, only its suffix tells `auth.py` from `os.path` and `example.com`.
_SUFFIXES = _words(
    "py pyi pyw pyx ipynb js jsx mjs cjs ts tsx mts cts vue svelte astro go mod sum rs java kt kts scala"
    " groovy gradle c h cc cpp cxx hpp hh cs csproj sln fs swift m mm rb rake php pl pm lua r jl dart ex exs"
    " erl hs ml clj zig nim sol sh bash zsh fish ps1 bat sql prisma proto graphql gql tf tfvars hcl nix"
    " cmake mk bzl html css scss sass less xml json jsonc jsonl yaml yml toml ini cfg conf env properties"
    " lock md mdx rst txt csv"
)
_FILE_NAMES = _words(
    "Dockerfile Containerfile Makefile Justfile justfile Gemfile Rakefile Procfile Jenkinsfile Vagrantfile"
    " Pipfile Caddyfile Brewfile Podfile"
)
_DOMAINS = _words("com org net io dev edu gov ai co app")
_PLACE_WORDS = _words("in from of at inside within")
_FILLERS = _words(
    "the file module is are was defined declared implemented located found lives live function functions"
    " method methods class classes constant variable type struct interface enum trait field helper hook"
    " component and"
)
_MAX_WORDS_BEFORE = 10


def find_mentions(text: str) -> list[tuple[str, str | None]]:
    """Candidate (file, symbol) anchors, each once, in the text's order. Whether they exist is not checked."""
    if not re.search(_HINT, text):
        return []
    words = text.replace("](", "] (").split()
    found: list[tuple[str, str | None]] = []
    for position, word in enumerate(words):
        if not ("." in word or "/" in word or "file" in word) or not (place := _place(word)):
            continue
        file, symbol = place
        symbols = [symbol] if symbol else _symbols_around(words, position)
        found += [(file, name) for name in symbols] or [(file, None)]
    return list(dict.fromkeys(found))


def _place(word: str) -> tuple[str, str | None] | None:
    """The file that a word names and the symbol after it, as in `auth.py:login`, or None if it names no file."""
    if len(word) > _MAX_WORD_LENGTH:
        return None
    bare = word.lstrip(_OPENERS + "@").rstrip(_CLOSERS).removesuffix("'s").removesuffix("’s").rstrip("`")
    match = re.fullmatch(_FILE + _PLACE, bare)
    return (match[1], match[2]) if match and _is_file(match[1], marked="`" in word or "./" in word) else None


def _is_file(path: str, *, marked: bool) -> bool:
    """Whether the path looks like a file's. `marked` means that it was in backticks or had `./` in it."""
    first, slash, _ = path.partition("/")
    if "@" in first or (slash and first.find(".") > 0 and first.rpartition(".")[2] in _DOMAINS):
        return False
    name = path.rpartition("/")[2]
    _, dot, suffix = name.rpartition(".")
    if name.partition(".")[0] in _FILE_NAMES:
        return True
    if not dot:
        return bool(slash) and marked
    if name.startswith("."):
        return name[1:2].islower()
    return suffix[:1].isalpha() if slash else suffix.lower() in _SUFFIXES and name.lower() not in ("a.m", "p.m")


def _symbols_around(words: list[str], position: int) -> list[str]:
    """The symbols that the text places in the file at `position`: "auth.py's `login`", "`login` in auth.py"."""
    if words[position].endswith(("'s", "’s")):
        return [name for word in words[position + 1 : position + 2] if (name := _symbol(word))]
    symbols: list[str] = []
    is_linked = words[position].startswith("(")
    for word in reversed(words[max(0, position - _MAX_WORDS_BEFORE) : position]):
        if word.lower().lstrip("(") in _PLACE_WORDS and not symbols:
            is_linked = True
        elif is_linked and not word.endswith((".", ";", ":")) and (name := _symbol(word)):
            symbols.insert(0, name)
        elif word not in _FILLERS:
            break
    return symbols


def _symbol(word: str) -> str | None:
    """The name in a word that is written like code, or None."""
    if len(word) > _MAX_WORD_LENGTH or _place(word):
        return None
    name, call, _ = word.lstrip(_OPENERS).rstrip(_CLOSERS).partition("(")
    if not re.fullmatch(_NAME, name):
        return None
    is_code = call or "`" in word or re.search(r"_|::|[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}|\w\w\.\w\w", name)
    return name if is_code else None
