"""Whether a project still bears out a memory's evidence. What cannot be decided is passed over in silence."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from keepfs.code.paths import resolve_inside
from keepfs.evidence import values
from keepfs.evidence.source import IDENTIFIER, Source, is_aside, is_settings, literals, whole
from keepfs.evidence.terms import Term, Terms, stems
from keepfs.evidence.trees import WorkingTree
from keepfs.model.evidence import DEFINED, HERE, NAME, PATH, VALUE, WORD, Item
from keepfs.model.patterns import covers
from keepfs.model.record import Record
from keepfs.system.files import as_text

_LONGEST_VALUE = 40
_MOST_WATCHED = 300


class Loss(NamedTuple):
    """A piece of evidence that no longer holds."""

    item: Item
    sentence: str


class Inspection:
    """One look at one memory's evidence."""

    def __init__(self, record: Record, tree: WorkingTree, has_secret: Callable[[str], bool]) -> None:
        self._record = record
        self._tree = tree
        self._has_secret = has_secret
        self._holders: set[str] = set()
        self.has_searched = False
        """Whether the outcome rests on files other than those that the evidence names."""

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self._record.text)

    def loss(self, item: Item) -> Loss | None:
        check = {PATH: self._path, VALUE: self._value}.get(item.kind, self._name)
        sentence = check(item) if item.kind in (PATH, VALUE, NAME, WORD, HERE, DEFINED) else None
        return Loss(item, sentence) if sentence else None

    def new_home(self, item: Item) -> str | None:
        """The one other file that now defines a symbol."""
        homes = [s.path for s in self._search(item, item.term) if s.path != item.file and s.definitions(item.term)]
        return homes[0] if len(homes) == 1 else None

    def _search(self, item: Item, needle: str) -> list[Source]:
        """The files that have a word. What a test still says of the code's names proves nothing."""
        self.has_searched = True
        found = [each for each in self._tree.holding([needle]) if is_aside(item.file) or not is_aside(each.path)]
        self._holders.update(each.path for each in found)
        return found

    def searched_files(self) -> tuple[list[str], bool]:
        """The files and folders whose change could overturn a search, and whether that is all of them."""
        is_all = self._tree.listing.count("\n") <= _MOST_WATCHED
        paths = self._tree.listing.split("\n")[1:-1] if is_all else sorted(self._holders)[:_MOST_WATCHED]
        folders = {path[:at] for path in paths for at, char in enumerate(path) if char == "/"}
        return sorted({".", *paths, *folders}), is_all

    def _is_unreadable(self, file: str) -> bool:
        """Whether a file is there but has become too large or binary, or is none that evidence may name."""
        if not (path := resolve_inside(self._tree.root, file)):
            return True
        return not self._tree.source(file) and os.path.isfile(path) and os.path.getsize(path) > 0

    def _path(self, item: Item) -> str | None:
        if not resolve_inside(self._tree.root, item.file) or os.path.lexists(f"{self._tree.root}/{item.file}"):
            return None
        self.has_searched = True
        if self._tree.ending(item.term) and (item.term != item.file or "/" not in item.term):
            return None
        namesakes = self._tree.ending(item.term.rpartition("/")[2])
        return f"{item.file} is gone" + (f" (there is {namesakes[0]})" if len(namesakes) == 1 else "")

    def _name(self, item: Item) -> str | None:
        pattern = whole(item.term, any_case=item.kind == WORD)
        source = self._tree.source(item.file)
        if self._is_unreadable(item.file) or (source and _stands(item, source, pattern)):
            return None
        if item.kind in (HERE, DEFINED) and source:
            verb = "defined in" if pattern.search(source.text) and item.kind == DEFINED else "in"
            return f"`{item.term}` is no longer {verb} {item.place}"
        parts = self._record.applies_to if item.kind == WORD else ()
        for other in self._search(item, item.term):
            if parts and "/" in other.path and not covers(parts, other.path):
                continue  # another package may well go on using the tool
            lines = (other.lines[number] for number in other.having(pattern))
            if any(not item.key or whole(item.key).search(line) for line in lines):
                return None
        return None if self._tree.is_partial else f"`{item.term}` is gone from {item.file}"

    def _value(self, item: Item) -> str | None:
        is_number = item.term[0].isdigit()
        source = self._tree.source(item.file)
        if self._is_unreadable(item.file):
            return None
        scope = source.block(item.symbol) if source and item.symbol else None
        lines = values.lines_by(source, item.key, scope) if source else []
        term = next((n for n in self._terms.numbers if item.term in n.forms), Term(item.term, 0, forms=(item.term,)))

        def is_held(value: str) -> bool:
            return any(values.is_same(form, value, item.file) for form in term.forms)

        if source and (alike := values.same_shape(source, lines, item.shape, numbers=is_number)):
            now = (each for value, _ in alike for each in self._meanings(item, source, value))
            return None if any(map(is_held, now)) else self._other_value(item, source, alike)
        if not lines and len(stems(item.key)) > 1:  # the setting has moved, and may have changed on the way
            for other in self._search(item, item.key):
                if alike := values.same_shape(other, other.having(whole(item.key)), item.shape, numbers=is_number):
                    return None if any(is_held(value) for value, _ in alike) else self._other_value(item, other, alike)
        if not is_number:
            return None
        found = [(each.value, n) for n in lines for each in literals(source.lines[n], numbers=True)] if source else []
        used = [source.lines[number] for number in (*lines, *(scope or ()))] if source else []
        if any(is_held(value) for value, _ in found) or self._has_moved(item, term, used):
            return None
        if source and found and item.key and set(stems(item.key)) & self._terms.places.keys():
            return self._other_value(item, source, found if len(lines) == 1 else [])
        # A digit can be spelled in too many ways for its absence to mean anything.
        return None if self._tree.is_partial or len(item.term) == 1 else f"{item.term} is no longer in {item.place}"

    def _meanings(self, item: Item, source: Source, value: str) -> Iterator[str]:
        """A value, and then what it is set to if it is the name of a constant."""
        yield value
        name = value.rpartition(".")[2]
        if IDENTIFIER.fullmatch(name) and name.lower() not in ("true", "false") and not is_settings(source.path):
            for home in [source] if source.definitions(name) else self._search(item, name):
                for number in home.definitions(name):
                    yield from (each.value for each in literals(home.lines[number], numbers=False))

    def _has_moved(self, item: Item, term: Term, used: list[str]) -> bool:
        """Whether the value stands elsewhere: under a name that its old place uses, or with words that it had."""
        names = {name for line in used for name in IDENTIFIER.findall(line)}
        words = set(stems(item.key)) - self._terms.units
        for form in term.forms:
            for source in self._search(item, form[:3] if len(form) > 3 and "." not in form else form):
                lines = source.having(re.compile("_?".join(map(re.escape, form))))
                for match in values.matches(self._terms, term, source, lines):
                    on_line = IDENTIFIER.findall(source.lines[match.line])
                    is_used = any(name in names and match.line in source.definitions(name) for name in on_line)
                    is_keyed = bool(words) and words <= {stem for name in on_line for stem in stems(name)}
                    is_near = source.path == item.file and (match.score or (len(form) > 1 and not used))
                    if is_used or is_keyed or is_near or (match.score >= 2 and match.coverage >= 0.5):
                        return True
        return False

    def _other_value(self, item: Item, source: Source, found: list[tuple[str, int]]) -> str:
        is_telling = set(stems(item.key)) & self._terms.places.keys() or item.key.isupper() or "_" in item.key
        subject = f"in {source.path}, `{item.key}`" if is_telling else f"a value in {item.place}"
        if len({value for value, _ in found}) == 1:
            new, number = found[0]
            is_open = not self._has_secret(source.lines[number]) and self._tree.may_quote(source.path)
            if is_open and len(new) <= _LONGEST_VALUE:
                return f"{subject} was {item.term} and is {new}"
        return f"{subject} is no longer {item.term}"


def stands_in(item: Item, name: str, data: bytes) -> bool:
    """Whether one version of the evidence's file bears it out, which is how the commit that changed it is found."""
    if item.kind == PATH:
        return f"/{name}".endswith(f"/{item.file}")
    source = Source(name, as_text(data).replace("\r\n", "\n"))
    if item.kind != VALUE:
        return _stands(item, source, whole(item.term, any_case=item.kind == WORD))
    lines = values.lines_by(source, item.key, source.block(item.symbol) if item.symbol else None)
    is_number = item.term[0].isdigit()
    found = [value for value, _ in values.same_shape(source, lines, item.shape, numbers=is_number)]
    found = found or [each.value for n in lines for each in literals(source.lines[n], numbers=is_number)]
    return any(values.is_same(item.term, value, name) for value in found)


def _stands(item: Item, source: Source, pattern: re.Pattern[str]) -> bool:
    """Whether a name is still in its file as it was."""
    if item.kind == DEFINED:
        return bool(source.definitions(item.term))
    scope = source.block(item.symbol) if item.symbol else None
    return any(scope is None or number in scope for number in source.having(pattern))
