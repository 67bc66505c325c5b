"""What a connector is given, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Protocol

from keepfs.model.value import Value

if TYPE_CHECKING:
    from keepfs.memory.following import Watch
    from keepfs.sources.connectors.client import Client


class Item(Value):
    """One whole document or message. keepfs cuts it into passages, and finds out whether it is new or edited."""

    key: str
    """Identifies the item, and stays the same for as long as the item exists."""
    text: str
    """Markdown."""
    title: str | None = None
    url: str | None = None
    author: str | None = None
    created: datetime | str | None = None
    updated: datetime | str | None = None
    kind: Literal["reference", "episode"] = "reference"
    """A `reference` is a document, which ages. An `episode` is something that was said, which does not."""
    parent: str | None = None
    """The key of the item that this replies to. A reply joins its parent's thread, and takes its title if known."""
    tags: Sequence[str] = ()
    entities: Sequence[str] = ()
    files: Sequence[str] = ()
    """Files of the project to anchor the item to."""
    left_out: Sequence[str] = ()
    """A sentence for the report on each thing that the source has and `text` has not."""


class Gone(Value):
    """The source says that this item was deleted."""

    key: str


class Skipped(Value):
    """This item could not be read. It is reported, and the memories already stored from it stay."""

    key: str
    reason: str


class Checkpoint(Value):
    """Once every earlier item is stored, `cursor` is saved for the next run. It must be plain JSON."""

    cursor: Mapping[str, Any]


class Connector(Protocol):
    """A class that reads one source. Its constructor takes the options, all as text, and uses no network.

    The first option is the target of `add`. If the class has a method `is_gone(key) -> bool`, a full pass calls it
    before retiring an item that `read` did not yield.
    """

    def read(self, run: Run) -> Iterable[Item | Gone | Skipped | Checkpoint]:
        """Yield everything that has changed since `run.cursor`. Yielding an unchanged item again does no harm."""


class Run:
    """One run of one connector."""

    def __init__(
        self, cursor: dict[str, Any], root: Path, warn: Callable[[str], None], clients: list[Client] | None = None
    ) -> None:
        """Each client that the connector opens is added to `clients`, for the caller to close."""
        self.cursor = cursor
        """The cursor of the last checkpoint. It is empty at the start of a full pass."""
        self.root = root
        """The project's folder."""
        self.warn = warn
        """Shows a warning to the user."""
        self.earlier = cursor
        """The same, but kept at the start of a full pass."""
        self.watch: Watch | None = None
        """Set if the source is followed. The connector is run again whenever something that it gives this changes."""
        self.is_shared = True
        """Whether what is read goes to the whole team."""
        self._clients = [] if clients is None else clients

    def client(
        self, url: str, *, token_env: str | None = None, headers: Mapping[str, str] = MappingProxyType({})
    ) -> Client:
        """A client for a JSON API. The token in the variable `token_env` goes to this host alone, as a bearer token."""
        from keepfs.sources.connectors.client import Client, token_in

        client = Client(url, token_in(token_env, url), headers, self.warn)
        self._clients.append(client)
        return client
