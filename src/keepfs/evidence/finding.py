"""Find where a project bears out what a memory says."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from keepfs.evidence import values
from keepfs.evidence.source import MANIFEST, Source, is_aside, is_prose, is_settings, literals, shape, whole
from keepfs.evidence.terms import Term, Terms, stems
from keepfs.evidence.trees import Tree
from keepfs.model.evidence import DEFINED, HERE, NAME, PATH, UNIQUE, VALUE, WORD, Item, read
from keepfs.model.patterns import covers
from keepfs.model.record import Anchor, Record

MOST_ITEMS = 12
_MOST_TERMS = 12  # of each kind
_MOST_FILES = 30  # that are read closely for one term
_SHORT_LINES = 60  # a block that is longer says no more about a number in it than a file does
_TASK_FILES = re.compile(r"(?i)\w*file|package\.json|composer\.json|tox\.ini|Taskfile\.ya?ml")
_NO_NEWS = ("version", "true", "false")
_QUALIFIER = r"::|->|[.#\\]"


class _Scope(NamedTuple):
    """A file or a symbol that the memory is about."""

    source: Source
    symbol: str = ""
    lines: Sequence[int] | None = None
    is_named: bool = False
    """The text itself names the file, and so is wrong once what it tells of is elsewhere."""
    is_task: bool = False

    def having(self, pattern: re.Pattern[str]) -> list[int]:
        return [number for number in self.source.having(pattern) if self.lines is None or number in self.lines]

    @property
    def is_short(self) -> bool:
        return len(self.source.lines if self.lines is None else self.lines) <= _SHORT_LINES


def find(
    record: Record, anchors: Sequence[Anchor], tree: Tree, *, only_anchors: bool, has_secret: Callable[[str], bool]
) -> list[Item]:
    """The evidence for a memory. With `only_anchors`, none is taken from the rest of the project."""
    found = _Search(record, anchors, tree, only_anchors, has_secret).items()
    storable = (item for item in dict.fromkeys(found) if read([str(item)]) == [item] and str(item).isprintable())
    return list(islice((item for item in storable if not has_secret(str(item))), MOST_ITEMS))


def names_code(text: str) -> bool:
    terms = Terms(text)
    return bool(terms.names) or any(map(_may_be_path, terms.words))


def _may_be_path(word: Term) -> bool:
    return "." in word.text or "/" in word.text or word.text[1:].endswith("file")


class _Search:
    def __init__(
        self,
        record: Record,
        anchors: Sequence[Anchor],
        tree: Tree,
        only_anchors: bool,
        has_secret: Callable[[str], bool],
    ) -> None:
        self._terms = terms = Terms(record.text)
        self._parts = record.applies_to
        self._anchors = anchors
        self._tree = tree
        self._only_anchors = only_anchors
        self._has_secret = has_secret
        self._scopes: list[_Scope] = []
        self._done: set[str] = set()
        self._clauses: set[tuple[str, int]] = set()
        """Each file that the text names, with the clause that does."""
        self._hints = [stem for stem in terms.places if len(stem) > 3][:_MOST_TERMS]

    def items(self) -> Iterator[Item]:
        # Each step adds to the scopes in which the later ones look.
        paths = list(self._paths())
        self._enter_files({item.file for item in paths})
        names = [*self._tasks(), *self._names()]
        yield from self._numbers()
        yield from paths
        yield from names
        yield from self._unique_symbols()
        yield from self._words()

    def _holding(self, *needles: str) -> Iterator[Source]:
        holders = () if self._only_anchors else self._tree.holding(needles, self._hints)
        return islice((source for source in holders if self._is_its_part(source.path)), _MOST_FILES)

    def _is_its_part(self, path: str) -> bool:
        """A rule for one package takes no evidence from another."""
        return not self._parts or "/" not in path or covers(self._parts, path)

    def _paths(self) -> Iterator[Item]:
        for word in [word for word in self._terms.words if _may_be_path(word)][: 2 * _MOST_TERMS]:
            path = word.text.removeprefix("./").removeprefix("@").rstrip("/")
            anchored = [a.file for a in self._anchors if f"/{a.file}".endswith(f"/{path}")]
            found = anchored or ([] if self._only_anchors else self._tree.ending(path))
            found = [each for each in found if self._parts and covers(self._parts, each)] or found
            # A test may have an `app.py` of its own, but a text that names only `app.py` is not about that.
            if found := [each for each in found if anchored or "/" in path or each == path or not is_aside(each)]:
                self._done.add(word.text)
                if not word.is_denied and (len(found) == 1 or found[0] == path or anchored):
                    self._clauses.add((found[0], word.clause))
                    yield Item(PATH, path, found[0])

    def _enter_files(self, named: set[str]) -> None:
        for anchor in self._anchors:
            is_named = anchor.file in named
            is_document = is_named and is_prose(anchor.file) and not anchor.symbol  # `doc/` may be a package
            if (source := self._tree.source(anchor.file)) and not is_document:
                lines = source.block(anchor.symbol) if anchor.symbol else None
                self._scopes.append(_Scope(source, anchor.symbol or "" if lines else "", lines, is_named))
        for path in sorted(named):
            if not is_prose(path) and (source := self._tree.source(path)):
                self._scopes.append(_Scope(source, is_named=True))

    def _tasks(self) -> Iterator[Item]:
        """The targets of `make`, the scripts of a package, and the like."""
        for word in self._terms.words:
            if not word.is_target or word.is_denied or self._only_anchors:
                continue
            for source in filter(None, map(self._tree.source, filter(_TASK_FILES.fullmatch, self._tree.top()))):
                if lines := source.block(word.text):
                    self._done.add(word.text)
                    self._scopes.append(_Scope(source, word.text, lines, is_task=True))
                    yield Item(DEFINED, word.text, source.path)
                    break

    def _names(self) -> Iterator[Item]:
        for word in self._terms.names[:_MOST_TERMS]:
            if word.text not in self._done and len(word.text) > 2 and (item := self._name(word)):
                self._done.add(word.text)
                yield item
                yield from self._switch(item)

    def _name(self, word: Term) -> Item | None:
        """Where a name stands: in a file that the memory is about, else where it is defined, else where it is used."""
        *outer, last = re.split(_QUALIFIER, word.text.lstrip("$") if word.text.count("$") == 1 else word.text)
        spellings = [word.text] if "/" in word.text or not last else list(dict.fromkeys([last, word.text]))
        for scope in self._scopes:
            for name in spellings:
                is_defined = bool(scope.source.definitions(name))
                if (is_defined or name == spellings[-1]) and (lines := scope.having(whole(name))):
                    return self._in_scope(scope, word, name, lines, is_defined)
        for name in spellings:
            holders = [source for source in self._holding(name) if whole(name).search(source.text)]
            # A test may define its own `Cache`, but that is not the one in `Tilt::Cache`.
            owners = (each for each in holders if not outer or outer[-1].lower() in f"{each.path}{each.text}".lower())
            own = [source for source in holders if not is_aside(source.path)]
            for source in owners:
                if (source in own or not own) and source.definitions(name) and not is_settings(source.path):
                    self._enter_definition(source, name)
                    return Item(NAME, name, source.path)
            # "GitHub" and "iPhone" are written like code, so a name that nothing defines must be more clearly one.
            if holders and name == spellings[-1] and (not name.isalpha() or len(stems(name)) > 2):
                return Item(NAME, name, holders[0].path)
        return None

    def _in_scope(self, scope: _Scope, word: Term, name: str, lines: list[int], is_defined: bool) -> Item:
        source = scope.source
        if is_defined:
            self._enter_definition(source, name)
        if scope.is_task:
            return Item(HERE, name, source.path, scope.symbol)
        if scope.is_named and (is_defined or (source.path, word.clause) in self._clauses):
            return Item(DEFINED if is_defined else HERE, name, source.path)
        # If the text joins two names and so does a line, the name has moved only where the two stand together.
        others = (re.split(_QUALIFIER, other.text)[-1] for other in self._terms.names)
        beside = (o for o in others if o and o not in name and all(whole(o).search(source.lines[n]) for n in lines))
        return Item(NAME, name, source.path, key="" if is_defined else next(beside, ""))

    def _enter_definition(self, source: Source, name: str) -> None:
        if lines := source.block(name):
            self._scopes.append(_Scope(source, name, lines))

    def _switch(self, item: Item) -> Iterator[Item]:
        """A named setting that is true or false. A text has too many ways to say which, but any flip concerns it."""
        if (source := self._tree.source(item.file)) and len(lines := source.definitions(item.term)) == 1:
            line = source.lines[lines[0]]
            for literal in literals(line, numbers=False):
                if literal.value.lower() in ("true", "false") and "(" not in line:
                    yield Item(VALUE, literal.value, item.file, key=item.term, shape=shape(line, literal))

    def _unique_symbols(self) -> Iterator[Item]:
        for scope in self._scopes:
            if scope.is_named or not any(scope.symbol == anchor.symbol for anchor in self._anchors):
                continue
            name = re.findall(r"\w+", scope.symbol)[-1]
            others = (each for each in self._holding(name) if each is not scope.source and not is_aside(each.path))
            if not (self._only_anchors or any(each.definitions(name) for each in others) or self._tree.is_partial):
                yield Item(UNIQUE, name, scope.source.path, scope.symbol)

    def _numbers(self) -> Iterator[Item]:
        for term in self._terms.numbers[:_MOST_TERMS]:
            if item := self._value_in_scopes(term) or self._value_anywhere(term):
                yield item

    def _value_in_scopes(self, term: Term) -> Item | None:
        best: tuple[float, _Scope, values.Match] | None = None
        for scope in self._scopes:
            found = list(values.matches(self._terms, term, scope.source, scope.having(_pattern(term))))
            for match in found:
                if term.forms:
                    is_telling = len(found) == 1 and (len(match.value) > 1 or scope.is_short)
                    is_meant = bool(match.coverage or is_telling or (scope.symbol and scope.is_short))
                else:
                    is_alone = scope.symbol and scope.is_short and len(found) == 1 and term.text not in self._done
                    is_meant = match.coverage >= 0.5 or bool(is_alone and match.key)
                score = match.score + match.coverage + bool(scope.symbol and scope.is_short)
                if is_meant and (not best or score > best[0]):
                    best = (score, scope, match)
        return self._value(best[1], best[2]) if best else None

    def _value_anywhere(self, term: Term) -> Item | None:
        """With nothing to say where, the line must have the value under a name that the text spells out."""
        terms = self._terms
        near = [
            s
            for s, places in terms.places.items()
            if s not in terms.units and any(abs(p - term.at) <= 4 for p in places)
        ]
        beside = re.compile("|".join(near) or "(?!)", re.IGNORECASE)
        best: tuple[float, Source, values.Match] | None = None
        for form in term.forms or (term.text,):
            holders = () if self._only_anchors else self._tree.lines_with(form, beside, self._hints)
            for source in islice((each for each in holders if self._is_its_part(each.path)), _MOST_FILES):
                for match in values.matches(terms, term, source, source.having(_pattern(term))):
                    in_path = sum(stem in terms.places for stem in stems(source.path.rpartition("/")[2]))
                    score = match.score + min(in_path, 1)
                    needed = 2 if self._is_called(term, match, source.path) else 3
                    rank = score + match.coverage + bool(MANIFEST.search(source.path))
                    if score >= needed and match.coverage >= 0.5 and (not best or rank > best[0]):
                        best = (rank, source, match)
        return self._value(_Scope(best[1]), best[2]) if best else None

    def _is_called(self, term: Term, match: values.Match, path: str) -> bool:
        """Whether one word is enough, as in "port 8080": it is the very word on the line, and the number is rare."""
        beside = {word.text.lower() for word in self._terms.words if -3 <= word.at - term.at < 2}
        key = match.key.lower()
        is_telling = len(match.value) > 2 or (is_settings(path) and match.value not in ("0", "1"))
        return bool(term.forms and is_telling and beside.intersection([key, *re.split("[-_]", key)]))

    def _value(self, scope: _Scope, match: values.Match) -> Item | None:
        source = scope.source
        line = source.lines[match.line]
        if self._has_secret(line):
            return None
        outline = shape(line, match.literal)
        lines = values.lines_by(source, match.key, scope.lines)
        alike = {value for value, _ in values.same_shape(source, lines, outline, numbers=match.value[0].isdigit())}
        return Item(VALUE, match.value, source.path, scope.symbol, match.key, outline if len(alike) == 1 else "")

    def _words(self) -> Iterator[Item]:
        """Plain words, which count only as a setting's value, a dependency, or a name in the memory's own code."""
        manifests = [] if self._only_anchors else self._tree.manifests(nested=bool(self._parts))
        manifests = sorted(filter(self._is_its_part, manifests), key=lambda path: bool(self._parts) and "/" not in path)
        for word in self._terms.words[: 4 * _MOST_TERMS]:
            if word.is_denied or word.is_target or len(word.text) < 3 or word.text.lower() in _NO_NEWS:
                continue
            item = self._value_in_scopes(word) or (self._value_anywhere(word) if word.is_predicate else None)
            if item and item.shape:
                yield item
            if word.text not in self._done and (
                item := self._word_in_scopes(word) or self._dependency(word, manifests)
            ):
                self._done.update({word.text, word.text.lower(), word.text.title()})
                yield item

    def _word_in_scopes(self, word: Term) -> Item | None:
        for scope in self._scopes:
            source = scope.source
            lines = scope.having(whole(word.text, any_case=True))
            if scope.is_task and lines:
                return Item(HERE, word.text, source.path, scope.symbol) if scope.having(whole(word.text)) else None
            if is_settings(source.path) and any(_lists(source.lines[n], word.text) for n in lines):
                is_here = scope.is_named and whole(word.text).search(source.text)
                return Item(HERE if is_here else WORD, word.text, source.path)
            if scope.symbol and scope.is_short and any(_uses(source.lines[n], word.text) for n in lines):
                return Item(WORD, word.text, source.path)
        return None

    def _dependency(self, word: Term, manifests: list[str]) -> Item | None:
        spelled = word.text.lower().encode()
        having = (path for path in manifests if spelled in (self._tree.data(path) or b"").lower())
        for source in filter(None, map(self._tree.source, having)):
            if any(_lists(source.lines[n], word.text) for n in source.having(whole(word.text, any_case=True))):
                return Item(WORD, word.text, source.path)
        return None


def _pattern(term: Term) -> re.Pattern[str]:
    if not term.forms:
        return whole(term.text, any_case=True)
    return re.compile("|".join("_?".join(map(re.escape, form)) for form in term.forms))


def _lists(line: str, word: str) -> bool:
    """Whether a line of a manifest lists the word as a package: with a version, or as a value all by itself."""
    name = re.escape(word)
    with_version = rf"""(?<![\w.-]){name}["']?\s*[:=,@]?\s*(?:\{{|["']?\s*[~^<>=v]*\s*\d+\.)"""
    alone = rf"""(?:^\s*-?|[\[,>]|\b(?:id:|gem|image:|FROM))\s*["']?{name}(?:["']\s*(?:[,\]]|$)|<|[:>=~]=?\d|\s*$)"""
    return bool(re.search(f"{with_version}|{alone}", line, re.IGNORECASE))


def _uses(line: str, word: str) -> bool:
    """Whether a line takes something from a module or an object of that name."""
    return bool(re.search(rf"(?<![\w.]){re.escape(word)}(?:\.|::)\w", line, re.IGNORECASE))
