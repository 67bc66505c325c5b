"""The sync routes as methods. Nothing that a server says is believed until it is checked."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from keepfs.errors import KeepfsError, NotFoundError, ProviderError
from keepfs.model.value import Value
from keepfs.net.keepfs import COMMON_ERRORS, Server
from keepfs.sync import protocol
from keepfs.sync.protocol import Damaged, Remote
from keepfs.sync.results import Project

_Message = tuple[dict[str, Any], bytes]
"""A header, and the contents that it describes."""

_HASH = re.compile(r"[0-9a-f]{64}")
_NEWER_ROUTES = ("deleted", "history", "versions")
_MAY_BE_ABSENT = {**COMMON_ERRORS, 404: NotFoundError}
_BUSY = (429, 503)
_TRIES_WHEN_BUSY = 4
_LONGEST_PAUSE_SECONDS = 2


class News(Value):
    """What has changed on the server since a cursor."""

    project: Project
    cursor: str
    is_everything: bool
    """There was no cursor, or the server did not know it, so the server has listed all its files."""
    files: Mapping[str, Remote]
    """The changed files, by key."""
    contents: dict[str, bytes]
    """The contents that the server sent along with the list, by hash."""
    damaged: Mapping[str, Damaged]
    """The files that the server cannot read, by key, whenever they changed. None of them is in `files`."""


class Upload(NamedTuple):
    hash: str
    data: bytes
    onto: str | None
    """The hash of a start of this content that the server already has. `data` is then only the rest."""


class Removed(NamedTuple):
    """A deleted or replaced version that the server still keeps. Its path is the content that has the hash `key`."""

    key: str
    hash: str
    modified: int
    at: float
    by: str


class Client:
    def __init__(self, url: str, key: str) -> None:
        self._server = Server(url, key, kind="key", reply_bytes=protocol.MESSAGE_BYTES)
        self.url = self._server.url

    def project(self) -> Project:
        with self._checking_replies():
            reply, _ = self._call("project", {})
            return self._project(reply)

    def join(self) -> tuple[Project, str]:
        """Spend the invitation that this client was given. Returns the project and the new key."""
        with self._checking_replies():
            reply, _ = self._call("join", {})
            return self._project(reply), str(reply["key"])

    def news(self, cursor: str, on_page: Callable[[Sequence[Remote], Mapping[str, bytes]], None] | None = None) -> News:
        """Fetch every page of changes since `cursor`.

        `on_page` is given each page's files and the contents so far, while the server makes the next page.
        """
        files: dict[str, Remote] = {}
        contents: dict[str, bytes] = {}
        damaged: dict[str, Damaged] = {}
        is_everything = not cursor
        with self._checking_replies():
            reply, body = self._call("changes", {"cursor": cursor, "partial": True})
            while True:
                if reply["more"] and reply["cursor"] == cursor:
                    raise ValueError("the cursor did not advance")
                cursor = str(reply["cursor"])
                following = {"cursor": cursor, "partial": True}
                next_page = self._call_in_background("changes", following) if reply["more"] else None
                if reply["reset"]:
                    files.clear()
                    is_everything = True
                page = [_remote(row) for row in reply["files"]]
                files.update((remote.key, remote) for remote in page)
                damaged.update((file.key, file) for file in map(_damaged, reply.get("damaged", ())))
                contents.update((protocol.digest(data), data) for data in _split(body, reply["lengths"]))
                if on_page:
                    on_page(page, contents)
                if not next_page:
                    break
                reply, body = next_page()
            project = self._project(reply)
        for key in damaged:
            files.pop(key, None)
        return News(
            project=project, cursor=cursor, is_everything=is_everything, files=files, contents=contents, damaged=damaged
        )

    def download(self, wanted: Mapping[str, bytes]) -> dict[str, bytes]:
        """Fetch contents by hash. `wanted` maps each hash to its probable start, and only the rest is fetched."""
        found = {}
        waiting = list(wanted.items())
        with self._checking_replies():
            while waiting:
                asked = [(hash, len(start)) for hash, start in waiting[: protocol.BATCH_FILES]]
                reply, body = self._call("download", {"contents": asked})
                rests = _split(body, reply["lengths"])
                if not rests:
                    raise ValueError("no content was sent")
                answered = waiting[: len(rests)]
                waiting = waiting[len(rests) :]
                for (hash, start), rest in zip(answered, rests, strict=True):
                    if protocol.digest(start + rest) == hash:
                        found[hash] = start + rest
                    elif start:  # the guess was wrong, so ask again for the whole
                        waiting.append((hash, b""))
                    else:
                        raise ProviderError(f"{self.url} sent a file that fails its hash. Nothing was changed here.")
        return found

    def deleted(self) -> list[Removed]:
        """The deleted files that the server still keeps."""
        found: list[Removed] = []
        with self._checking_replies():
            while True:
                after = found[-1].key if found else ""
                try:
                    reply, _ = self._call("deleted", {"after": after})
                except NotFoundError:
                    raise ProviderError(f"{self.url} keeps no deleted files. Have its keepfs upgraded.") from None
                found += map(_removed, reply["files"])
                if not reply["more"] or found[-1].key <= after:
                    return found

    def history(self, key: str) -> list[Removed]:
        """The earlier versions of one file that the server still keeps, the latest first."""
        with self._checking_replies():
            try:
                reply, _ = self._call("history", {"key": key})
            except NotFoundError:
                raise ProviderError(f"{self.url} keeps no earlier versions. Have its keepfs upgraded.") from None
            return [*map(_removed, reply["files"])]

    def earlier_versions(self, wanted: Mapping[str, str]) -> dict[str, bytes]:
        """Fetch replaced versions by key, as far as the server has them. `wanted` has the start of each one's hash."""
        asked = [*wanted.items()]
        hashes: dict[str, str] = {}
        with self._checking_replies(), suppress(NotFoundError):  # an older server keeps none
            for start in range(0, len(asked), protocol.BATCH_FILES):
                reply, _ = self._call("versions", {"versions": asked[start : start + protocol.BATCH_FILES]})
                hashes |= {key: hash for key, hash in reply["versions"] if hash.startswith(wanted[key])}
        contents = self.download(dict.fromkeys(hashes.values(), b""))
        return {key: contents[hash] for key, hash in hashes.items() if hash in contents}

    def missing(self, hashes: Sequence[str]) -> set[str]:
        """The hashes whose content the server lacks."""
        if not hashes:
            return set()
        with self._checking_replies():
            reply, _ = self._call("missing", {"hashes": hashes})
            return set(reply["missing"])

    def upload(self, uploads: Iterable[Upload], *, as_repair: bool = False) -> None:
        route = "repair" if as_repair else "upload"
        batch: list[Upload] = []
        size = 0
        for upload in uploads:
            batch.append(upload)
            size += len(upload.data)
            if size > protocol.BATCH_BYTES or len(batch) == protocol.BATCH_FILES:
                self._upload(route, batch)
                batch, size = [], 0
        if batch:
            self._upload(route, batch)

    def commit(self, cursor: str, files: Sequence[Remote], *, purge: bool, purged: Sequence[str] = ()) -> str | None:
        """Apply these changes on the server, and return the new cursor.

        Returns None if others have pushed since `cursor`, and raises ConflictError if their changes clash with these.
        `purged` has the keys of those deleted files that the server must not keep.
        """
        message = {
            "cursor": cursor,
            "purge": purge,
            "files": [(file.path, file.hash, file.modified) for file in files if file.hash],
            "deleted": [file.key for file in files if not file.hash],
            "purged": purged,
        }
        with self._checking_replies():
            reply, _ = self._call("commit", message)
            return None if reply["cursor"] is None else str(reply["cursor"])

    def _upload(self, route: str, batch: list[Upload]) -> None:
        described = [(upload.hash, len(upload.data), upload.onto) for upload in batch]
        self._call(route, {"contents": described}, (upload.data for upload in batch))

    def _project(self, reply: dict[str, Any]) -> Project:
        fields = reply["project"]
        return Project(
            server=self.url,
            id=str(fields["id"]),
            name=str(fields["name"]),
            read_only=bool(fields["read_only"]),
            may_approve=bool(fields.get("may_approve", True)),
            used_bytes=int(fields["used_bytes"]),
            quota_bytes=int(fields["quota_bytes"]),
        )

    def _call(self, route: str, header: Mapping[str, Any], contents: Iterable[bytes] = ()) -> _Message:
        """Send one message and return the answer. A busy server is tried a few times."""
        path = f"{protocol.ROUTES}/{route}"
        message = protocol.pack(header, contents)
        for attempt in range(1, _TRIES_WHEN_BUSY + 1):
            reply = self._server.request("POST", path, message, {"Content-Type": protocol.MEDIA_TYPE})
            if reply.status not in _BUSY or attempt == _TRIES_WHEN_BUSY:
                break
            back_off(attempt + 2)
        if reply.status != 200:
            raise self._server.error(reply, _MAY_BE_ABSENT if route in _NEWER_ROUTES else COMMON_ERRORS)
        try:
            return protocol.unpack(reply.body)
        except (ValueError, TypeError):
            raise self._server.not_understood(reply) from None

    def _call_in_background(self, route: str, header: Mapping[str, Any]) -> Callable[[], _Message]:
        """Start a call, and return a function that waits for its answer.

        The thread is a daemon, unlike an executor's, so that Ctrl-C does not wait for the server.
        """
        outcome: list[_Message | Exception] = []

        def call() -> None:
            try:
                outcome.append(self._call(route, header))
            except Exception as error:
                outcome.append(error)

        def answer() -> _Message:
            caller.join()
            if isinstance(outcome[0], Exception):
                raise outcome[0]
            return outcome[0]

        caller = threading.Thread(target=call, daemon=True)
        caller.start()
        return answer

    @contextmanager
    def _checking_replies(self) -> Iterator[None]:
        """Turn a reply of the wrong shape into a ProviderError."""
        try:
            yield
        except KeepfsError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise ProviderError(f"{self.url} gave a reply that keepfs cannot read. Check the address.") from None


def back_off(attempt: int) -> None:
    """Sleep for a random time, whose limit doubles with each attempt."""
    time.sleep(random.uniform(0, min(0.05 * 2**attempt, _LONGEST_PAUSE_SECONDS)))


def _remote(row: Sequence[Any]) -> Remote:
    """Parse one row of a page of changes. A live file is listed by its path, and a deleted one by its key."""
    name, hash, size, modified, past = row
    if not (type(name) is type(past) is str and type(size) is type(modified) is int and _HASH.fullmatch(hash or name)):
        raise ValueError(name)
    if not hash:
        return Remote(name, None, None, 0, 0, past)
    return Remote(protocol.key_of(name), name, hash, size, max(modified, 0), past)


def _removed(row: Sequence[Any]) -> Removed:
    key, hash, modified, at, by = row
    return Removed(str(key), str(hash), int(modified), float(at), str(by))


def _damaged(row: Sequence[Any]) -> Damaged:
    key, path, hash, size, is_withheld = row
    if not (_HASH.fullmatch(key) and _HASH.fullmatch(hash) and type(size) is int):
        raise ValueError(key)
    return Damaged(key, path if path and protocol.travels(path) else None, hash, size, bool(is_withheld))


def _split(body: bytes, lengths: Sequence[int]) -> list[bytes]:
    pieces = []
    start = 0
    for length in lengths:
        pieces.append(body[start : start + length])
        start += length
    return pieces
