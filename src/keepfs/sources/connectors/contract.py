"""What a connector is given, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Protocol

from keepfs.model.value import Value

if TYPE_CHECKING:
    from keepfs.sources.client import Client


class Item(Value):
    """One thing of the source, whole. keepfs cuts it into passages, and finds out whether it is new or edited."""

    key: str
    """The same for as long as the thing exists."""
    text: str
    """Markdown."""
    title: str | None = None
    url: str | None = None
    author: str | None = None
    created: datetime | str | None = None
    updated: datetime | str | None = None
    kind: Literal["reference", "episode"] = "reference"
    """A document, which ages, or something that was said, which does not."""
    parent: str | None = None
    """The key of the item that this replies to. It joins that one's thread, and goes by its title if that is known."""
    tags: Sequence[str] = ()
    entities: Sequence[str] = ()
    files: Sequence[str] = ()
    """Files of the project to anchor it to."""


class Gone(Value):
    """The source says that this item was deleted."""

    key: str


class Skipped(Value):
    """This item could not be read. It is reported, and what is stored of it stays."""

    key: str
    reason: str


class Checkpoint(Value):
    """Once all that came before is stored, `cursor` is saved as the next run's. It must be plain JSON."""

    cursor: Mapping[str, Any]


class Connector(Protocol):
    """Its constructor takes the options, all as text, and uses no network. The first is the target of `add`.

    It may also have `is_gone(key) -> bool`, which is then asked before a full pass retires what it did not yield.
    """

    def read(self, run: Run) -> Iterable[Item | Gone | Skipped | Checkpoint]:
        """Everything that has changed since `run.cursor`. To yield an unchanged item again does no harm."""


class Run:
    """One run of one connector."""

    def __init__(self, cursor: dict[str, Any], root: Path, warn: Callable[[str], None]) -> None:
        self.cursor = cursor
        """That of the last checkpoint. It is empty at the start of a full pass."""
        self.root = root
        self.warn = warn
        self._clients: list[Client] = []

    def client(
        self, url: str, *, token_env: str | None = None, headers: Mapping[str, str] = MappingProxyType({})
    ) -> Client:
        """For a JSON API. The token in that variable goes to this host alone, as a bearer token."""
        from keepfs.sources.client import Client, token_in

        return self._keep(Client(url, token_in(token_env, url), headers, self.warn))

    def _keep(self, client: Client) -> Client:
        self._clients.append(client)
        return client

    def _without_tokens(self, text: str) -> str:
        for client in self._clients:
            text = client.without_token(text)
        return text

    def _close(self) -> None:
        for client in self._clients:
            client.close()
