"""`/tell/<agent>` and `:inbox`."""

from __future__ import annotations

from functools import partial
from typing import Any
from urllib.parse import unquote

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.model.fields import one_of
from keepfs.model.reports import IMPORTANCE_BY_PRIORITY
from keepfs.model.times import deadline
from keepfs.text.quotes import quote_inbox
from keepfs.tree import manual
from keepfs.tree.nodes import (
    HELP,
    Context,
    File,
    Folder,
    Generated,
    Listing,
    Node,
    Parameters,
    Sink,
    stored_size,
    unchecked_part,
)

INBOX = ":inbox"


class Recipients(Folder):
    help = manual.TELL

    def __init__(self, context: Context) -> None:
        self._context = context

    def list(self) -> Listing:
        return super().list() | {names.EVERYONE: False}

    def child(self, name: str) -> Node:
        return super().child(name) if name == HELP or name.startswith(".") else Recipient(self._context, name)


class Recipient(Sink):
    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        to, _, self._parameters = name.partition("?")
        self._to = unquote(to)

    def check(self, text: str, *, append: bool = False, passed: int = 0) -> None:
        self._options()
        inbox = names.inbox_namespace(self._to)
        self._context.memory.folders.check(inbox, unchecked_part(text, passed), size=stored_size(text))

    def write(self, text: str, *, append: bool = False) -> None:
        if text.strip():
            self._context.memory.messages.tell(self._to, text, **self._options())

    def _options(self) -> dict[str, Any]:
        given = Parameters(self._parameters, "priority", "expires")
        now = self._context.clock()
        span = given.text("expires")
        expires = deadline("expires", span, now) if span else None
        if expires and expires <= now:
            raise InvalidInputError("The message would have expired already. Give a later time.")
        priority = one_of("priority", given.text("priority") or "normal", tuple(IMPORTANCE_BY_PRIORITY))
        return {"priority": priority, "expires": expires}


def inbox(context: Context, name: str) -> File | None:
    kind, _, parameters = name.partition("?")
    if kind != INBOX:
        return None
    mark = Parameters(parameters, "mark").text("mark")
    marks = bool(mark and one_of("mark", mark, ("read",))) and context.moves_markers

    def text(mark_read: bool) -> str:
        return quote_inbox(context.memory.messages.inbox(mark_read=mark_read)) + "\n"

    return Generated(partial(text, False), partial(text, marks))
