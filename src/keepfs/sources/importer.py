"""Import a file or folder, in whichever known format it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from keepfs import Memory
from keepfs.errors import InvalidInputError
from keepfs.model.fields import default_namespace
from keepfs.model.offers import Report
from keepfs.model.users import NOT_GIVEN
from keepfs.sources import formats
from keepfs.sources.intake import Intake
from keepfs.sources.units import ImportContext
from keepfs.store.jsonl import read_lines
from keepfs.system.files import explained

_STREAM = "input"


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

    def intake(name: str) -> Intake:
        return Intake(memory, name, namespace=namespace, channel=channel, dry_run=dry_run)

    def from_stream(stream: IO[bytes], name: str) -> Report:
        if format in (None, "jsonl"):
            lines = (((name, number), value) for number, value in read_lines(stream))
            return intake("jsonl").run(formats.or_why_not(lines, name, "jsonl"))
        read = formats.reader(format)
        with _spooled(stream) as copy:
            found = formats.or_why_not(read(copy, context.replace(stream=copy)), name, format)
            return intake(format).run(((name, line), value) for (_, line), value in found)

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
        return intake(name).run(formats.or_why_not(formats.reader(name)(path, context), path, name))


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
