"""Import a file or folder, in whichever known format it is."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from keepfs import Memory
from keepfs.errors import InvalidInputError
from keepfs.model.access import POLICY
from keepfs.model.fields import default_namespace
from keepfs.model.offers import EMPTY, Report, Settled
from keepfs.model.users import NOT_GIVEN
from keepfs.sources import followed, formats, project_files
from keepfs.sources.connectors.manager import Connectors
from keepfs.sources.intake import Intake, is_person, summed
from keepfs.sources.rule_places import is_rules_file
from keepfs.sources.units import Found, ImportContext, Unit, is_inside
from keepfs.store.jsonl import read_lines
from keepfs.system.files import explained

_STREAM = "input"
_BY_FILE = (*followed.FORMATS, "claude-memory")


def import_path(
    memory: Memory,
    path: str | os.PathLike[str] | IO[bytes],
    *,
    format: str | None = None,
    namespace: str | None = None,
    user: str = NOT_GIVEN,
    channel: str | None = None,
    text_column: str | None = None,
    dry_run: bool = False,
) -> Report:
    """Import a file, a folder or a binary stream. The format is recognised, unless `format` names it.

    `namespace`, `user` and `channel` apply to records that state none. A stream is JSON Lines by default.
    `text_column` names the column of memories in a CSV.
    """
    if text_column and format not in (None, "csv"):
        raise InvalidInputError("text_column goes only with a CSV.").about("text_column")
    format = "csv" if text_column else format
    namespace = default_namespace(namespace, user, memory.agent, memory.user)

    def intake(name: str, *, retires: bool = True) -> Intake:
        return Intake(memory, name, namespace=namespace, channel=channel, dry_run=dry_run, retires=retires)

    def from_stream(stream: IO[bytes], name: str) -> Report:
        if format in (None, "jsonl"):
            lines = (((name, number), value) for number, value in read_lines(stream))
            return intake("jsonl").run(formats.or_why_not(lines, name, "jsonl"))
        read = formats.reader(format)
        with _spooled(stream) as copy:
            found = formats.or_why_not(read(copy, context.replace(stream=copy)), name, format)
            return intake(format, retires=False).run(((name, line), value) for (_, line), value in found)

    context = ImportContext(root=str(memory.root), namespace=namespace, agent=memory.agent, text_column=text_column)
    if not isinstance(path, (str, os.PathLike)):
        return from_stream(path, _STREAM)
    path = os.fspath(path)
    with explained("read", path):
        if not os.path.isdir(path):
            with open(path, "rb") as stream:
                if not os.path.isfile(path):  # a pipe can be read only once
                    return from_stream(stream, path)
        name = format or formats.recognise(path)
        found = formats.or_why_not(formats.reader(name)(path, context), path, name)
        if not (
            name in followed.FORMATS
            and namespace is None
            and channel is None
            and _may_follow(memory, context.label(path), name)
        ):
            return intake(name).run(found, gone=_gone_from(path, context) if name in _BY_FILE else None)
        # What is one person's own is stored in their private folder. The rest is the project's, and is followed.
        every = list(found)
        own: list[Found] = [(place, unit) for place, unit in every if isinstance(unit, Unit) and _is_private(unit)]
        if len(own) == sum(isinstance(unit, Unit) for _, unit in every):
            return intake(name).run(every)
        own += [(place, step) for place, step in every if isinstance(step, Settled) and step.outcome == EMPTY]
        report = Connectors(memory).follow(context.label(path), name, dry_run=dry_run)
        return summed([report, intake(name).run(own)] if own else [report]).replace(source=name)


def _may_follow(memory: Memory, label: str, format: str) -> bool:
    """A policy's quotas count only what is stored, so an agent that is under one gets stored copies."""
    is_free = is_person(memory) or not (memory.root / ".keepfs" / POLICY).exists()
    is_in_root = not os.path.isabs(os.path.expanduser(label))
    if not (is_free and memory.has_store and is_in_root and project_files.is_own(str(memory.root), label)):
        return False
    synced = memory.deriver().synced_keys(format)
    return not any(label == os.curdir or f"{key}/".startswith(f"{label}/") for key in synced)


def _gone_from(path: str, context: ImportContext) -> Callable[[str, bool], bool]:
    """Whether a file was deleted from the folder that is imported, or is what the imported file was called before."""
    whole = os.path.realpath(path)

    def is_gone(label: str, has_moved: bool) -> bool:
        file = os.path.join(context.root, os.path.expanduser(label))
        is_renamed = has_moved or (
            is_rules_file(file) and is_rules_file(whole) and os.path.dirname(file) == os.path.dirname(whole)
        )
        is_meant = is_inside(file, whole) if os.path.isdir(whole) else is_renamed
        return is_meant and label != _STREAM and not os.path.lexists(file) and project_files.is_in_sight(file)

    return is_gone


def _is_private(unit: Unit) -> bool:
    return any(isinstance(part, dict) and part.get("namespace") for part in unit.parts)


@contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[str]:
    """Copy a stream to a temporary file, since a reader may open its input several times."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="keepfs-") as folder:
        copy = os.path.join(folder, _STREAM)
        with open(copy, "wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy
