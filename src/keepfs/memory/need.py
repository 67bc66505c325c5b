"""Which memories warn of a command or an edit, and which explain an error.

The index gives the few memories that have the right words. Only their texts are read, and only a match gets a status.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from keepfs.code.paths import project_path
from keepfs.cues.shell import Command, basename, parse
from keepfs.errors import InvalidInputError
from keepfs.memory.runtime import Runtime
from keepfs.model import patterns
from keepfs.model.filters import Scope
from keepfs.model.record import Record
from keepfs.model.results import Entry
from keepfs.status import history
from keepfs.status.judge import Judge

if TYPE_CHECKING:
    from keepfs.cues.failures import Failure

Found = list[tuple[Entry, str]]

_MOST_CONSTRAINTS = 1000
_MOST_OTHERS = 60  # for each word, the latest
_MOST_WORDS = 40
_SAME_CHARS = 100
_SHORT_CHARS = 400


def warning_of_line(runtime: Runtime, line: str) -> list[Entry]:
    if not isinstance(line, str):
        raise InvalidInputError(f"command must be a string, not {type(line).__name__}.")
    return [entry for entry, _ in warning_of(runtime, parse(line), (), runtime.here or runtime.store.code_root)]


def warning_of(runtime: Runtime, commands: Sequence[Command], edited: Sequence[str], folder: str) -> Found:
    """Those that ask first, then the other constraints, then the rest."""
    root = runtime.store.code_root
    files = changed_files(root, commands, edited, folder)
    if not (commands or files):
        return []
    words = [word for command in commands for word in _words_of(command)]
    words += [word for file in files for word in (*file.split("/"), file.rpartition(".")[2])]
    scope = runtime.scoped({})
    tied = runtime.scoped({"file": [f"{root}/{file}" for file in files[:_MOST_WORDS]]}) if files else None

    def warns(record: Record) -> bool:
        return bool(why_it_warns(root, record, commands, files, folder, is_marked=False))

    def find(judge: Judge) -> Found:
        about = set(judge.select(tied, "important")) if tied else set()
        records = judge.catalog.records({*about, *_candidates(judge, scope, words)})
        reasons = {}
        for doc, record in records.items():
            is_marked = record.kind == "constraint" and history.asks_first(judge.catalog.events(record.id))
            if why := why_it_warns(root, record, commands, files, folder, is_marked=is_marked):
                reasons[doc] = why
        found = [(_narrowed(entry, warns), reasons[doc]) for doc, entry in judge.entries(reasons).items()]
        return sorted(found, key=lambda f: (f[0].asks_first, f[0].kind == "constraint", f[0].importance), reverse=True)

    return _read(runtime, find)


def _narrowed(entry: Entry, warns: Callable[[Record], bool]) -> Entry:
    """Of a long list, only what leads into it and the items that warn. Prose after a list may limit all of it."""
    lead, *items = re.split(r"\n(?=[-*] )", f"\n{entry.text}")
    if len(entry.text) <= _SHORT_CHARS or entry.asks_first or any(re.search(r"\n\S", item.rstrip()) for item in items):
        return entry
    kept = [item for item in items if warns(entry.replace(text=f"{lead}\n{item}"))]
    if not kept or kept == items:
        return entry
    rest = f"Part of a list: `keepfs show {entry.id}` has the rest."
    return entry.replace(text="\n".join([lead, *kept]).strip(), banners=(*entry.banners, rest))


def changed_files(root: str, commands: Sequence[Command], edited: Sequence[str], folder: str) -> list[str]:
    """The project's files that a tool edits, or that its commands write."""
    files = []
    for path in (*edited, *(os.path.join(folder, each.folder, file) for each in commands for file in each.written)):
        with suppress(InvalidInputError, ValueError):
            files.append(project_path(path, root))
    return files


def why_it_warns(
    root: str, record: Record, commands: Sequence[Command], files: Sequence[str], folder: str, *, is_marked: bool
) -> str | None:
    from keepfs.cues import warnings

    is_rule = record.kind == "constraint"
    for file in reversed(files):
        is_about_it = _is_tied(record, file)
        if (is_about_it or not record.applies_to) and warnings.of_edit(
            record.text, file, is_rule=is_rule, is_about_it=is_about_it, is_marked=is_marked
        ):
            return f"it warns of changing {file}"[:200]
    here = [each for each in commands if _holds_for(root, record, each, folder, is_marked=is_marked)]
    command = warnings.of_command(record.text, here, is_rule=is_rule, is_marked=is_marked)
    return f"it warns of running {command.program}" if command else None


def explaining(runtime: Runtime, failure: Failure, folder: str) -> Found:
    """The surest first."""
    from keepfs.cues.failures import EXPLAINS_AT, SIGNATURE_TAG, SURE, score

    root, scope, signatures = runtime.store.code_root, runtime.scoped({}), failure.signatures

    def find(judge: Judge) -> Found:
        words = [*(each.removeprefix(SIGNATURE_TAG) for each in signatures), *failure.telling_words]
        scores = {
            doc: score(record.text, failure) if set(signatures).isdisjoint(record.tags) else SURE
            for doc, record in judge.catalog.records(_candidates(judge, scope, words)).items()
            if any(_holds_for(root, record, each, folder, is_marked=True) for each in failure.commands)
        }
        best = sorted((doc for doc in scores if scores[doc] >= EXPLAINS_AT), key=lambda doc: (-scores[doc], -doc))
        why = {True: "it was saved with this error's signature", False: "it has the words of a command's error"}
        return [(entry, why[scores[doc] == SURE]) for doc, entry in judge.entries(best[:10]).items()]

    return _read(runtime, find) if failure.lines else []


def _read(runtime: Runtime, find: Callable[[Judge], Found]) -> Found:
    found = runtime.read(find, depth="folders", used=lambda found: [entry.path for entry, _ in found])
    kept: Found = []
    for entry, why in found:  # several rules files often have one rule, each under its own heading
        if not any(entry.text.endswith(other.text[-_SAME_CHARS:]) for other, _ in kept):
            kept.append((entry, why))
    return kept


def _words_of(command: Command) -> list[str]:
    """The words of which a warning about this command must have one."""
    if command.only_looks and not command.written:  # only together with an argument
        arguments = [*command.operands[:4], *sorted(command.options)[:4]]
        return [] if command.program == "cd" else [f"{command.program} {basename(word)[:40]}" for word in arguments]
    subcommands = [word for word in command.operands[:1] if word.isalpha() and word != "run"]
    options = [option[2:] for option in sorted(command.options) if option[1] == "-"]
    return [command.program, *subcommands, *options, *(each.partition("=")[0] for each in sorted(command.variables))]


def _candidates(judge: Judge, scope: Scope, words: Iterable[str]) -> list[int]:
    """The live statements that have one of the words."""
    catalog = judge.catalog
    phrases = []
    for word in list(dict.fromkeys(words))[: 10 * _MOST_WORDS]:
        # The last term of a part stands for all of it.
        parts = (catalog.analyzer.terms(part)[-1:] for part in re.findall(r"[^\W_]+", word[:200]))
        phrases += [terms] if (terms := [term for part in parts for term in part]) else []
    known = catalog.frequencies({term for terms in phrases for term in terms})
    docs = {
        doc
        for terms in phrases
        if all(map(known.get, terms))
        for doc in catalog.statements_with(terms, scope, judge.now, _MOST_CONSTRAINTS, _MOST_OTHERS)
    }
    return list(judge.admitted(catalog.states(docs).items(), "live")) if docs else []


def _is_tied(record: Record, file: str) -> bool:
    """Whether it is a rule for the file, or is anchored to it though its text does not say how it stands to it."""
    if record.applies_to:
        return patterns.covers(record.applies_to, file)
    return any(anchor.file == file for anchor in record.anchors) and basename(file) not in record.text


def _holds_for(root: str, record: Record, command: Command, folder: str, *, is_marked: bool) -> bool:
    """Whether a rule for a part of the project concerns a command. One that is marked does from further up as well."""
    if not record.applies_to:
        return True
    start = os.path.normpath(os.path.join(os.path.realpath(folder), command.folder))
    paths = [os.path.normpath(os.path.join(start, word)) for word in (".", *command.operands[:_MOST_WORDS])]
    inside = [
        path[len(root) + 1 :].replace(os.sep, "/")
        for path in paths
        if f"{path}{os.sep}".startswith(os.path.join(root, ""))
    ]
    is_above = is_marked and start == root
    return (
        is_above
        or any(patterns.covers(record.applies_to, path) for path in inside)
        or (bool(inside) and patterns.hold_in(record.applies_to, inside[0]))
    )
